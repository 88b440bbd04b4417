//! Picks one address from the pools that match.

use super::ready::{check_unpaused, not_ready};
use super::{Planner, macs};
use crate::{Addresses, Cause, Entry, Interface, Pool, Refusal, Space, Terms, Usage, Value, Values};

pub(super) type Source<'a> = &'a Pool<Addresses>;

impl<'a> Planner<'a> {
    /// Takes the value that the holder has for this slot already, else a new one from the first pool with room.
    pub(super) fn pick(
        &mut self,
        interface: &Interface,
        pools: &[Source<'a>],
    ) -> Result<Option<(Value, Source<'a>)>, Refusal> {
        if let Some((value, pool)) = self.earlier(interface, pools) {
            self.check_ready(pool, |coverage| {
                coverage.has_link(&interface.link) && coverage.values.contains(value.number)
            })?;
            self.claim(&value, Some(interface), Some(&pool.key), Terms::Own);
            return Ok(Some((value, pool)));
        }
        // A resting value waits for any other of the same priority. It does not send a workload to a lesser pool.
        let mut ended = 0;
        for peers in pools.chunk_by(|one, other| one.priority == other.priority) {
            let before = &pools[..ended];
            ended += peers.len();
            if peers.len() > 1
                && !self.has_room(interface, before)
                && let Ok(Some(picked)) = self.pick_from(interface, &pools[..ended], false)
            {
                return Ok(Some(picked));
            }
        }
        self.pick_from(interface, pools, true)
    }

    fn pick_from(
        &mut self,
        interface: &Interface,
        pools: &[Source<'a>],
        takes_resting: bool,
    ) -> Result<Option<(Value, Source<'a>)>, Refusal> {
        let mut first_refusal = None;
        for &pool in pools {
            check_unpaused(pool)?;
            let Addresses { space, pickable, .. } = &pool.gives;
            // An edited pool gives what it did before the edit, and so do those after it.
            let covered = self.coverage(pool)?.map(|coverage| pickable.and(&coverage.values));
            if let Err(refusal) =
                self.check_ready(pool, |coverage| coverage.has_link(&interface.link) && !coverage.paused)
            {
                first_refusal = Some(refusal);
                continue;
            }
            if let Err(refusal) = self.check_quota(pool, false) {
                first_refusal.get_or_insert(refusal);
                continue;
            }
            if let Some(value) = self.pick_rested(pool, covered.as_ref().unwrap_or(pickable), takes_resting) {
                self.claim(&value, Some(interface), Some(&pool.key), Terms::Free);
                return Ok(Some((value, pool)));
            }
            if self.index.has_closed(space, pickable) {
                let why = "has free values only in a Block that was deleted or edited and is being rebuilt; retry in a minute";
                return Err(Refusal::new(Cause::NotReady, format!("{} {why}", pool.key)));
            }
            if covered.is_some_and(|covered| covered != *pickable) {
                first_refusal = Some(not_ready(pool));
            }
            if takes_resting {
                first_refusal.get_or_insert_with(|| self.full(pool));
            }
        }
        first_refusal.map_or(Ok(None), Err)
    }

    /// A free value that is not resting. Failing that, one of the half that has rested longest: if all replicas wanted
    /// the very oldest, they would lose every race.
    fn pick_rested(&mut self, pool: Source<'a>, within: &Values, takes_resting: bool) -> Option<Value> {
        let mut cursors = std::mem::take(self.cursors);
        let (index, place, nonce) = (self.index, (&pool.gives.space, &pool.key.name), self.request.nonce);
        let mut value = cursors.pick(index, place, within, nonce, &|v| pool.gives.is_resting(v, index) || self.uses(v));
        if value.is_none() && takes_resting {
            let mut resting = pool.gives.resting(index);
            resting.retain(|number| within.contains(*number) && !self.uses(&place.0.value(*number)));
            let older = Values::singles(resting[..resting.len().div_ceil(2)].iter().copied());
            // The older half may all be in a closed Block.
            value =
                [&older, within].into_iter().find_map(|set| cursors.pick(index, place, set, nonce, &|v| self.uses(v)));
        }
        *self.cursors = cursors;
        value
    }

    /// Whether [`Self::pick`] would find a value.
    pub(super) fn has_room(&self, interface: &Interface, pools: &[Source<'a>]) -> bool {
        let free =
            |pool: &Source<'a>| self.index.next_free(&pool.gives.space, &pool.gives.pickable, 0, &|v| self.uses(v));
        self.earlier(interface, pools).is_some() || pools.iter().any(|pool| free(pool).is_some())
    }

    /// Whether a keeper has kept the entry for this workload, as a StatefulSet does from one pod to the next.
    pub(super) fn is_kept_for_it(&self, entry: &Entry) -> bool {
        entry.holder.kind.is_keeper() && entry.holder.kind == self.new.holder.kind
    }

    /// A pending value from an earlier try, or one that was kept for the workload.
    fn earlier(&self, interface: &Interface, pools: &[Source<'a>]) -> Option<(Value, Source<'a>)> {
        let usable = |&(space, entry): &(&Space, &Entry)| {
            let value = space.value(entry.number);
            let pool = if entry.is_bound() {
                // The pool may have shrunk since, which changes no live value. If it has moved, the address could not
                // reach the gateway.
                let origin = |Pool { key, gives, .. }: &&Source<'a>| {
                    let is_near = |ip| gives.subnets.gateway.is_none() || gives.subnets.prefix_reaching(ip).is_some();
                    gives.space == *space && key.name == entry.pool && value.as_ip().is_none_or(is_near)
                };
                let pool = pools.iter().find(|pool| pool.gives.covers(&value)).or_else(|| pools.iter().find(origin));
                pool.filter(|_| self.is_kept_for_it(entry))
            } else {
                let pool =
                    pools.iter().find(|pool| pool.gives.space == *space && pool.gives.pickable.contains(entry.number));
                pool.filter(|_| self.rival(&value, interface).is_none())
            };
            pool.filter(|_| !self.uses(&value)).map(|pool| (value, *pool))
        };
        let slot = &self.slot_of(interface);
        let of_slot =
            |bound| self.existing.iter().filter(move |(_, entry)| entry.slot == *slot && entry.is_bound() == bound);
        of_slot(true).chain(of_slot(false)).find_map(usable)
    }

    /// Whether the workload has the value on any interface, before or after this request, or is to get it there.
    fn uses(&self, value: &Value) -> bool {
        let had = match (value.as_mac(), value.as_ip()) {
            (Some(mac), _) => self.old.iter().flat_map(|old| &old.interfaces).any(|old| macs::has(old, mac)),
            (_, Some(ip)) => self.had(ip).any(|old| self.catalog.may_be(&old.link, ip, value)),
            _ => false,
        };
        had || self.claimed.contains(value) || self.kept.iter().any(|kept| kept.has(value))
    }

    /// Where the values of a pool without room are. The numbers add up to its ranges, less gateways and the like.
    pub(super) fn fullness(&self, pool: Source<'a>) -> String {
        let (Addresses { space, pickable, givable, excluded, withheld, .. }, index) = (&pool.gives, self.index);
        if let Some(why) = pool.gives.emptiness() {
            return format!("can give nothing, since {why}");
        }
        let Usage { bound, pending, free, .. } = Usage::inside(pool, index);
        let is_unheld =
            |number: &&u128| givable.contains(**number) && index.holding(&space.value(**number)).next().is_none();
        let (needed, withheld) = (index.count_free(space, pickable), withheld.iter().filter(is_unheld).count() as u128);
        let unreadable: u128 = index.unusable(space, pickable).map(|(_, count)| count).sum();
        let (free, stored) = (free.unwrap_or(0), u128::from(bound + pending));
        // Entries that are still being written count as pending.
        let pending = u128::from(pending) + free.saturating_sub(needed);
        let others = [
            (needed, "needed by this object's other interfaces"),
            (givable.size().saturating_sub(stored + free + unreadable + withheld), "only on request"),
            (withheld, "withheld"),
            (unreadable, "unreadable"),
            (excluded.size(), "excluded"),
        ];
        let others = others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
        let advice = if pending == 0 { "" } else { ", or retry once pending values are rolled back" };
        let remedy = Usage::damage(pool, index)
            .map_or("widen spec.ranges".to_owned(), |damage| format!("{damage}; run berth audit"));
        format!("is full ({bound} bound, {pending} pending{}); {remedy}{advice}", String::from_iter(others))
    }

    fn full(&self, pool: Source<'a>) -> Refusal {
        let message = format!("{} {}", pool.key, self.fullness(pool));
        Refusal { pool: Some(pool.key.clone()), ..Refusal::new(Cause::Full, message) }
    }
}
