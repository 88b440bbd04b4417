//! The workload's zone, and the seat that counts it there.

use super::ips::{Supplied, in_zone};
use super::{Planner, check_picking, check_ready};
use crate::change::Terms;
use crate::pool::{Domain, Domains, Pool, PoolKind};
use crate::range::Values;
use crate::refusal::{Cause, Refusal};
use crate::text::{Text, quote};
use crate::value::Family;
use crate::workload::{Choice, Zone};

type Source<'a> = &'a Pool<Domains>;

/// The seat numbers of a domain.
pub(crate) fn all_seats() -> Values {
    [0..=0xff_ffff].into_iter().collect()
}

impl<'a> Planner<'a> {
    pub(super) fn place(&mut self, supplied: &[Supplied]) -> Result<(), Refusal> {
        let placement = &self.new.placement;
        let old = self.old.and_then(|old| old.placement.zone.as_ref());
        let lifts = self.new.choices.domain == Choice::None && !(placement.fixed && self.old.is_some());
        let zone = match (&placement.zone, old) {
            (Some(new), Some(old)) if new.name == old.name => Some(old),
            (Some(new), _) => Some(new),
            (None, old) => old.filter(|old| old.placed && (placement.open || placement.fixed)),
        };
        let zone = zone.filter(|zone| !(zone.placed && lifts));
        self.plan.assignment.zone = zone.cloned();
        let kind = self.new.holder.key().kind;
        let pools =
            self.catalog.domains_for(&kind, &self.new.labels, &self.request.namespace.labels, &self.new.choices.domain);
        let is_new = self.old.is_none() || self.newly_names(PoolKind::Domain) && !placement.fixed;
        match zone {
            Some(zone) if old.is_some_and(|old| old.name == zone.name) => Ok(()),
            Some(zone) => self.count_in(&zone.name, &pools),
            None if placement.open && is_new && self.picks() => self.choose(&pools, supplied),
            None => Ok(()),
        }
    }

    fn seats_taken(&self, pool: Source<'a>, domain: &Text) -> u64 {
        self.index.seats(&pool.space(domain), &Text::default(), &Text::default())
    }

    /// A zone that the user set is kept and counted, room or not.
    fn count_in(&mut self, zone: &Text, pools: &[Source<'a>]) -> Result<(), Refusal> {
        self.warn_of_zoned_addresses(zone);
        let Some(&pool) = pools.iter().find(|pool| pool.counts(zone)) else { return Ok(()) };
        check_ready(pool)?;
        let seated = self.own.iter().any(|(space, _)| **space == pool.space(zone));
        if let Some(capacity) =
            pool.capacity(zone).filter(|capacity| !seated && self.seats_taken(pool, zone) >= u64::from(*capacity))
        {
            self.warn(format!("the zone {} is past its capacity of {capacity} in {}", quote(zone), pool.key));
        }
        self.seat(pool, zone)
    }

    fn warn_of_zoned_addresses(&mut self, zone: &Text) {
        for interface in self.old.into_iter().flat_map(|old| &old.interfaces) {
            for ip in interface.ips.iter().map(|own| own.value.ip) {
                let mut pools = self.catalog.on_link(&interface.link);
                pools.retain(|pool| pool.gives.covers_ip(ip));
                if !pools.is_empty() && in_zone(&pools, Some(zone)).is_empty() {
                    self.warn(format!("{ip} is kept, though {} does not serve the zone {}", pools[0].key, quote(zone)));
                }
            }
        }
    }

    fn choose(&mut self, pools: &[Source<'a>], supplied: &[Supplied]) -> Result<(), Refusal> {
        for &pool in pools {
            let domains = pool.gives.listed.iter().filter(|domain| self.supplied_fit(supplied, &domain.name));
            let domains: Vec<_> = domains.collect();
            let name = match domains.iter().find(|domain| self.has_seat(pool, domain)) {
                Some(domain) => check_ready(pool).map(|()| &domain.name)?,
                None => match check_picking(pool).map(|()| self.best(pool, domains))? {
                    Some(name) => name,
                    None => continue,
                },
            };
            self.plan.assignment.zone = Some(Zone { name: name.clone(), placed: true });
            return self.seat(pool, name);
        }
        let Some(pool) = pools.first() else { return Ok(()) };
        let state = |domain: &Domain| match (self.seats_taken(pool, &domain.name), domain.capacity) {
            _ if domain.cordoned => format!("{} cordoned", quote(&domain.name)),
            (taken, Some(capacity)) if taken >= capacity.into() => {
                format!("{} {taken}/{capacity}", quote(&domain.name))
            }
            _ => format!("{} lacks the requested address", quote(&domain.name)),
        };
        let states: Vec<_> = pool.gives.listed.iter().take(16).map(state).collect();
        let message = format!("{} is full ({}); raise a capacity, or add a domain", pool.key, states.join(", "));
        Err(Refusal { pool: Some(pool.key.clone()), ..Refusal::new(Cause::Full, message) })
    }

    /// Whether an earlier try, or a StatefulSet pod's predecessor, has a seat there to use again.
    fn has_seat(&self, pool: Source<'a>, domain: &Domain) -> bool {
        let mut own = self.own.iter().filter(|(space, _)| **space == pool.space(&domain.name));
        own.any(|(_, entry)| {
            if entry.is_bound() { self.is_sticky(entry) } else { !domain.cordoned && self.has_addresses(&domain.name) }
        })
    }

    /// The domain with the fewest of the workload's group, then the fewest of all, among those with room.
    fn best(&self, pool: Source<'a>, mut domains: Vec<&'a Domain>) -> Option<&'a Text> {
        let has_room =
            |domain: &Domain| domain.capacity.is_none_or(|limit| self.seats_taken(pool, &domain.name) < limit.into());
        domains.retain(|domain| !domain.cordoned && has_room(domain));
        // Ties fall differently for each admission, so that replicas do not all lean the same way.
        let turn = self.request.nonce.0.checked_rem(domains.len() as u64)?;
        domains.rotate_left(turn as usize);
        let (namespace, group) = (&self.new.holder.namespace, &self.new.placement.group);
        let rank = |Domain { name, .. }: &&Domain| {
            let peers = if group.is_empty() { 0 } else { self.index.seats(&pool.space(name), namespace, group) };
            (!self.has_addresses(name), peers, self.seats_taken(pool, name))
        };
        domains.into_iter().min_by_key(rank).map(|domain| &domain.name)
    }

    /// Whether every interface that is to get an address could get it in this zone.
    fn has_addresses(&self, zone: &Text) -> bool {
        self.new.interfaces.iter().enumerate().all(|(at, interface)| {
            let served = |family: Family| {
                let anywhere = self.ip_pools(interface, family);
                anywhere.is_empty() || self.has_room(&interface.slot, &in_zone(&anywhere, Some(zone)))
            };
            self.missing_families(at).into_iter().all(served)
        })
    }

    fn seat(&mut self, pool: Source<'a>, zone: &Text) -> Result<(), Refusal> {
        let (space, slot) = (pool.space(zone), Text::default());
        if let Some((_, entry)) = self.own.iter().find(|(own, _)| **own == space) {
            self.claim(&space.value(entry.number), &slot, None, Terms::Own);
            return Ok(());
        }
        let value = match pool.capacity(zone) {
            // Replicas that all want the lowest free seat meet in one Block, where only one of them can win the last.
            Some(capacity) => {
                let limited = [0..=u128::from(capacity.saturating_sub(1))].into_iter().collect();
                let closed = self.index.has_closed(&space, &limited);
                self.index.next_free(&space, &all_seats(), 0, &|_| false).filter(|_| !closed)
            }
            None => self.cursors.pick(self.index, (&space, &slot), &all_seats(), self.request.nonce, &|_| false),
        };
        let why =
            || format!("{} is rebuilding a deleted Block of the zone {}; retry in a minute", pool.key, quote(zone));
        self.claim(&value.ok_or_else(|| Refusal::new(Cause::NotReady, why()))?, &slot, None, Terms::Free);
        Ok(())
    }
}
