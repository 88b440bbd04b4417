//! The addresses that a running guest says it has. A guest can say anything, so nothing here changes the ledger.

use std::net::IpAddr;

use crate::catalog::Catalog;
use crate::holder::Holder;
use crate::index::Index;
use crate::text::Text;
use crate::value::{Family, Value};
use crate::workload::{Choice, Link};

/// A VM's list has at most this many.
const MAX_ADDRESSES: usize = 64;

/// One address on one of the interfaces in a guest's spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reported {
    pub ip: IpAddr,
    pub slot: Text,
    pub link: Link,
    /// The interface was given an address of this family, and this is not it.
    pub unassigned: bool,
}

impl Reported {
    /// `None` for an address that means nothing outside the guest or its link.
    pub fn new(ip: IpAddr, slot: &Text, link: &Link, assigned: &[IpAddr]) -> Option<Self> {
        let local = match ip {
            IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        let unassigned = !assigned.contains(&ip) && assigned.iter().any(|own| Family::of(*own) == Family::of(ip));
        let useless = local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast();
        (!useless).then(|| Self { ip, slot: slot.clone(), link: link.clone(), unassigned })
    }

    /// The value that it is, if a pool says which space its network is in.
    pub fn value(&self, catalog: &Catalog) -> Option<Value> {
        catalog.locate(&self.link, self.ip, &Choice::Any)
    }
}

/// A running VMI.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub vmi: Text,
    /// Its VM, or itself if it has none.
    pub holder: Holder,
    pub addresses: Box<[Reported]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Surprise {
    Unassigned,
    Held(Holder),
}

impl Report {
    /// The addresses that are the guest's own, in the order of its interfaces. `shared` knows the virtual ones.
    pub fn own(&self, shared: impl Fn(IpAddr) -> bool) -> impl Iterator<Item = &Reported> {
        self.addresses.iter().filter(move |address| !shared(address.ip)).take(MAX_ADDRESSES)
    }

    /// What is wrong with one of its addresses. Two holders that both have an entry are a duplicate, and no surprise.
    pub fn surprise(&self, address: &Reported, catalog: &Catalog, index: &Index) -> Option<Surprise> {
        let value = address.value(catalog);
        let holders = || value.iter().flat_map(|value| index.holding(value)).map(|line| &line.entry.holder);
        match holders().next() {
            _ if holders().any(|holder| holder.is(&self.holder)) => None,
            Some(other) => Some(Surprise::Held(other.clone())),
            None => address.unassigned.then_some(Surprise::Unassigned),
        }
    }
}

/// What a VM shows of its guest's addresses. The default is that of a VM that is not running.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Sorted.
    pub addresses: Vec<IpAddr>,
    /// The VMI that reported them. Empty if there are none.
    pub vmi: Text,
    /// The guest runs, and reports none now.
    pub waiting: bool,
}

impl Record {
    /// What follows this record, given the VM's running VMI if it has one.
    pub fn next(&self, report: Option<&Report>, shared: impl Fn(IpAddr) -> bool) -> Self {
        let Some(report) = report else { return Self::default() };
        let mut addresses: Vec<_> = report.own(&shared).map(|address| address.ip).collect();
        let waiting = addresses.is_empty();
        if waiting && self.vmi == report.vmi {
            addresses.extend(self.addresses.iter().filter(|ip| !shared(**ip)).take(MAX_ADDRESSES));
        }
        addresses.sort();
        addresses.dedup();
        Self { vmi: if addresses.is_empty() { Text::default() } else { report.vmi.clone() }, addresses, waiting }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_kept_only_for_the_vmi_that_reported_it() {
        let mut record = Record::default();
        for (vmi, reported, shown, waiting) in [
            ("one", "127.0.0.1 fe80::1 169.254.0.1 0.0.0.0 192.0.2.99", "", true),
            ("one", "2001:db8::1 192.0.2.10 192.0.2.9 192.0.2.9", "192.0.2.9 192.0.2.10 2001:db8::1", false),
            ("one", "", "192.0.2.9 192.0.2.10 2001:db8::1", true),
            ("two", "", "", true),
            ("two", "192.0.2.1", "192.0.2.1", false),
            ("", "192.0.2.1", "", false),
        ] {
            let addresses = reported
                .split_whitespace()
                .filter_map(|ip| Reported::new(ip.parse().unwrap(), &"n1".into(), &Link::Primary, &[]));
            let report = Report {
                vmi: vmi.into(),
                holder: "VirtualMachine/default/web".parse().unwrap(),
                addresses: addresses.collect(),
            };
            record = record.next(Some(&report).filter(|_| !vmi.is_empty()), |ip| ip.to_string() == "192.0.2.99");
            let list: Vec<_> = record.addresses.iter().map(ToString::to_string).collect();
            assert_eq!((list.join(" ").as_str(), record.waiting), (shown, waiting), "{vmi} reports {reported}");
        }
    }
}
