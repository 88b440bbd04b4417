//! Addresses on the cluster's own network, which Calico and Kube-OVN take from an annotation.

use berth_core::{Carried, Interface, Kind, Link, Sighting, Thing, Workload};

use super::{hidden_flaw, read_address};
use crate::meta::Meta;
use crate::names;

pub(super) const SLOT: &str = "eth0";

pub(super) fn read(meta: &Meta, workload: &mut Workload) -> Interface {
    let calico = meta.annotation(names::CALICO).filter(|text| !text.trim().is_empty());
    let calico: Vec<String> = calico.map_or(Ok(Vec::new()), serde_json::from_str).unwrap_or_else(|error| {
        hidden_flaw(
            workload,
            format!("{} is not a JSON list of addresses ({error})", names::CALICO),
            calico.unwrap_or_default(),
        );
        Vec::new()
    });
    let ovn = meta.annotation(names::KUBE_OVN).unwrap_or_default().split(',').map(str::trim);
    let mut interface = Interface::new(SLOT, Link::Primary);
    for address in calico.iter().map(String::as_str).chain(ovn.filter(|text| !text.is_empty())) {
        let address = read_address(address, SLOT, workload);
        interface.ips.extend(address.filter(|new| interface.ips.iter().all(|own| own.value.ip != new.value.ip)));
    }
    interface
}

/// Adds the addresses that a guest's metadata pins. KubeVirt copies them to launcher pods, which hold nothing themselves.
pub(super) fn pinned(meta: Option<&Meta>, sighting: Sighting) -> Sighting {
    let ips = meta.into_iter().flat_map(|meta| read(meta, &mut Workload::new(meta.holder(Kind::VM))).ips);
    let pinned =
        ips.map(|ip| Carried { slot: SLOT.into(), thing: Thing::Ip(ip.value.ip, Link::Primary), adoptable: true });
    let mut carried = sighting.carried.into_vec();
    carried.extend(pinned);
    Sighting { carried: carried.into(), ..sighting }
}
