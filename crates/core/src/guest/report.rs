//! The addresses that a running guest says it has. A guest can say anything, so nothing here changes the ledger.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::{Catalog, Choice, Family, Holder, Index, Link, StoredEntry, Text, Value};

/// A VM's list has at most this many.
const MAX_REPORTED_ADDRESSES: usize = 64;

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
        let unassigned = !assigned.contains(&ip) && assigned.iter().any(|given| Family::of(*given) == Family::of(ip));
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
    /// Its interfaces for which the guest agent is not speaking. They may report one family, or none.
    pub quiet: Box<[Text]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnexpectedAddress {
    Unassigned,
    Held(Holder),
}

impl Report {
    /// The addresses that are the guest's own, in the order of its interfaces. `shared` knows the virtual ones.
    pub fn own_addresses(&self, shared: impl Fn(IpAddr) -> bool) -> impl Iterator<Item = &Reported> {
        self.addresses.iter().filter(move |address| !shared(address.ip)).take(MAX_REPORTED_ADDRESSES)
    }

    /// What is wrong with one of its addresses. Two holders that both have an entry are a duplicate, which is reported
    /// elsewhere.
    pub fn unexpected(&self, address: &Reported, catalog: &Catalog, index: &Index) -> Option<UnexpectedAddress> {
        let value = address.value(catalog);
        let mut entries = value.iter().flat_map(|value| index.holding(value)).map(|line| line.entry);
        let unexpected = match entries.find(|entry| !entry.admits(&self.holder, &address.slot)) {
            Some(entry) if entry.holder.is(&self.holder) => return None,
            Some(other) => UnexpectedAddress::Held(other.holder.clone()),
            None => address.unassigned.then_some(UnexpectedAddress::Unassigned)?,
        };
        let has_entry = |line: StoredEntry<'_>| catalog.may_be(&address.link, address.ip, &line.value());
        (!index.lines_of(&self.holder.key()).any(has_entry)).then_some(unexpected)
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
    /// The same addresses, by interface and in order of its name. A map would take several times the memory.
    pub slots: Vec<(Text, Vec<IpAddr>)>,
}

impl Record {
    /// What follows this record, given the VM's running VMI if it has one.
    ///
    /// KubeVirt takes each family of each interface either from the pod or from the guest agent. So when the agent drops
    /// out, it is whole families of single interfaces that go, and those are what is kept.
    pub fn next(&self, report: Option<&Report>, shared: impl Fn(IpAddr) -> bool) -> Self {
        let Some(report) = report else { return Self::default() };
        let mut all: Vec<_> = report.own_addresses(&shared).map(|address| (Some(&address.slot), address.ip)).collect();
        let waiting = all.is_empty();
        let dropped_out = |(slot, ip): &(Option<&Text>, IpAddr)| {
            let reported =
                || all.iter().any(|(other_slot, other)| other_slot == slot && Family::of(*other) == Family::of(*ip));
            let moved = all.iter().any(|(_, other)| other == ip);
            !shared(*ip) && !moved && (waiting || slot.is_some_and(|slot| report.quiet.contains(slot)) && !reported())
        };
        let slot_of = |ip| self.slots.iter().find(|(_, ips)| ips.contains(ip)).map(|(slot, _)| slot);
        let known = self.addresses.iter().filter(|_| self.vmi == report.vmi).map(|ip| (slot_of(ip), *ip));
        all.extend(known.filter(dropped_out).collect::<Vec<_>>());
        all.truncate(MAX_REPORTED_ADDRESSES);
        all.sort_by_key(|(slot, ip)| (*ip, *slot));
        all.dedup_by_key(|(_, ip)| *ip);
        let (mut record, mut slots) = (Self { waiting, ..Self::default() }, BTreeMap::<_, Vec<_>>::new());
        for (slot, ip) in all {
            record.vmi = report.vmi.clone();
            record.addresses.push(ip);
            slot.into_iter().for_each(|slot| slots.entry(slot.clone()).or_default().push(ip));
        }
        Self { slots: slots.into_iter().collect(), ..record }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `reported` has addresses, each perhaps with its interface as `n2=`. Returns the list that is shown.
    fn step(record: &mut Record, vmi: &str, reported: &str, quiet: &str) -> String {
        let addresses = reported.split_whitespace().filter_map(|word| {
            let (slot, ip) = word.split_once('=').unwrap_or(("n1", word));
            Reported::new(ip.parse().unwrap(), &slot.into(), &Link::Primary, &[])
        });
        let report = Report {
            vmi: vmi.into(),
            holder: "VirtualMachine/default/web".parse().unwrap(),
            addresses: addresses.collect(),
            quiet: quiet.split_whitespace().map(Text::from).collect(),
        };
        *record = record.next(Some(&report).filter(|_| !vmi.is_empty()), |ip| ip.to_string() == "192.0.2.99");
        record.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    }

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
            let list = step(&mut record, vmi, reported, "n1");
            assert_eq!((list.as_str(), record.waiting), (shown, waiting), "{vmi} reports {reported}");
        }
    }

    #[test]
    fn a_drop_out_is_bridged_for_each_family_of_each_interface() {
        let mut record = Record::default();
        for (case, reported, quiet, shown) in [
            ("all is reported", "10.0.0.1 fd00::1 n2=10.0.0.2", "", "10.0.0.1 10.0.0.2 fd00::1"),
            ("only the pod's address is left", "10.0.0.1", "n1 n2", "10.0.0.1 10.0.0.2 fd00::1"),
            ("a migration changes that one", "10.0.0.9", "n1 n2", "10.0.0.2 10.0.0.9 fd00::1"),
            ("n2 is unplugged", "10.0.0.9", "n1", "10.0.0.9 fd00::1"),
            ("the agent says that IPv6 is gone", "10.0.0.9", "", "10.0.0.9"),
        ] {
            assert_eq!((step(&mut record, "one", reported, quiet).as_str(), record.waiting), (shown, false), "{case}");
        }
    }

    #[test]
    fn a_list_that_was_stored_without_interfaces_is_kept_whole() {
        let addresses = vec!["10.0.0.1".parse().unwrap()];
        let mut record = Record { addresses, vmi: "one".into(), ..Record::default() };
        assert_eq!(
            [step(&mut record, "one", "", "n1"), step(&mut record, "one", "fd00::1", "n1")],
            ["10.0.0.1", "fd00::1"]
        );
    }
}
