//! What is particular to admitting a reservation. It is a workload with one interface, which never runs.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::Planner;
use super::ips::in_zone;
use super::pick_address::Source;
use crate::{Cause, Entry, Family, Interface, Link, Note, Refusal, Space, Text, Value, quote};

impl<'a> Planner<'a> {
    pub(super) fn is_reservation(&self) -> bool {
        self.new.holder.kind.is_reservation()
    }

    /// The slot of an interface's entries.
    pub(super) fn slot_of(&self, interface: &Interface) -> Text {
        self.new.kept_for.as_ref().map_or_else(|| interface.slot.clone(), |kept| kept.to_string().into())
    }

    /// Whether an update gets back the values that it leaves out. A reservation that states any states all.
    pub(super) fn restores(&self) -> bool {
        !self.is_reservation() || self.new.count_values() == 0
    }

    /// Whether an update is for another object, which has to be checked against the values' other holders.
    pub(super) fn changes_target(&self) -> bool {
        self.old.is_some_and(|old| old.kept_for != self.new.kept_for)
    }

    /// What the object that the reservation is for has, or is retained for it, each with its interface.
    fn of_target(&self) -> Vec<(Value, Text)> {
        let Some(kept_for) = &self.new.kept_for else { return Vec::new() };
        let (key, index) = (kept_for.key(&self.new.holder.namespace), self.index);
        let is_current = |space: &Space, entry: &Entry| space.domain().is_none() && entry.note == Note::None;
        let mut entries: Vec<_> = index.entries_of(&key).filter(|(space, entry)| is_current(space, entry)).collect();
        if entries.is_empty() {
            let keys = Vec::from_iter(index.reservations_for(&key));
            entries.extend(
                keys.iter().flat_map(|key| index.entries_of(key)).filter(|(_, entry)| entry.holder.is_retention()),
            );
        }
        entries.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.time));
        let slot = |entry: &Entry| entry.kept_for().and_then(|kept| kept.slot).unwrap_or_else(|| entry.slot.clone());
        let all = entries.into_iter().map(|(space, entry)| (space.value(entry.number), slot(entry)));
        all.filter(|(_, slot)| kept_for.slot.as_ref().is_none_or(|wanted| wanted == slot)).collect()
    }

    /// The value that a reservation without any takes over from its object, in place of a pick. An entry does not
    /// name its network, so a MAC is found by the interface's name, by its address, or as the only one.
    pub(super) fn value_of_target(&self, interface: &Interface, is_wanted: impl Fn(&Value) -> bool) -> Option<Value> {
        let mut all = self.of_target();
        let is_reserved = |entry: &Entry| entry.rivals(&self.new.holder, &self.slot_of(interface), "");
        all.retain(|(value, _)| {
            !self.index.entries_for(value).any(|e| e.nonce != self.request.nonce && is_reserved(e))
        });
        let on_link = self.catalog.on_link(&interface.link);
        let addressed = all.iter().find(|(value, _)| on_link.iter().any(|pool| pool.gives.covers(value)));
        let is_named = self.new.kept_for.as_ref().is_some_and(|kept| kept.slot.is_some());
        let slot = match addressed {
            Some((_, slot)) => slot.clone(),
            None if is_named || interface.link == Link::Unknown || all.len() == 1 => all.first()?.1.clone(),
            None => return None,
        };
        all.into_iter().find(|(value, other)| *other == slot && is_wanted(value)).map(|(value, _)| value)
    }

    pub(super) fn ip_of_target(&self, interface: &Interface, family: Family) -> Option<IpAddr> {
        let mut pools = self.catalog.on_link(&interface.link);
        pools.retain(|pool| pool.gives.family() == Some(family) && self.new.choices.ip.allows(&pool.key.name));
        let is_wanted = |value: &Value| {
            pools.iter().any(|pool| pool.gives.covers(value))
                && value.as_ip().and_then(|ip| self.value_of(interface, ip)).as_ref() == Some(value)
        };
        self.value_of_target(interface, is_wanted)?.as_ip()
    }

    /// A reservation has no zone, but its addresses decide that of its workload, so they have to agree.
    pub(super) fn in_one_zone(&self, at: usize, pools: &[Source<'a>]) -> Vec<Source<'a>> {
        let on_link = self.catalog.on_link(&self.new.interfaces[at].link);
        let zone = self.plan.assignment.interfaces[at].ips.iter().find_map(|address| {
            on_link.iter().find(|pool| pool.gives.covers_ip(address.value.ip))?.gives.domain.as_ref()
        });
        zone.map_or_else(|| pools.to_vec(), |zone| in_zone(pools, Some(zone)))
    }

    /// Without a network, only a pool can say which space an address is in.
    pub(super) fn check_spaces(&self) -> Result<(), Refusal> {
        let unplaced = self.new.interfaces.iter().filter(|one| self.is_reservation() && one.link == Link::Unknown);
        for ip in unplaced.flat_map(|interface| &interface.ips).map(|address| address.value.ip) {
            let pools = self.catalog.ips.iter().filter(|pool| {
                pool.gives.covers_ip(ip) && self.new.choices.ip.allows(&pool.key.name) && self.serves_namespace(pool)
            });
            if BTreeSet::from_iter(pools.map(|pool| pool.gives.space_name())).len() > 1 {
                let why = format!("{ip} is in IpPools of several spaces; set spec.network");
                return Err(Refusal::new(Cause::Malformed, why));
            }
        }
        Ok(())
    }

    /// Refuses a reservation that would hold nothing, and warns of one that its object will not take up by itself.
    pub(super) fn check_reservation(&mut self) -> Result<(), Refusal> {
        let Some(given) = self.plan.assignment.interfaces.first().filter(|_| self.is_reservation()) else {
            return Ok(());
        };
        let link = &self.new.interfaces[0].link;
        let network = if let Link::Network(network) = link { Some(quote(&network.to_string())) } else { None };
        if given.mac.is_none() && given.ips.is_empty() {
            let why = match network {
                _ if !self.picks() => "Berth picks nothing in this namespace".to_owned(),
                Some(network) => format!("no pool serves this reservation on {network}"),
                None => "no pool serves a reservation without spec.network".to_owned(),
            };
            return Err(Refusal::new(Cause::Forbidden, format!("{why}; add a pool, or set spec.ips or spec.mac")));
        }
        if given.ips.is_empty() && self.restores() {
            let why = network.map_or("spec.network is not set".to_owned(), |network| {
                format!("no IpPool serves this reservation on {network}")
            });
            self.warn(format!("only a MAC is reserved, since {why}"));
        }
        let Some(kept_for) = self.new.kept_for.as_ref().filter(|_| !self.new.holder.is_retention()) else {
            return Ok(());
        };
        let (theirs, key) = (self.of_target(), kept_for.key(&self.new.holder.namespace));
        for value in self.claimed.clone().into_iter().filter(|_| self.index.lines_of(&key).next().is_some()) {
            let alike = || theirs.iter().map(|(other, _)| other).filter(|other| other.space == value.space);
            if alike().all(|other| *other != value) {
                let has = alike().next().map_or(format!("exists without {value}"), |other| format!("has {other}"));
                let remedy = if value.space == Space::Mac { "you set its macAddress" } else { "it is renumbered" };
                let who = format!("{} {}", kept_for.kind, quote(&kept_for.name));
                self.warn(format!("{who} {has}, and that stays so until {remedy} or it is made again"));
            }
        }
        Ok(())
    }
}
