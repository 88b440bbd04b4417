//! The spec of a KubeVirt guest: a VMI's, or the template of a VM.

use std::collections::BTreeMap;

use berth_core::{Assignment, Flaw, Interface, IpWant, Link, MacWant, Network, Workload, quote};
use serde::Deserialize;

use super::scheduling::{Affinity, Scheduling, Spread, Volume};
use super::{hidden_flaw, read_address, read_mac};
use crate::meta::{Map, Meta};
use crate::names;
use crate::patch::Patch;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct GuestSpec {
    domain: Option<Domain>,
    networks: Option<Vec<GuestNetwork>>,
    node_selector: Option<Map>,
    affinity: Option<Affinity>,
    topology_spread_constraints: Option<Vec<Spread>>,
    volumes: Option<Vec<Volume>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Domain {
    devices: Option<Devices>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Devices {
    interfaces: Option<Vec<GuestInterface>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GuestInterface {
    name: String,
    mac_address: Option<String>,
    masquerade: Option<serde::de::IgnoredAny>,
    state: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct GuestNetwork {
    pub name: String,
    pub multus: Option<Multus>,
    pub pod: Option<PodNetwork>,
}

/// The networks between a masquerading guest and its launcher pod.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct PodNetwork {
    #[serde(rename = "vmNetworkCIDR")]
    pub v4: Option<String>,
    #[serde(rename = "vmIPv6NetworkCIDR")]
    pub v6: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Multus {
    network_name: String,
    pub default: Option<bool>,
}

/// The form of `berth.dev/ips` and `berth.dev/request-ips`.
pub(super) type BySlot = BTreeMap<String, Vec<String>>;

pub(super) fn by_slot(text: Option<&str>) -> serde_json::Result<BySlot> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "an address or a list of addresses")]
    enum Addresses {
        One(String),
        Many(Vec<String>),
    }
    let Some(text) = text.filter(|text| !text.trim().is_empty()) else { return Ok(BySlot::new()) };
    let list = |(slot, addresses)| match addresses {
        Addresses::One(address) => (slot, vec![address]),
        Addresses::Many(addresses) => (slot, addresses),
    };
    Ok(serde_json::from_str::<BTreeMap<String, Addresses>>(text)?.into_iter().map(list).collect())
}

fn read_by_slot(key: &str, text: Option<&str>, workload: &mut Workload) -> BySlot {
    by_slot(text).unwrap_or_else(|error| {
        let message = format!(r#"{key} is not JSON of the form {{"n1": ["192.0.2.7"]}} ({error})"#);
        hidden_flaw(workload, message, text.unwrap_or_default());
        BySlot::new()
    })
}

impl GuestSpec {
    fn interfaces(&self) -> &[GuestInterface] {
        let devices = self.domain.as_ref().and_then(|domain| domain.devices.as_ref());
        devices.and_then(|devices| devices.interfaces.as_deref()).unwrap_or_default()
    }

    pub fn networks(&self) -> &[GuestNetwork] {
        self.networks.as_deref().unwrap_or_default()
    }

    fn scheduling(&self) -> Scheduling<'_> {
        let (node_selector, affinity) = (self.node_selector.as_ref(), self.affinity.as_ref());
        let (spread, volumes) = (self.topology_spread_constraints.as_deref(), self.volumes.as_deref());
        Scheduling { node_selector, affinity, spread, volumes, node_name: None }
    }

    /// `meta` is the object's own. `record` is the metadata that has `berth.dev/ips`.
    pub fn describe(&self, meta: &Meta, record: Option<&Meta>, workload: &mut Workload) {
        let ips = read_by_slot(names::IPS, record.and_then(|record| record.annotation(names::IPS)), workload);
        let requested = read_by_slot(names::REQUEST_IPS, meta.annotation(names::REQUEST_IPS), workload);
        let networks: BTreeMap<_, _> =
            self.networks().iter().map(|network| (&network.name, network.multus.as_ref())).collect();
        for guest in self.interfaces() {
            let multus = networks.get(&guest.name).copied().flatten();
            let link = multus
                .map_or(Link::Primary, |multus| Link::Network(Network::new(&multus.network_name, &meta.namespace)));
            let mut interface = Interface::new(&guest.name, link);
            let present = guest.state.as_deref() != Some("absent");
            if present && (multus.is_some() || guest.masquerade.is_some()) {
                interface.mac_want = MacWant::Always;
            }
            interface.mac = read_mac(guest.mac_address.as_deref(), &guest.name, workload);
            if multus.is_some() {
                interface.ip_want = if present { IpWant::EachFamily } else { IpWant::Never };
                for (list, texts) in [(&mut interface.ips, &ips), (&mut interface.requested, &requested)] {
                    list.extend(
                        texts
                            .get(&guest.name)
                            .into_iter()
                            .flatten()
                            .filter_map(|text| read_address(text, &guest.name, workload)),
                    );
                }
            }
            workload.interfaces.push(interface);
        }
        let mut flaw = |message: String, text: &str| {
            workload.flaws.push(Flaw { message, text: text.to_owned(), hides_values: false })
        };
        if let Some(slot) = requested.keys().find(|slot| networks.get(slot).copied().flatten().is_none()) {
            let message = format!("{}: there is no interface {} on a Multus network", names::REQUEST_IPS, quote(slot));
            flaw(message, slot);
        }
        // KubeVirt would copy this to the launcher pod, whose addresses are not checked again.
        if let Some(text) =
            record.and_then(|record| record.annotation(names::MULTUS_DEFAULT)).filter(|text| text.contains('{'))
        {
            flaw(format!("{} cannot carry settings on a guest; use spec.networks", names::MULTUS_DEFAULT), text);
        }
        workload.ips_are_record = true;
        self.scheduling().describe(meta, &mut workload.placement);
    }

    /// Sets the MACs and the zone of the spec at `path`.
    pub fn patch(&self, path: &[&str], assignment: &Assignment, patch: &mut Patch) {
        for (at, (guest, given)) in self.interfaces().iter().zip(&assignment.interfaces).enumerate() {
            if let Some(mac) = given.mac.as_ref().filter(|mac| guest.mac_address.as_deref() != Some(&mac.text)) {
                patch.set(
                    &[path, &["domain", "devices", "interfaces", &at.to_string()]].concat(),
                    "macAddress",
                    mac.text.as_str(),
                );
            }
        }
        self.scheduling().patch(path, assignment.zone.as_ref(), patch);
    }

    /// The text of `berth.dev/ips`: `current` or `stored` if either says the same, or if it is unreadable and unchanged.
    pub fn record(&self, assignment: &Assignment, current: Option<&str>, stored: Option<&str>) -> Option<String> {
        let given = self.interfaces().iter().zip(&assignment.interfaces).filter(|(_, given)| !given.ips.is_empty());
        let record: BySlot = given
            .map(|(guest, given)| (guest.name.clone(), given.ips.iter().map(|ip| ip.text.to_string()).collect()))
            .collect();
        let same =
            |text: &&str| by_slot(Some(text)).map_or(record.is_empty() && Some(*text) == current, |own| own == record);
        let kept = [current, stored].into_iter().flatten().find(same).map(str::to_owned);
        kept.or_else(|| serde_json::to_string(&record).ok().filter(|_| !record.is_empty()))
    }
}
