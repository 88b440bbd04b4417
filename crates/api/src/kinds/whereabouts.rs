//! Whereabouts: its ranges, which are in networks' definitions, and its record of what it has given.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use berth_core::{Address, Family, Network, Text, quote};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cni::NETWORK;
use crate::{Meta, Resource, limits, names};

pub const IP_POOL: Resource = Resource::optional("whereabouts.cni.cncf.io", "IPPool", "ippools");

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Range {
    range: String,
    range_start: String,
    range_end: String,
    exclude: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ipam {
    #[serde(flatten)]
    first: Range,
    #[serde(rename = "ipRanges")]
    more: Option<Vec<Range>>,
    gateway: String,
    network_name: String,
    node_slice_size: String,
    configuration_path: String,
    addresses: Option<Vec<Value>>,
}

/// What one range is as an IpPool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subnet {
    /// Whereabouts' `network_name`, which keeps equal ranges apart. Empty if none.
    pub space: String,
    pub net: IpNet,
    pub ends: (IpAddr, IpAddr),
    pub exclude: Vec<String>,
    pub gateway: Option<IpAddr>,
}

/// Whereabouts reads leading zeros as decimal.
fn ip(text: &str) -> Result<IpAddr, String> {
    let octets: Result<Vec<u8>, _> = text.trim().split('.').map(str::parse).collect();
    let v4 = octets.ok().and_then(|octets| <[u8; 4]>::try_from(octets).ok()).map(IpAddr::from);
    v4.map_or_else(|| text.parse().map(|address: Address| address.ip).map_err(|why| why.to_string()), Ok)
}

fn cidr(text: &str) -> Result<IpNet, String> {
    let bad = || format!("{} is not a CIDR", quote(text));
    let (address, prefix) = text.split_once('/').ok_or_else(bad)?;
    IpNet::new(ip(address)?, prefix.trim().parse().map_err(|_| bad())?).map_err(|_| bad())
}

impl Range {
    /// Whereabouts ignores an end that is outside the subnet or before the start. With slices, it takes the subnet.
    fn read(&self, ipam: &Ipam) -> Result<Subnet, String> {
        let given = |text: &str| Some(text).filter(|text| !text.is_empty()).map(ip).transpose();
        let (net, start, end) = match self.range.split_once('-') {
            Some((start, end)) => cidr(end).and_then(|end| Ok((end.trunc(), Some(ip(start)?), Some(end.addr()))))?,
            None => (cidr(&self.range)?.trunc(), given(&self.range_start)?, given(&self.range_end)?),
        };
        let is_whole = !ipam.node_slice_size.is_empty();
        let start = start.filter(|start| net.contains(start) && !is_whole).unwrap_or(net.network());
        let end = end.filter(|end| net.contains(end) && start <= *end && !is_whole).unwrap_or(net.broadcast());
        let is_alike = |ip: &IpAddr| Family::of(*ip) == Family::of(start);
        let excluded = |text: &String| {
            if text.contains('/') { cidr(text).map(|net| net.trunc()) } else { ip(text).map(IpNet::from) }
        };
        let exclude = self.exclude.iter().flatten().map(excluded).collect::<Result<Vec<_>, _>>()?;
        Ok(Subnet {
            space: ipam.network_name.clone(),
            net,
            ends: (start, end),
            exclude: exclude
                .iter()
                .filter(|net| net.network() <= end && start <= net.broadcast() && !is_whole)
                .map(IpNet::to_string)
                .collect(),
            gateway: given(&ipam.gateway)?.filter(is_alike),
        })
    }
}

/// A network that Whereabouts serves.
pub struct Served {
    pub subnets: Vec<Subnet>,
    /// Its definition, with static IPAM in place of Whereabouts.
    pub definition: Value,
    /// What Berth will do otherwise.
    pub differences: Vec<&'static str>,
}

/// The static plugin knows no gateway for an address that it is handed, so each route has to name it.
fn make_static(plugin: &mut Value, subnets: &[Subnet]) {
    let mut ipam = json!({"type": "static"});
    for key in ["routes", "dns"] {
        if let Some(value) = plugin["ipam"].get(key) {
            ipam[key] = value.clone();
        }
    }
    let routes = ipam.get_mut("routes").and_then(Value::as_array_mut).into_iter().flatten();
    for route in routes.filter(|route| route.is_object() && route["gw"].as_str().is_none_or(str::is_empty)) {
        let to = route["dst"].as_str().and_then(|text| cidr(text).ok()).map(|net| Family::of(net.addr()));
        if let Some(gateway) = subnets.iter().filter_map(|subnet| subnet.gateway).find(|ip| Some(Family::of(*ip)) == to)
        {
            route["gw"] = json!(gateway);
        }
    }
    let mut capabilities = plugin["capabilities"].as_object().cloned().unwrap_or_default();
    capabilities.insert("ips".to_owned(), true.into());
    (plugin["ipam"], plugin["capabilities"]) = (ipam, capabilities.into());
}

/// An apply drops the labels and annotations that it leaves out, and one of those names a network's device.
fn definition(stored: &Value, config: &Value) -> Value {
    let mut metadata = stored["metadata"].as_object().cloned().unwrap_or_default();
    metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
    metadata.get_mut("annotations").and_then(Value::as_object_mut).map(|all| all.remove(names::LAST_APPLIED));
    let spec = json!({"config": format!("{config:#}\n")});
    json!({"apiVersion": NETWORK.api_version("v1"), "kind": NETWORK.kind, "metadata": metadata, "spec": spec})
}

/// A bridge that is the gateway takes the subnet's first address, since the static plugin names no other.
fn route_by_bridge(subnet: &mut Subnet) -> Result<(), String> {
    let first = subnet.net.hosts().find(|ip| *ip != subnet.net.network());
    match subnet.gateway.filter(|gateway| Some(*gateway) != first) {
        Some(gateway) => {
            Err(format!("with static IPAM its bridge could not stay the gateway {gateway}; move it by hand"))
        }
        None => {
            subnet.gateway = first;
            Ok(())
        }
    }
}

impl Served {
    /// Reads a NetworkAttachmentDefinition. `None` if it does not use Whereabouts.
    pub fn read(json: &str) -> Option<(Network, Result<Self, String>)> {
        let object: Value = serde_json::from_str(json).ok()?;
        let text = object["spec"]["config"].as_str().filter(|text| text.contains("whereabouts"))?;
        let network = Network::new(object["metadata"]["name"].as_str()?, object["metadata"]["namespace"].as_str()?);
        match limits::parse::<Value>(text) {
            Ok(config) => Self::of_config(config, &object).map(|served| (network, served)),
            Err(error) => Some((network, Err(format!("its spec.config is not JSON: {error}")))),
        }
    }

    fn of_config(mut config: Value, stored: &Value) -> Option<Result<Self, String>> {
        let uses = |plugin: &Value| plugin["ipam"]["type"] == "whereabouts";
        let pointer = match config["plugins"].as_array() {
            Some(plugins) => format!("/plugins/{}", plugins.iter().position(uses)?),
            None => uses(&config).then(String::new)?,
        };
        let plugin = config.pointer_mut(&pointer)?;
        let converted = Ipam::deserialize(&plugin["ipam"]).map_err(|error| error.to_string()).and_then(|ipam| {
            let ranges =
                [&ipam.first].into_iter().filter(|first| !first.range.is_empty()).chain(ipam.more.iter().flatten());
            let mut subnets = ranges.map(|range| range.read(&ipam)).collect::<Result<Vec<_>, _>>()?;
            if subnets.is_empty() {
                return Err("it has no range, which may be in a file on each node; write its IpPool by hand".to_owned());
            }
            if plugin["isGateway"] == true || plugin["isDefaultGateway"] == true {
                subnets.iter_mut().try_for_each(route_by_bridge)?;
            }
            let count = |family| subnets.iter().filter(|subnet| Family::of(subnet.net.addr()) == family).count();
            let differences = [
                (
                    Family::BOTH.map(count).iter().any(|count| *count > 1),
                    "Berth gives one address of each family, not one of each range",
                ),
                (!ipam.node_slice_size.is_empty(), "Berth does not divide a range between nodes"),
                (ipam.addresses.iter().flatten().next().is_some(), "its fixed addresses are dropped"),
                (
                    !ipam.configuration_path.is_empty(),
                    "any exclude, gateway or routes in its configuration_path are not read",
                ),
            ];
            make_static(plugin, &subnets);
            Ok((subnets, differences.into_iter().filter_map(|(holds, text)| holds.then_some(text)).collect()))
        });
        Some(converted.map(|(subnets, differences)| Self {
            subnets,
            definition: definition(stored, &config),
            differences,
        }))
    }
}

/// An address that Whereabouts has given to a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allocation {
    pub namespace: Text,
    pub pod: Text,
    /// Empty in the records of old versions.
    pub interface: Text,
    pub ip: IpAddr,
}

/// Reads an IPPool, whose keys are offsets from the address in its range.
pub fn allocations(json: &str) -> Result<Vec<Allocation>, String> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Meta,
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        range: String,
        allocations: Option<BTreeMap<String, Owner>>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Owner {
        podref: String,
        ifname: Text,
    }
    let Object { metadata, spec } = serde_json::from_str(json).map_err(|error| format!("an IPPool: {error}"))?;
    let wrong = |why: String| format!("the IPPool {}: {why}", quote(&metadata.name));
    let net = cidr(&spec.range).map_err(wrong)?;
    let read = |(offset, Owner { podref, ifname }): (String, Owner)| {
        let ip = match net.addr() {
            IpAddr::V4(first) => {
                offset.parse().ok().and_then(|n| first.to_bits().checked_add(n)).map(|n| Ipv4Addr::from_bits(n).into())
            }
            IpAddr::V6(first) => {
                offset.parse().ok().and_then(|n| first.to_bits().checked_add(n)).map(|n| Ipv6Addr::from_bits(n).into())
            }
        };
        let ip = ip.ok_or_else(|| wrong(format!("{} is not an offset", quote(&offset))))?;
        let (namespace, pod) = podref.split_once('/').ok_or_else(|| wrong(format!("it names no pod for {ip}")))?;
        Ok(Allocation { namespace: namespace.into(), pod: pod.into(), interface: ifname, ip })
    };
    spec.allocations.into_iter().flatten().map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(mut ipam: Value) -> Result<Served, String> {
        ipam["type"] = "whereabouts".into();
        let config = json!({"plugins": [{"type": "tuning"}, {"type": "macvlan", "ipam": ipam}]}).to_string();
        let annotations = json!({"k8s.v1.cni.cncf.io/resourceName": "sriov", names::LAST_APPLIED: "{}"});
        let metadata = json!({"namespace": "default", "name": "blue", "uid": "1", "annotations": annotations});
        Served::read(&json!({"metadata": metadata, "spec": {"config": config}}).to_string()).unwrap().1
    }

    #[test]
    fn a_range_means_what_it_does_to_whereabouts() {
        for (ipam, expected) in [
            (json!({"range": "192.0.2.225/28"}), "192.0.2.224-192.0.2.239 []"),
            (json!({"range": "192.0.2.10-192.0.2.20/24", "range_start": "192.0.2.15"}), "192.0.2.10-192.0.2.20 []"),
            (json!({"range": "192.000.002.000/24", "range_start": "192.0.2.010"}), "192.0.2.10-192.0.2.255 []"),
            (
                json!({"range": "192.0.2.0/24", "range_start": "192.0.3.9", "range_end": "192.0.2.9"}),
                "192.0.2.0-192.0.2.9 []",
            ),
            (
                json!({"range": "192.0.2.0/24", "range_start": "192.0.2.9", "range_end": "192.0.2.5"}),
                "192.0.2.9-192.0.2.255 []",
            ),
            (
                json!({"range": "192.0.2.0/24", "exclude": ["192.0.2.229/30", "192.0.2.1", "2001:db8::/64"]}),
                r#"192.0.2.0-192.0.2.255 ["192.0.2.228/30", "192.0.2.1/32"]"#,
            ),
            (
                json!({"range": "192.0.2.0/30", "ipRanges": [{"range": "2001:db8::/126"}]}),
                "192.0.2.0-192.0.2.3 [], 2001:db8::-2001:db8::3 []",
            ),
            (
                json!({"range": "192.0.2.9-192.0.2.20/24", "exclude": ["192.0.2.9"], "node_slice_size": "/28"}),
                "192.0.2.0-192.0.2.255 []",
            ),
            (json!({"range": "192.0.2.0"}), r#""192.0.2.0" is not a CIDR"#),
            (
                json!({"configuration_path": "/etc/x"}),
                "it has no range, which may be in a file on each node; write its IpPool by hand",
            ),
        ] {
            let show = |Subnet { ends: (first, last), exclude, .. }: &Subnet| format!("{first}-{last} {exclude:?}");
            let shown = converted(ipam).map(|served| Vec::from_iter(served.subnets.iter().map(show)).join(", "));
            assert_eq!(shown.unwrap_or_else(|why| why), expected);
        }
    }

    #[test]
    fn the_static_definition_keeps_dns_and_names_the_gateway_in_each_route() {
        let routes = json!([{"dst": "0.0.0.0/0"}, {"dst": "10.0.0.0/8", "gw": "192.0.2.9"}, {"dst": "::/0"}]);
        let dns = json!({"nameservers": ["192.0.2.53"]});
        let served = converted(json!({"range": "192.0.2.0/24", "gateway": "192.0.2.1", "routes": routes, "dns": dns}));
        let routes = json!([{"dst": "0.0.0.0/0", "gw": "192.0.2.1"}, routes[1], routes[2]]);
        let ipam = json!({"type": "static", "routes": routes, "dns": dns});
        let plugin = json!({"type": "macvlan", "capabilities": {"ips": true}, "ipam": ipam});
        let Served { definition, .. } = served.unwrap();
        let config: Value = serde_json::from_str(definition["spec"]["config"].as_str().unwrap()).unwrap();
        assert_eq!(config, json!({"plugins": [{"type": "tuning"}, plugin]}));
        assert_eq!(definition["metadata"]["annotations"], json!({"k8s.v1.cni.cncf.io/resourceName": "sriov"}));
    }
}
