//! Interfaces that are to have another address, or none. A running guest holds the old one until it stops.

use super::{Planner, place};
use crate::{Cause, Choice, Family, Interface, IpWant, PoolKey, PoolKind, Refusal};

impl Planner<'_> {
    /// Whether the interface is to be picked a new address of this family.
    pub(super) fn renumbers(&self, interface: &Interface, family: Family) -> bool {
        let Some(choice) = interface.renumber.as_ref().filter(|_| interface.ip_want != IpWant::Never) else {
            return false;
        };
        let had = self.before_on_link(interface).map_or(&[][..], |before| &before.ips);
        let is_meant = had.is_empty() || *choice != Choice::Any || had.iter().any(|old| old.value.family() == family);
        is_meant && !self.ip_pools(interface, family).is_empty()
    }

    fn renumbered(&self) -> impl Iterator<Item = (usize, &Interface, Family)> {
        let all = self.new.interfaces.iter().enumerate();
        let families = all.flat_map(|(at, interface)| Family::BOTH.map(|family| (at, interface, family)));
        families.filter(|(_, interface, family)| self.renumbers(interface, *family))
    }

    /// Says why nothing would be renumbered.
    pub(super) fn check_renumbering(&self) -> Result<(), Refusal> {
        let Some(choice) = self.new.interfaces.iter().find_map(|interface| interface.renumber.as_ref()) else {
            return Ok(());
        };
        let forbidden = |why: String| Err(Refusal::new(Cause::Forbidden, why));
        self.check_pools(PoolKind::Ip, choice.named())?;
        if !self.picks() {
            return forbidden("Berth picks nothing in this namespace, which is labelled disabled".into());
        }
        for (_, interface, family) in self.renumbered() {
            let stated = self.new.interfaces.iter().filter(|other| other.is_stated() && other.slot == interface.slot);
            let mut ips = stated.flat_map(|other| other.ips.iter().map(move |address| (other, address.value)));
            if let Some((other, address)) = ips.find(|(_, address)| address.family() == family) {
                return forbidden(format!(
                    "{}: Berth never changes {} there; edit it yourself",
                    place(other),
                    address.ip
                ));
            }
        }
        match (self.renumbered().next(), choice.named().first()) {
            (Some(_), _) => Ok(()),
            (None, None) => forbidden("no IpPool has an address to give to its interfaces, or they take none".into()),
            (None, Some(name)) => forbidden(format!(
                "{} serves none of these interfaces; check its networks and selector, and the annotation {}",
                PoolKey { kind: PoolKind::Ip, name: name.clone() },
                PoolKind::Ip.annotation()
            )),
        }
    }

    /// Refuses a renumbering that has found no new address, and warns of requests that end.
    pub(super) fn tell_renumbered(&mut self) -> Result<(), Refusal> {
        let mut warnings = Vec::new();
        for (at, interface, family) in self.renumbered() {
            if self.plan.assignment.interfaces[at].ips.iter().all(|address| address.value.family() != family) {
                let why = format!("no IpPool has an {family} address for it in its zone");
                return Err(Refusal::new(Cause::Forbidden, why).at(&place(interface)));
            }
            for asked in interface.requested.iter().filter(|asked| asked.value.family() == family) {
                let (place, ip) = (place(interface), asked.value.ip);
                warnings.push(format!("{place}: the request for {ip} is removed; remove it from your manifest too"));
            }
        }
        warnings.into_iter().for_each(|warning| self.warn(warning));
        Ok(())
    }
}
