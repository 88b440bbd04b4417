//! The addresses of each interface.

use std::net::IpAddr;

use super::kept::Keeper;
use super::pick_address::Source;
use super::{Planner, place};
use crate::limits::MAX_ADDRESSES;
use crate::{
    Address, Cause, Delivery, Family, Interface, IpWant, Lineage, Link, PoolKind, Refusal, Spelled, Text, Value,
    Workload, quote,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way<'a> {
    /// Typed where the workload reads it, or restored from a backup: kept as it is, or refused.
    Kept,
    /// Asked for. It is given with its pool's prefix length.
    Requested,
    /// Copied from the object that this one is a clone of: kept if it can be, else replaced.
    Cloned,
    /// Reserved or retained for it.
    Reserved(Keeper<'a>),
}

/// An address that the old object did not have on this network.
#[derive(Clone)]
pub(super) struct Supplied<'a> {
    at: usize,
    address: Spelled<Address>,
    way: Way<'a>,
}

impl Supplied<'_> {
    pub fn is_retained(&self) -> bool {
        self.way == Way::Reserved(Keeper::Retention)
    }
}

pub(super) fn has(list: &[Spelled<Address>], ip: IpAddr) -> bool {
    list.iter().any(|address| address.value.ip == ip)
}

impl<'a> Planner<'a> {
    /// The same interface on the stored object, if it was on the same network.
    pub(super) fn before_on_link(&self, interface: &Interface) -> Option<&'a Interface> {
        self.before(interface).filter(|before| before.link == interface.link)
    }

    pub(super) fn value_of(&self, interface: &Interface, ip: IpAddr) -> Option<Value> {
        self.catalog.locate_for(&interface.link, ip, &self.new.choices.ip, &self.request.namespace.labels)
    }

    /// Whether the update names other pools, which put the address in another space.
    fn changes_space(&self, interface: &Interface, ip: IpAddr) -> bool {
        let before = |old: &Workload| {
            self.catalog.locate_for(&interface.link, ip, &old.choices.ip, &self.request.namespace.labels)
        };
        self.old.is_some_and(|old| old.choices.ip != self.new.choices.ip && before(old) != self.value_of(interface, ip))
    }

    fn requested<'b>(&self, interface: &'b Interface) -> Vec<&'b Spelled<Address>> {
        let served = |address: &&Spelled<Address>| self.value_of(interface, address.value.ip).is_some();
        match &interface.requested[..] {
            [] => interface.suggested.iter().filter(served).collect(),
            requested => requested.iter().collect(),
        }
    }

    /// Keeps and restores the old object's addresses. Returns the others, which are checked once the zone is known.
    pub(super) fn keep_ips(&mut self) -> Result<Vec<Supplied<'a>>, Refusal> {
        let mut supplied = Vec::new();
        for (at, interface) in self.new.interfaces.iter().enumerate() {
            let before = self.before_on_link(interface);
            let count = |interface: &Interface| interface.ips.len().max(interface.requested.len());
            if count(interface) > MAX_ADDRESSES.max(before.map_or(0, count)) {
                let message = format!("{} addresses are more than the {MAX_ADDRESSES} allowed", count(interface));
                return Err(Refusal::new(Cause::Malformed, message).at(&place(interface)));
            }
            let mut addresses = self.addresses_of(interface, before);
            addresses.retain(|(Spelled { value, .. }, way)| {
                let is_replaced = *way == Way::Cloned && self.kept[at].ips(value.family()).next().is_some();
                // A stored object may have both an empty request and an address, and keeps that address.
                let had_both = before.is_some_and(|before| before.refuses_ips && has(&before.ips, value.ip));
                !(is_replaced || self.renumbers(interface, value.family()) || interface.refuses_ips && !had_both)
            });
            // On another subnet it is another address. What is only stated has no prefix length to hand on.
            let same_link = |old: &&Interface| {
                old.link == interface.link
                    && (old.subnet.is_empty() || old.subnet == interface.subnet)
                    && (interface.is_stated() || !old.is_stated())
            };
            for (address, way) in addresses {
                let ip = address.value.ip;
                let previous = self.had(ip).filter(same_link).flat_map(|old| &old.ips).find(|old| old.value.ip == ip);
                let lacks_prefix = self.new.ips_are_record && address.value.prefix.is_none();
                match previous.filter(|_| !self.changes_space(interface, ip) && !self.changes_target()) {
                    Some(old) if way == Way::Requested || lacks_prefix => self.given(at).ips.push(old.clone()),
                    Some(_) => self.given(at).ips.push(address),
                    None => {
                        self.given(at).ips.push(address.clone());
                        supplied.push(Supplied { at, address, way });
                    }
                }
            }
            for (ip, by) in self.kept_ips(at) {
                let address = Spelled::canonical(Address { ip, prefix: None });
                self.given(at).ips.push(address.clone());
                supplied.push(Supplied { at, address, way: Way::Reserved(by) });
            }
        }
        self.check_distinct()?;
        Ok(supplied)
    }

    /// What the interface is to have before any pick.
    fn addresses_of(&self, interface: &Interface, before: Option<&Interface>) -> Vec<(Spelled<Address>, Way<'a>)> {
        if interface.is_stated() {
            return interface.ips.iter().map(|address| (address.clone(), Way::Kept)).collect();
        }
        let values = |interface: &Interface| {
            self.requested(interface).iter().map(|address| address.value.ip).collect::<Vec<_>>()
        };
        let asks = before.is_none_or(|before| values(before) != values(interface));
        let requested = if asks { self.requested(interface) } else { Vec::new() };
        // Berth's record of an address does not follow its interface to another network.
        let left_behind = |ip| {
            self.new.ips_are_record && before.is_none() && self.before(interface).is_some_and(|old| has(&old.ips, ip))
        };
        let is_clone = self.is_cloned(interface);
        let typed = interface.ips.iter().filter(|address| !left_behind(address.value.ip));
        let wanted_elsewhere = |ip| {
            self.has
                .get(&ip)
                .into_iter()
                .flatten()
                .any(|other| other.slot != interface.slot && other.link == interface.link)
        };
        let restored = before.iter().flat_map(|before| &before.ips);
        let restored = restored.filter(|old| self.restores() && !wanted_elsewhere(old.value.ip));

        // A request that the record has fulfilled came along with the record.
        let copied = |ip| is_clone && (self.new.lineage == Lineage::Clone || has(&interface.ips, ip));
        let way = |ip| if copied(ip) && has(&interface.requested, ip) { Way::Cloned } else { Way::Requested };
        let mut all: Vec<_> = requested.into_iter().map(|address| (address.clone(), way(address.value.ip))).collect();
        for (list, way) in [
            (typed.collect::<Vec<_>>(), if is_clone { Way::Cloned } else { Way::Kept }),
            (restored.collect(), Way::Kept),
        ] {
            let settled: Vec<_> = all.iter().map(|(address, _)| address.value.family()).collect();
            all.extend(
                list.into_iter()
                    .filter(|address| !settled.contains(&address.value.family()))
                    .map(|address| (address.clone(), way)),
            );
        }
        // The old order, where nothing is new, so that an update that changes nothing stores the same bytes.
        let position = |ip| before.and_then(|before| before.ips.iter().position(|old| old.value.ip == ip));
        if all.iter().all(|(address, _)| position(address.value.ip).is_some()) && all.len() != interface.ips.len() {
            all.sort_by_key(|(address, _)| position(address.value.ip));
        }
        all
    }

    fn check_distinct(&self) -> Result<(), Refusal> {
        let pairs = self.new.interfaces.iter().zip(&self.plan.assignment.interfaces);
        let mut seen = std::collections::BTreeMap::new();
        for (interface, ip) in
            pairs.flat_map(|(interface, given)| given.ips.iter().map(move |address| (interface, address.value.ip)))
        {
            let unchanged =
                |interface: &Interface| self.before_on_link(interface).is_some_and(|before| has(&before.ips, ip));
            let Some(value) = self.value_of(interface, ip) else { continue };
            let is_twin = |other: &&Interface| {
                let restated = other.slot == interface.slot && other.stated_in != interface.stated_in;
                let apart =
                    !other.subnet.is_empty() && !interface.subnet.is_empty() && other.subnet != interface.subnet;
                !(restated || apart || unchanged(other) && unchanged(interface))
            };
            if let Some(twin) = seen.insert(value, interface).filter(is_twin) {
                let message = format!("{ip} is also on interface {}; give each its own", quote(&twin.slot));
                return Err(Refusal::new(Cause::Malformed, message).at(&place(interface)));
            }
        }
        Ok(())
    }

    /// The value that a supplied address is, and the pools on its link that cover it.
    fn locate(&self, supplied: &Supplied) -> Option<(Value, Vec<Source<'a>>)> {
        let interface = &self.new.interfaces[supplied.at];
        let value = self.value_of(interface, supplied.address.value.ip)?;
        let mut pools = self.catalog.on_link(&interface.link);
        pools.retain(|pool| pool.gives.covers(&value));
        Some((value, pools))
    }

    /// Whether the addresses that the workload insists on can be had in a zone.
    pub(super) fn supplied_fit(&self, supplied: &[Supplied], zone: &Text) -> bool {
        let located = supplied.iter().filter(|one| one.way != Way::Cloned).filter_map(|one| self.locate(one));
        let in_zone = |pool: &Source<'a>| pool.gives.serves_zone(Some(zone));
        located.map(|(_, pools)| pools).all(|pools| pools.is_empty() || pools.iter().any(in_zone))
    }

    pub(super) fn supply_ips(&mut self, supplied: Vec<Supplied<'a>>) -> Result<(), Refusal> {
        for one in supplied {
            let interface = &self.new.interfaces[one.at];
            match self.supply_ip(&one) {
                Err(refusal) if one.way == Way::Cloned && !refusal.cause.is_transient() => {
                    self.given(one.at).ips.retain(|address| *address != one.address);
                    let (place, ip) = (place(interface), one.address.value.ip);
                    self.warn(format!(
                        "{place}: {ip} was copied from another object and is not available, so it is replaced"
                    ));
                }
                Err(refusal) if let Way::Reserved(by) = one.way => {
                    self.given(one.at).ips.retain(|address| *address != one.address);
                    self.do_without(interface, by, refusal).map_err(|refusal| refusal.at(&place(interface)))?;
                }
                other => other.map_err(|refusal| refusal.at(&place(interface)))?,
            }
        }
        Ok(())
    }

    fn supply_ip(&mut self, supplied: &Supplied) -> Result<(), Refusal> {
        let interface = &self.new.interfaces[supplied.at];
        let ip = supplied.address.value.ip;
        let unserved = || {
            let network = if let Link::Network(network) = &interface.link {
                quote(&network.to_string())
            } else {
                "its network".into()
            };
            Refusal::new(
                Cause::Forbidden,
                format!("{ip} is in no IpPool that serves {network}; choose an address that is"),
            )
        };
        let Some((value, covering)) = self.locate(supplied) else {
            // On a network that no pool serves, an address is the user's own affair. A clone's would be a duplicate.
            return if supplied.way == Way::Kept && !self.is_reservation() { Ok(()) } else { Err(unserved()) };
        };
        let pool = self.source_pool(&value, &covering)?.ok_or_else(unserved)?;
        let is_reserved = matches!(supplied.way, Way::Reserved(_));
        if let Some(conflict) = self.conflict(&value, interface).filter(|_| supplied.way == Way::Cloned || is_reserved)
        {
            return Err(conflict);
        }
        self.supply(&value, interface, Some(pool), Some(pool))?;
        if interface.is_stated() || self.is_reservation() {
            return Ok(());
        }
        if is_reserved {
            self.given(supplied.at).delivery = Some(pool.gives.delivery);
        }
        let full = Spelled::canonical(pool.gives.address(ip));
        if supplied.address.value.prefix.is_none() {
            if self.new.ips_are_record || is_reserved {
                let given = &mut self.given(supplied.at).ips;
                given.iter_mut().filter(|address| address.value.ip == ip).for_each(|address| *address = full.clone());
            } else if pool.gives.delivery == Delivery::Multus && interface.ip_want == IpWant::EachFamily {
                self.warn(format!(
                    "{}: the static CNI plugin needs a prefix length; write {}",
                    place(interface),
                    full.text
                ));
            }
        } else if !self.new.ips_are_record
            && supplied.address.value != full.value
            && pool.gives.subnets.assumed.is_none()
        {
            self.warn(format!("{}: {} has another prefix length; write {}", place(interface), pool.key, full.text));
        }
        self.route(supplied.at, pool);
        Ok(())
    }

    fn route(&mut self, at: usize, pool: Source<'a>) {
        let gateway = pool.gives.subnets.gateway.filter(|_| pool.gives.default_route);
        let routes = &mut self.given(at).default_route;
        routes.extend(gateway.filter(|gateway| !routes.contains(gateway)));
    }

    /// The families for which an interface is still to be picked an address.
    pub(super) fn missing_families(&self, at: usize) -> Vec<Family> {
        let interface = &self.new.interfaces[at];
        let asks = self.newly_names(PoolKind::Ip) || self.new.placement.leaves.is_some();
        // Only an interface that could have had an address of a family, and had none, stays without.
        let was_bare = |family| {
            let lacks = |before: &Interface| before.ips.iter().all(|address| address.value.family() != family);
            self.before_on_link(interface).is_some_and(|before| before.ip_want != IpWant::Never && lacks(before))
        };
        let families: &[Family] = match interface.ip_want {
            _ if !self.picks() => &[],
            // The primary network is set up once, when a pod starts.
            _ if interface.link == Link::Primary && self.old.is_some() => &[],
            IpWant::Never => &[],
            IpWant::OneV4 => &[Family::V4],
            IpWant::EachFamily => &Family::BOTH,
        };
        let given = &self.plan.assignment.interfaces[at].ips;
        let missing = |family: &Family| given.iter().all(|address| address.value.family() != *family);
        let is_due = |family| asks || !was_bare(family) || self.renumbers(interface, family);
        families.iter().copied().filter(|family| missing(family) && is_due(*family)).collect()
    }

    pub(super) fn pick_ips(&mut self, at: usize) -> Result<(), Refusal> {
        let interface = &self.new.interfaces[at];
        let zone = self.plan.assignment.zone.as_ref().map(|zone| zone.name.clone());
        for family in self.missing_families(at) {
            self.check_named(PoolKind::Ip)?;
            let anywhere = self.ip_pools(interface, family);
            let pools =
                if self.is_reservation() { self.in_one_zone(at, &anywhere) } else { in_zone(&anywhere, zone.as_ref()) };
            match self.pick(interface, &pools)?.and_then(|(value, pool)| Some((value.as_ip()?, pool))) {
                Some((ip, pool)) => {
                    self.given(at).ips.push(Spelled::canonical(pool.gives.address(ip)));
                    self.given(at).delivery = Some(pool.gives.delivery);
                    self.route(at, pool);
                }
                None if anywhere.is_empty() => {}
                None => {
                    let zone = zone
                        .as_ref()
                        .map_or("a workload without a zone".into(), |zone| format!("the zone {}", quote(zone)));
                    self.warn(format!(
                        "{}: no {family} address, as none of its IpPools serves {zone}",
                        place(interface)
                    ));
                }
            }
        }
        Ok(())
    }
}

pub(super) fn in_zone<'a>(pools: &[Source<'a>], zone: Option<&Text>) -> Vec<Source<'a>> {
    pools.iter().copied().filter(|pool| pool.gives.serves_zone(zone)).collect()
}
