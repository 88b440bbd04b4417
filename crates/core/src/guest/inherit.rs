//! Which of its VM's addresses a running guest has. KubeVirt copies a VM's networks to its VMI, and not its addresses.

use crate::{Catalog, Interface, IpWant, Labels, Link, MacWant, Workload};

impl Workload {
    /// A new guest as an update of its VM that asks for nothing, so that only what the VM lacks is checked and claimed.
    pub fn as_update_of(mut self, vm: &Self) -> Self {
        for interface in &mut self.interfaces {
            (interface.mac_want, interface.ip_want) = (MacWant::Never, IpWant::Never);
            (interface.requested, interface.suggested) = Default::default();
        }
        self.flaws.retain(|bad| bad.hides_values);
        Self { interfaces: self.interfaces, flaws: self.flaws, ips_are_record: false, ..vm.clone() }
    }

    /// Takes from a guest the addresses of each interface that was on another network in `old`, its stored version.
    pub fn leave_networks(&mut self, old: &Self) {
        for interface in self.interfaces.iter_mut().filter(|interface| !interface.is_stated()) {
            if old.interface(&interface.slot).is_none_or(|before| before.link != interface.link) {
                interface.ips.clear();
            }
        }
    }

    /// Whether the guest's VM may have addresses for it that it does not know of.
    pub fn may_inherit(&self) -> bool {
        self.interfaces.iter().any(is_bare)
    }

    /// Gives each of a guest's interfaces that has no address those that it has on the VM. One that has some keeps
    /// them until the next start, so an address that the VM has moved cannot go to its new interface before then.
    pub fn inherit(&mut self, vm: &Self, catalog: &Catalog) {
        let before = self.interfaces.clone();
        for interface in self.interfaces.iter_mut().filter(|interface| is_bare(interface)) {
            let Some(same) = vm.interface(&interface.slot).filter(|other| other.link == interface.link) else {
                continue;
            };
            let in_use = |ip| {
                let value = catalog.locate(&same.link, ip, &vm.choices.ip);
                let has = |other: &&Interface| {
                    other.slot != same.slot && other.ips.iter().any(|address| address.value.ip == ip)
                };
                before.iter().filter(has).any(|other| {
                    other.link == same.link
                        || value.is_some() && catalog.locate(&other.link, ip, &vm.choices.ip) == value
                })
            };
            interface.ips = same.ips.iter().filter(|address| !in_use(address.value.ip)).cloned().collect();
            catalog.refresh(vm, &Labels::default(), &same.link, &mut interface.ips);
        }
    }
}

fn is_bare(interface: &Interface) -> bool {
    !interface.is_stated() && interface.link != Link::Primary && interface.ips.is_empty()
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    #[test]
    fn a_guest_takes_its_vms_addresses_only_for_new_interfaces_and_networks() {
        let catalog = Fixture::new([ips("blue", "192.0.2.0/24"), ips_on("green", "lab", "192.0.2.0/24")]).catalog;
        // The stored VMI, the VMI as KubeVirt updates it, its VM, and what the VMI is to have.
        for (old, new, vm, expected) in [
            ("n1 blue .1", "n1 green .1", "n1 green .2", ".2"),
            ("n1 blue .1", "n1 green .1", "n1 blue .3", ""),
            ("n1 blue .1", "n1 blue .1", "n1 blue .3", ".1"),
            ("n1 blue .1", "n1 blue .1, n2 blue", "n1 blue .1, n2 blue .2", ".1 .2"),
            ("n1 blue .1", "n1 blue .1, n2 blue", "n2 blue .1", ".1"),
            ("n1 blue .1", "n1 blue .1, n2 green", "n1 blue .1, n2 green .1", ".1 .1"),
            ("n1 blue .1, n2 green .2", "n1 green .1, n2 blue .2", "n1 green .2, n2 blue .1", ".2 .1"),
        ] {
            let mut guest = wired("web", new);
            guest.leave_networks(&wired("web", old));
            guest.inherit(&wired("web", vm), &catalog);
            assert_eq!(values(&guest).replace("192.0.2", "").replace("/24", ""), expected, "{old} to {new}");
        }
    }
}
