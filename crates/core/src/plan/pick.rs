//! Picks one address from the pools that match.

use super::{Planner, check_picking, check_ready};
use crate::change::Terms;
use crate::entry::Entry;
use crate::holder::Kind;
use crate::pool::{Addresses, Pool};
use crate::refusal::{Cause, Refusal};
use crate::text::quote;
use crate::usage::Usage;
use crate::value::{Space, Value};
use crate::workload::Interface;

pub(super) type Source<'a> = &'a Pool<Addresses>;

impl<'a> Planner<'a> {
    /// Takes the value that the holder has for this slot already, else a new one from the first pool with room.
    pub(super) fn pick(
        &mut self,
        interface: &Interface,
        pools: &[Source<'a>],
    ) -> Result<Option<(Value, Source<'a>)>, Refusal> {
        if let Some((value, pool)) = self.earlier(interface, pools) {
            check_ready(pool)?;
            self.claim(&value, Some(interface), Some(&pool.key), Terms::Own);
            return Ok(Some((value, pool)));
        }
        let mut first_refusal = None;
        for &pool in pools {
            check_picking(pool)?;
            let Addresses { space, pickable, .. } = &pool.gives;
            if let Err(refusal) = self.check_quota(pool) {
                first_refusal.get_or_insert(refusal);
                continue;
            }
            let mut cursors = std::mem::take(self.cursors);
            let value =
                cursors.pick(self.index, (space, &pool.key.name), pickable, self.request.nonce, &|v| self.uses(v));
            *self.cursors = cursors;
            if let Some(value) = value {
                self.claim(&value, Some(interface), Some(&pool.key), Terms::Free);
                return Ok(Some((value, pool)));
            }
            if self.index.has_closed(space, pickable) {
                let why = "has free values only in a Block that was deleted or edited and is being rebuilt; retry in a minute";
                return Err(Refusal::new(Cause::NotReady, format!("{} {why}", pool.key)));
            }
            first_refusal.get_or_insert_with(|| self.full(pool));
        }
        first_refusal.map_or(Ok(None), Err)
    }

    /// Whether [`Self::pick`] would find a value.
    pub(super) fn has_room(&self, interface: &Interface, pools: &[Source<'a>]) -> bool {
        let free =
            |pool: &Source<'a>| self.index.next_free(&pool.gives.space, &pool.gives.pickable, 0, &|v| self.uses(v));
        self.earlier(interface, pools).is_some() || pools.iter().any(|pool| free(pool).is_some())
    }

    /// Whether an entry is an ordinal's, which passes from one pod to the next.
    pub(super) fn is_sticky(&self, entry: &Entry) -> bool {
        entry.holder.kind == Kind::STATEFUL_SET && self.new.holder.kind == Kind::STATEFUL_SET
    }

    /// A pending value from an earlier try, or the value of a StatefulSet pod's predecessor.
    fn earlier(&self, interface: &Interface, pools: &[Source<'a>]) -> Option<(Value, Source<'a>)> {
        let usable = |&(space, entry): &(&Space, &Entry)| {
            let value = space.value(entry.number);
            let pool = if entry.is_bound() {
                // The pool may have shrunk since, which changes no live value.
                let origin = |pool: &&Source<'a>| pool.gives.space == *space && pool.key.name == entry.pool;
                let pool = pools.iter().find(|pool| pool.gives.covers(&value)).or_else(|| pools.iter().find(origin));
                pool.filter(|_| self.is_sticky(entry))
            } else {
                let pool =
                    pools.iter().find(|pool| pool.gives.space == *space && pool.gives.pickable.contains(entry.number));
                pool.filter(|_| self.rival(&value, interface).is_none())
            };
            pool.filter(|_| !self.uses(&value)).map(|pool| (value, *pool))
        };
        let of_slot =
            |bound| self.own.iter().filter(move |(_, entry)| entry.slot == interface.slot && entry.is_bound() == bound);
        of_slot(true).chain(of_slot(false)).find_map(usable)
    }

    /// Whether the workload has the value on any interface, before or after this request.
    fn uses(&self, value: &Value) -> bool {
        let has = |interface: &Interface| {
            interface.mac.get().is_some_and(|own| Some(own.value) == value.as_mac())
                || interface.ips.iter().any(|own| self.catalog.may_be(&interface.link, own.value.ip, value))
        };
        self.old.is_some_and(|old| old.interfaces.iter().any(has)) || self.has_claimed(value)
    }

    pub(super) fn check_quota(&self, pool: Source<'a>) -> Result<(), Refusal> {
        let Addresses { space, ranges, max_per_namespace: Some(limit), .. } = &pool.gives else { return Ok(()) };
        let namespace = &self.new.holder.namespace;
        let planned = self.plan.claims.iter().filter(|claim| claim.space == *space).map(|claim| &claim.entry);
        let entries = self.index.claims_in(namespace, space).chain(planned);
        let held: std::collections::BTreeSet<_> =
            entries.map(|entry| entry.number).filter(|n| ranges.contains(*n)).collect();
        if held.len() < *limit as usize {
            return Ok(());
        }
        let (namespace, pool) = (quote(namespace), &pool.key);
        let message =
            format!("namespace {namespace} has all {limit} values that {pool} allows it; raise spec.maxPerNamespace");
        Err(Refusal::new(Cause::Quota, message))
    }

    fn full(&self, pool: Source<'a>) -> Refusal {
        let Usage { bound, pending, .. } = Usage::of_addresses(pool, self.index);
        let own = self.plan.claims.iter().filter(|claim| pool.gives.covers(&claim.value())).count();
        let own = if own == 0 { String::new() } else { format!(", {own} needed by this object's other interfaces") };
        let advice = if pending == 0 { "" } else { ", or retry once pending values are rolled back" };
        let remedy = Usage::damage(pool, self.index)
            .map_or("widen spec.ranges".to_owned(), |damage| format!("{damage}; run berth audit"));
        let message = format!("{} is full ({bound} bound, {pending} pending{own}); {remedy}{advice}", pool.key);
        Refusal { pool: Some(pool.key.clone()), ..Refusal::new(Cause::Full, message) }
    }
}
