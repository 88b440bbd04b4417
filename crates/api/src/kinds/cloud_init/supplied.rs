//! What Berth reads of the cloud-init data that a user wrote. Only warnings rest on it, so what cannot be read
//! says nothing.

use std::collections::BTreeMap;
use std::net::IpAddr;

use berth_core::{Address, MAX_NETWORK_DATA, StaticDevice};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

/// YAML's aliases can multiply a short text. No real one has more items than bytes.
fn parse<T: DeserializeOwned>(text: &str) -> Option<T> {
    let alias_limits = serde_saphyr::alias_limits! { max_total_replayed_events: MAX_NETWORK_DATA };
    let options = serde_saphyr::options! { alias_limits: alias_limits, with_snippet: false };
    serde_saphyr::from_str_with_options(Some(text).filter(|text| text.len() <= MAX_NETWORK_DATA)?, options).ok()
}

/// Whether user data has cloud-init apply the network data at every boot.
pub(crate) fn applies_each_boot(user_data: &str) -> bool {
    #[derive(Deserialize)]
    struct Config {
        updates: Updates,
    }
    #[derive(Deserialize)]
    struct Updates {
        network: Events,
    }
    #[derive(Deserialize)]
    struct Events {
        when: Vec<String>,
    }
    let events = parse::<Config>(user_data).map(|config| config.updates.network.when).unwrap_or_default();
    user_data.contains("#cloud-config") && events.iter().any(|event| event == "boot" || event == "boot-legacy")
}

/// The keys of all three formats, which have none in common.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    network: Option<Box<Data>>,
    /// Version 1.
    config: Option<Vec<Device>>,
    /// Version 2.
    ethernets: Option<BTreeMap<String, Device>>,
    /// OpenStack's.
    links: Option<Vec<Link>>,
    networks: Option<Vec<Network>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Device {
    r#type: Option<String>,
    mac_address: Option<String>,
    subnets: Option<Vec<Subnet>>,
    r#match: Option<Match>,
    addresses: Option<Vec<Listed>>,
}

#[derive(Deserialize)]
struct Subnet {
    address: Option<String>,
}

#[derive(Deserialize)]
struct Match {
    macaddress: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Listed {
    Plain(String),
    WithOptions(BTreeMap<String, IgnoredAny>),
}

#[derive(Deserialize)]
struct Link {
    id: String,
    r#type: Option<String>,
    ethernet_mac_address: Option<String>,
}

#[derive(Deserialize)]
struct Network {
    link: String,
    ip_address: Option<String>,
}

fn device(mac: Option<String>, texts: impl Iterator<Item = String>) -> StaticDevice {
    // Version 1 may have a netmask after the slash.
    let ip = |text: String| -> Option<IpAddr> { Some(text.split('/').next()?.parse::<Address>().ok()?.ip) };
    StaticDevice { mac: mac.and_then(|text| text.parse().ok()), ips: texts.filter_map(ip).collect() }
}

/// The guest's own interfaces in network data. A VLAN is another network, so it is left out.
pub(crate) fn static_devices(network_data: &str) -> Vec<StaticDevice> {
    let mut data = parse::<Data>(network_data).unwrap_or_default();
    let Data { config, ethernets, links, networks, .. } = data.network.take().map_or(data, |inner| *inner);
    let physical = config.into_iter().flatten().filter(|nic| nic.r#type.as_deref() == Some("physical"));
    let configured = physical.chain(ethernets.into_iter().flat_map(BTreeMap::into_values)).map(|nic| {
        let listed = nic.addresses.into_iter().flatten().filter_map(|listed| match listed {
            Listed::Plain(text) => Some(text),
            Listed::WithOptions(map) => map.into_keys().next(),
        });
        let subnets = nic.subnets.into_iter().flatten().filter_map(|subnet| subnet.address);
        device(nic.mac_address.or(nic.r#match.and_then(|by| by.macaddress)), listed.chain(subnets))
    });
    let linked = links.into_iter().flatten().filter(|link| link.r#type.as_deref() != Some("vlan")).map(|link| {
        let on_link = networks.iter().flatten().filter(|network| network.link == link.id);
        device(link.ethernet_mac_address, on_link.filter_map(|network| network.ip_address.clone()))
    });
    configured.chain(linked).collect()
}
