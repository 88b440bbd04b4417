//! The workload's zone, and the seat that counts it there.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use super::Planner;
use super::ips::{Supplied, in_zone};
use crate::{
    BLOCK_SIZE, Cause, Choice, Domains, Entry, Pool, PoolKind, Refusal, Seats, Terms, Text, Values, Zone, quote,
};

pub(super) type Source<'a> = &'a Pool<Domains>;

/// The seat numbers of a domain.
pub(crate) fn all_seats() -> Values {
    [0..=0xff_ffff].into_iter().collect()
}

/// Where a namespace's groups begin to look for a seat, so that they do not race with those of others.
fn first_seat_of(namespace: &str) -> u128 {
    let digest = Sha256::digest(namespace);
    u128::from(u16::from_be_bytes([digest[0], digest[1]])) * BLOCK_SIZE
}

impl<'a> Planner<'a> {
    pub(super) fn place(&mut self, supplied: &[Supplied]) -> Result<(), Refusal> {
        let placement = &self.new.placement;
        let old = self.old.and_then(|old| old.placement.zone.as_ref());
        let declines = self.new.choices.domain == Choice::None || placement.left_alone.is_some();
        let lifts = declines && !(placement.fixed && self.old.is_some());
        let zone = match (&placement.zone, old) {
            (Some(new), Some(old)) if new.name == old.name => Some(old),
            (Some(new), _) => Some(new),
            (None, old) => old.filter(|old| old.placed && (placement.open || placement.fixed)),
        };
        let zone = zone.filter(|zone| !(zone.placed && lifts));
        // On a new object, an explanation is a copy of another's.
        let why = |zone: &Zone| if self.old.is_some() { zone.why.clone() } else { Text::default() };
        self.plan.assignment.zone = zone.map(|zone| Zone { why: why(zone), ..zone.clone() });
        let pools = self.domain_pools();
        let is_new =
            self.old.is_none() || self.newly_names(PoolKind::Domain) && !placement.fixed || placement.leaves.is_some();
        if let Some(why) = placement.left_alone.as_ref().filter(|_| zone.is_none()) {
            // A pool that is newly named has a warning of its own.
            if self.picks() && !self.newly_names(PoolKind::Domain) {
                self.warn(format!(
                    "it {} no zone, since {}",
                    if old.is_some() { "now has" } else { "gets" },
                    why.message
                ));
            }
            return Ok(());
        }
        let runs_in = placement.runs_in.as_ref().filter(|_| placement.open && is_new && self.picks());
        match zone {
            None if let Some(name) = runs_in => {
                let why = "it was running there when it asked for a zone".into();
                self.plan.assignment.zone = Some(Zone { name: name.clone(), placed: true, why, movable: false });
                self.count_in(name, &pools)
            }
            Some(zone) if old.is_some_and(|old| old.name == zone.name) => Ok(()),
            Some(zone) => self.count_in(&zone.name, &pools),
            None if placement.open && is_new && self.picks() => match self.choose(&pools, supplied) {
                // A retained address is given up sooner than the workload is refused.
                Err(refusal) if refusal.cause == Cause::Full && supplied.iter().any(Supplied::is_retained) => {
                    self.choose(&pools, &Vec::from_iter(supplied.iter().filter(|one| !one.is_retained()).cloned()))
                }
                chosen => chosen,
            },
            None => Ok(()),
        }
    }

    pub(super) fn seats_taken(&self, pool: Source<'a>, domain: &Text) -> u64 {
        self.index.seats(&pool.space(domain), Seats::All)
    }

    /// A zone that the user set is kept and counted, room or not.
    fn count_in(&mut self, zone: &Text, pools: &[Source<'a>]) -> Result<(), Refusal> {
        self.warn_of_zoned_addresses(zone);
        let Some(&pool) = pools.iter().find(|pool| pool.counts(zone)) else { return Ok(()) };
        self.check_ready(pool, |coverage| coverage.has_domain(zone))?;
        let seated = self.existing.iter().any(|(space, _)| **space == pool.space(zone));
        if let Some(capacity) =
            pool.capacity(zone).filter(|capacity| !seated && self.seats_taken(pool, zone) >= u64::from(*capacity))
        {
            self.warn(format!("the zone {} is past its capacity of {capacity} in {}", quote(zone), pool.key));
        }
        self.seat(pool, zone, false)
    }

    fn warn_of_zoned_addresses(&mut self, zone: &Text) {
        let now = self.new.interfaces.iter().zip(&self.plan.assignment.interfaces);
        let now: BTreeSet<_> =
            now.flat_map(|(interface, given)| given.ips.iter().map(|ip| (ip.value.ip, &interface.link))).collect();
        for interface in self.old.into_iter().flat_map(|old| &old.interfaces) {
            for ip in interface.ips.iter().map(|address| address.value.ip) {
                let kept = now.contains(&(ip, &interface.link));
                let mut pools = self.catalog.on_link(&interface.link);
                pools.retain(|pool| pool.gives.covers_ip(ip));
                if kept && !pools.is_empty() && in_zone(&pools, Some(zone)).is_empty() {
                    self.warn(format!("{ip} is kept, though {} does not serve the zone {}", pools[0].key, quote(zone)));
                }
            }
        }
    }

    /// The holder's lowest seat in a zone. Where Berth has `chosen`, one past the capacity will not do: an adoption or
    /// a zone that the user set may have left it, and a stale count would not show that the zone is full.
    pub(super) fn own_seat(&self, pool: Source<'a>, zone: &Text, chosen: bool) -> Option<&'a Entry> {
        let (space, limit) = (pool.space(zone), pool.capacity(zone).filter(|_| chosen));
        let existing = self.existing.iter().filter(|(other, _)| **other == space).map(|(_, entry)| *entry);
        existing
            .filter(|entry| self.is_kept_for_it(entry) || limit.is_none_or(|limit| entry.number < limit.into()))
            .min_by_key(|entry| entry.number)
    }

    pub(super) fn seat(&mut self, pool: Source<'a>, zone: &Text, chosen: bool) -> Result<(), Refusal> {
        let (space, slot) = (pool.space(zone), Text::default());
        if let Some(entry) = self.own_seat(pool, zone, chosen) {
            self.claim(&space.value(entry.number), None, None, Terms::Own);
            return Ok(());
        }
        let value = match pool.capacity(zone) {
            // Replicas that all want the lowest free seat meet in one Block, where only one of them can win the last.
            Some(capacity) => {
                let limited = [0..=u128::from(capacity.saturating_sub(1))].into_iter().collect();
                let closed = self.index.has_closed(&space, &limited);
                self.index.next_free(&space, &all_seats(), 0, &|_| false).filter(|_| !closed)
            }
            // So it is for a group: a replica that has missed another's choice loses the seat, and chooses again.
            None if !self.new.placement.group.is_empty() => {
                let from = [first_seat_of(&self.new.holder.namespace), 0];
                from.into_iter().find_map(|from| self.index.next_free(&space, &all_seats(), from, &|_| false))
            }
            None => self.cursors.pick(self.index, (&space, &slot), &all_seats(), self.request.nonce, &|_| false),
        };
        let why = || {
            format!(
                "{} is rebuilding a deleted or edited Block of the zone {}; retry in a minute",
                pool.key,
                quote(zone)
            )
        };
        self.claim(&value.ok_or_else(|| Refusal::new(Cause::NotReady, why()))?, None, None, Terms::Free);
        Ok(())
    }
}
