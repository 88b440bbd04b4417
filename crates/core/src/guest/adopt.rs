//! Which of the values that running guests use can be written into their VMs.

use std::collections::BTreeMap;

use crate::{Catalog, Family, Holder, Interface, IpWant, Mac, MacWant, Report, Reported, Text, Value, Workload};

/// What a running guest uses.
#[derive(Clone, Debug)]
pub struct GuestValues {
    pub report: Report,
    /// By interface.
    pub macs: BTreeMap<Text, Mac>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disposition {
    Adopt,
    /// It is none of Berth's business, or cannot be known.
    Skip(String),
    Conflict(String),
}

/// A value that a guest has and its VM lacks. `value` is empty where the guest tells of none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adoptable {
    pub slot: Text,
    pub value: String,
    pub disposition: Disposition,
}

/// The guests that use each value, with their interfaces.
type Users<'a> = BTreeMap<Value, Vec<(&'a Holder, &'a Text)>>;

struct Adopter<'a> {
    vm: &'a Workload,
    users: &'a Users<'a>,
    catalog: &'a Catalog,
}

impl Adopter<'_> {
    fn unless_shared(&self, value: &Value, slot: &Text) -> Disposition {
        let mut users = self.users.get(value).into_iter().flatten();
        match users.find(|(holder, other)| !holder.is(&self.vm.holder) || *other != slot) {
            Some((other, _)) => Disposition::Conflict(format!("{}/{} uses it too", other.namespace, other.name)),
            None => Disposition::Adopt,
        }
    }

    fn mac(&self, interface: &Interface, mac: Mac) -> Option<Disposition> {
        Some(match interface.mac.get() {
            Some(current) if current.value == mac => return None,
            Some(current) => Disposition::Conflict(format!("the VM has {}", current.value)),
            None if interface.mac_want != MacWant::Always => Disposition::Skip("its binding takes no MAC".to_owned()),
            None => self.unless_shared(&Value::mac(mac), &interface.slot),
        })
    }

    /// `all` are the addresses that the guest reports on the interface.
    fn ip(&self, interface: &Interface, reported: &Reported, all: &[&Reported]) -> Option<Disposition> {
        let stated =
            self.vm.interfaces.iter().filter(|other| other.slot == interface.slot).flat_map(|other| &other.ips);
        let same_family: Vec<_> =
            stated.map(|address| address.value.ip).filter(|ip| Family::of(*ip) == Family::of(reported.ip)).collect();
        if same_family.contains(&reported.ip) || interface.link == crate::Link::Primary {
            return None;
        }
        let is_pooled = |ip| self.catalog.on_link(&interface.link).iter().any(|pool| pool.gives.covers_ip(ip));
        let is_twin = |other: &&Reported| {
            other.ip != reported.ip && Family::of(other.ip) == Family::of(reported.ip) && is_pooled(other.ip)
        };
        Some(match reported.value(self.catalog).filter(|_| is_pooled(reported.ip)) {
            _ if reported.link != interface.link => {
                Disposition::Skip("the interface is moving to another network".to_owned())
            }
            None => Disposition::Skip("no IpPool of its network has it".to_owned()),
            Some(_) if !same_family.is_empty() => Disposition::Conflict(format!("the VM has {}", same_family[0])),
            Some(_) if interface.ip_want == IpWant::Never => {
                Disposition::Skip("the interface takes no address".to_owned())
            }
            // A virtual address moves between guests, and nothing tells it from the guest's own.
            Some(_) if all.iter().any(is_twin) => Disposition::Conflict(
                "it is one of several, and may be virtual; ask for the guest's own in berth.dev/request-ips".to_owned(),
            ),
            Some(value) => self.unless_shared(&value, &interface.slot),
        })
    }

    fn all(&self, guest: Option<&GuestValues>) -> Vec<Adoptable> {
        let skip = |slot: &Text, why: &str| Adoptable {
            slot: slot.clone(),
            value: String::new(),
            disposition: Disposition::Skip(why.to_owned()),
        };
        let own_interfaces = || self.vm.interfaces.iter().filter(|interface| !interface.is_stated());
        let lacks_ip =
            |one: &Interface| one.ip_want != IpWant::Never && one.ips.is_empty() && self.catalog.may_serve(&one.link);
        let lacks_mac = |one: &Interface| one.mac_want == MacWant::Always && one.mac.get().is_none();
        let Some(guest) = guest else {
            let lacks = own_interfaces().any(|one| lacks_ip(one) || lacks_mac(one));
            return Vec::from_iter(lacks.then(|| skip(&Text::default(), "the VM is not running")));
        };
        if own_interfaces().next().is_none() {
            return vec![skip(&Text::default(), "the VM lists no interface to write a value into")];
        }
        let mut found = Vec::new();
        for interface @ Interface { slot, .. } in own_interfaces() {
            let one = |value: String, disposition| Adoptable { slot: slot.clone(), value, disposition };
            let (mac, ips) = (
                guest.macs.get(slot),
                Vec::from_iter(guest.report.own_addresses(|_| false).filter(|ip| ip.slot == *slot)),
            );
            found.extend(mac.and_then(|mac| Some(one(mac.to_string(), self.mac(interface, *mac)?))));
            found.extend((mac.is_none() && lacks_mac(interface)).then(|| skip(slot, "KubeVirt reports no MAC")));
            let is_silent = ips.is_empty() && lacks_ip(interface);
            found.extend(is_silent.then(|| skip(slot, "KubeVirt reports no address, as without a guest agent")));
            found.extend(ips.iter().filter_map(|ip| Some(one(ip.ip.to_string(), self.ip(interface, ip, &ips)?))));
        }
        found.dedup();
        found
    }
}

/// One list for each VM. `guests` are all that run, since any of them may use the same value as another.
pub fn adoptable(vms: &[Workload], guests: &[GuestValues], catalog: &Catalog) -> Vec<Vec<Adoptable>> {
    let mut users = Users::new();
    for GuestValues { report, macs } in guests {
        let ips = report.own_addresses(|_| false).filter_map(|ip| Some((ip.value(catalog)?, &ip.slot)));
        for (value, slot) in macs.iter().map(|(slot, mac)| (Value::mac(*mac), slot)).chain(ips) {
            users.entry(value).or_default().push((&report.holder, slot));
        }
    }
    let by_holder: BTreeMap<_, _> = guests.iter().map(|guest| (&guest.report.holder, guest)).collect();
    vms.iter().map(|vm| Adopter { vm, users: &users, catalog }.all(by_holder.get(&vm.holder).copied())).collect()
}
