//! Warns where a workload gets less than it asks for or seems to expect. Only what a request brings anew is warned of,
//! so applying a manifest again says nothing.

use std::collections::BTreeSet;

use super::ips::has;
use super::macs::{self, takes_mac};
use super::{Planner, choice, place};
use crate::{
    Choice, Exemption, Given, Interface, IpWant, Link, MacPolicy, MacWant, PoolKey, PoolKind, Value, Why, Wiring,
    quote, some_of,
};

impl<'a> Planner<'a> {
    pub(super) fn tell_notices(&mut self) {
        let ignored = self.new.ignored.iter().filter(|_| self.old.is_none()).cloned();
        let unserved = PoolKind::ALL.into_iter().filter_map(|kind| self.unserved_choice(kind));
        let wiring = self.own_interfaces().filter_map(|(interface, given)| self.miswired(interface, given));
        let all = ignored.chain(unserved).chain(self.without_macs()).chain(wiring).chain(self.given_up());
        Vec::from_iter(all.take(super::MAX_WARNINGS)).into_iter().for_each(|warning| self.warn(warning));
    }

    /// The workload's own interfaces, with what they get.
    fn own_interfaces(&self) -> impl Iterator<Item = (&'a Interface, &Given)> {
        self.new.interfaces.iter().zip(&self.plan.assignment.interfaces).filter(|(one, _)| !one.is_stated())
    }

    /// Pools that are newly named, of which none gives anything.
    fn unserved_choice(&self, kind: PoolKind) -> Option<String> {
        let takes = |one: &Interface| if kind == PoolKind::Mac { takes_mac(one) } else { one.ip_want != IpWant::Never };
        let is_served = |(one, given): (&Interface, &Given)| match kind {
            PoolKind::Mac => given.mac.is_some(),
            _ => !given.ips.is_empty() || self.picks() && takes(one) && self.has_ip_pool(one),
        };
        let has_any = || match kind {
            PoolKind::Domain => self.plan.assignment.zone.is_some(),
            _ => self.own_interfaces().any(is_served),
        };
        if !self.newly_names(kind) || kind == PoolKind::Domain && !self.may_have_zone() {
            return None;
        }
        if has_any() {
            return self.kept_from_others(kind);
        }
        let interface =
            self.own_interfaces().map(|(one, _)| one).min_by_key(|one| (!takes(one), one.link == Link::Primary));
        let lack = match (kind, interface) {
            (PoolKind::Domain, _) => self.lack_of_zone(),
            (PoolKind::Mac, Some(one)) => self.lack_of_mac(one),
            (PoolKind::Ip, Some(one)) => self.lack_of_ip(one),
            (_, None) => self.new.exemption.map(Exemption::why),
        };
        let is_named = |(key, _): &(&PoolKey, Why)| choice(&self.new.choices, kind).names(&key.name);
        let passed = self.unmatched(kind, interface, false).find(is_named);
        let why = match (lack?, passed) {
            (Why { reason: "NoPool" | "PodNetwork", .. }, Some((key, why))) => {
                format!("{key} does not match: {}", why.message)
            }
            (lack, _) => lack.message,
        };
        Some(format!("{} has no effect, since {why}", kind.annotation()))
    }

    /// An edit names pools, and all that the workload has stays from others.
    fn kept_from_others(&self, kind: PoolKind) -> Option<String> {
        let values = |(one, given): (&Interface, &Given)| match kind {
            PoolKind::Mac => Vec::from_iter(given.mac.iter().map(|mac| Value::mac(mac.value))),
            _ => given.ips.iter().filter_map(|address| self.value_of(one, address.value.ip)).collect(),
        };
        let is_named = |value: &Value| {
            self.catalog.covering(value).any(|pool| choice(&self.new.choices, kind).names(&pool.key.name))
        };
        let kept = match (kind, &self.plan.assignment.zone) {
            _ if self.old.is_none() => return None,
            (PoolKind::Domain, Some(zone)) if self.domain_pools().iter().all(|pool| !pool.counts(&zone.name)) => {
                quote(&zone.name)
            }
            (PoolKind::Domain, _) => return None,
            _ => Some(Vec::from_iter(self.own_interfaces().flat_map(values)))
                .filter(|all| !all.is_empty() && !all.iter().any(is_named))
                .map(some_of)?,
        };
        let remedy = if kind == PoolKind::Ip && self.new.ips_are_record { "; run berth renumber for that" } else { "" };
        Some(format!("{} does not replace {kept}, which it has already{remedy}", kind.annotation()))
    }

    /// A new guest that a MacPool would serve, and that has no interface to take a MAC.
    fn without_macs(&self) -> Option<String> {
        let is_new = self.old.is_none() && self.new.ips_are_record && self.new.choices.mac == Choice::Any;
        let why = match self.own_interfaces().collect::<Vec<_>>()[..] {
            _ if !is_new || !self.picks() || self.request.namespace.macs == MacPolicy::Never => None,
            [] => self.new.exemption.map(Exemption::why),
            [(only, Given { mac: None, .. })] if only.link == Link::Primary && only.mac_want == MacWant::Unfit => {
                self.lack_of_mac(only)
            }
            _ => None,
        }?;
        let usual = Interface { mac_want: MacWant::Always, ..Interface::new("", Link::Primary) };
        let silence = "or set the annotation berth.dev/mac-pool: none";
        self.mac_pools(&usual).first().map(|_| format!("no MAC is given, since {}, {silence}", why.message))
    }

    /// An interface that cannot come up as it is, or whose request does not reach it.
    fn miswired(&self, interface: &Interface, given: &Given) -> Option<String> {
        let (Link::Network(network), before) = (&interface.link, self.before_on_link(interface)) else { return None };
        let network = || quote(&network.to_string());
        let asks_anew =
            || !interface.requested.is_empty() && before.is_none_or(|old| old.requested != interface.requested);
        let is_bare = || {
            let is_wanted = interface.ip_want == IpWant::EachFamily && self.new.choices.ip != Choice::None;
            is_wanted && given.ips.is_empty() && !self.catalog.ips.is_empty() && !self.has_ip_pool(interface)
        };
        let text = match (&interface.wiring, interface.exemption) {
            (Wiring::Missing(_), _) if before.is_none_or(|old| old.ips != given.ips) => {
                return interface.missing_network();
            }
            (_, Some(exemption)) if interface.ip_want == IpWant::Never && asks_anew() => {
                format!("the address that it asks for will not reach it, since {}", exemption.why().message)
            }
            (Wiring::NeedsAddress, _) if before.is_none() && !self.is_reservation() && is_bare() => {
                let mut passed = self.unmatched(PoolKind::Ip, Some(interface), false);
                let names = |key: &PoolKey| {
                    self.catalog.ips.iter().any(|pool| pool.key == *key && pool.gives.names(&interface.link))
                };
                let why = match passed.find(|(key, _)| names(key)) {
                    Some((key, why)) => format!("{key} does not match: {}", why.message),
                    None => self.lack_of_ip(interface)?.message,
                };
                format!("it gets no address, which the static IPAM of {} needs, since {why}", network())
            }
            _ => return None,
        };
        Some(format!("{}: {text}", place(interface)))
    }

    /// What an edit takes from a guest. A renumbering says so itself, and so does a MAC that is left out.
    fn given_up(&self) -> Vec<String> {
        let Some(old) = self.old.filter(|_| self.new.ips_are_record) else { return Vec::new() };
        // Two networks can share a space, and a network without a pool has none.
        let which = |one: &Interface, ip| self.value_of(one, ip).ok_or((one.link.clone(), ip));
        let kept: BTreeSet<_> = self
            .own_interfaces()
            .flat_map(|(one, given)| given.ips.iter().map(move |address| which(one, address.value.ip)))
            .collect();
        let of = |before: &Interface| {
            let now = self.new.interface(&before.slot);
            let is_kept = |mac| self.new.interfaces.iter().any(|other| macs::has(other, mac));
            let mac = before.mac.get().map(|mac| mac.value).filter(|mac| now.is_none() && !is_kept(*mac));
            let ips =
                before.ips.iter().map(|address| address.value.ip).filter(|ip| !kept.contains(&which(before, *ip)));
            let lost = Vec::from_iter(mac.map(|mac| mac.to_string()).into_iter().chain(ips.map(|ip| ip.to_string())));
            let why = match now {
                _ if lost.is_empty() => return None,
                None => ", since the interface is removed or renamed".to_owned(),
                Some(now) if now.renumber.is_some() => return None,
                Some(now) if now.link != before.link => {
                    format!(", since it moves from {} to {}", before.link, now.link)
                }
                Some(now) if now.refuses_ips => "; a running guest has it until it stops".to_owned(),
                Some(now) if now.requested.iter().any(|asked| !has(&before.ips, asked.value.ip)) => {
                    ", since it asks for another".to_owned()
                }
                Some(_) => ", since it is given another".to_owned(),
            };
            let verb = if lost.len() == 1 { "is" } else { "are" };
            let undo = "To keep a value, put it in an AddressReservation for this VM";
            Some(format!("{}: {} {verb} given up{why}. {undo}", place(before), lost.join(" and ")))
        };
        old.interfaces.iter().filter(|before| !before.is_stated()).filter_map(of).collect()
    }
}
