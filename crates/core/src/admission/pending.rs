//! Bounds what one namespace, and one controller, can have pending.
//!
//! Nothing tells a create that will be stored from one that a quota will refuse, until the reconciler confirms it. So
//! both get a window, which is wide while the pool has plenty, and which only confirmations open again.

use std::collections::{BTreeMap, BTreeSet};

use super::{Claim, Plan};
use crate::limits::{
    MAX_PENDING, MAX_PENDING_BLOCKS, MAX_PENDING_OF_CONTROLLER, MIN_OF_OBJECT, MIN_PENDING, OVERDUE, RECENT,
};
use crate::{
    BlockId, Catalog, Cause, Entry, Index, Moment, Name, PoolKey, Refusal, Seats, Space, Values, Workload, kept_of,
    quote,
};

/// A controller's pending values leave this many times as many free, and a namespace's as many.
const LEFT_BY_CONTROLLER: usize = 7;

/// A plan that has to wait for earlier values to be confirmed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backlog {
    /// Until then they may well be.
    pub until: Moment,
    /// The answer if they are not.
    pub refusal: Refusal,
}

/// Values that can run out: those that a pool picks from, or the seats of a domain that has a capacity.
struct Stock<'a> {
    pool: &'a PoolKey,
    space: &'a Space,
    supply: Supply<'a>,
    /// The pool says itself how much a namespace may have.
    has_quota: bool,
    /// How many the plan takes.
    taken: usize,
}

enum Supply<'a> {
    Values(&'a Values),
    Seats(u32),
}

impl Stock<'_> {
    fn has(&self, space: &Space, entry: &Entry) -> bool {
        space == self.space && !matches!(self.supply, Supply::Values(values) if !values.contains(entry.number))
    }

    /// How many the plan would leave. It counts no further than `enough`.
    fn left(&self, index: &Index, enough: usize) -> usize {
        let free = match self.supply {
            Supply::Values(values) => index.count_free_to(self.space, values, enough + self.taken),
            Supply::Seats(capacity) => u64::from(capacity).saturating_sub(index.seats(self.space, Seats::All)) as usize,
        };
        free.saturating_sub(self.taken)
    }
}

fn stocks<'a>(claims: &[&'a Claim], catalog: &'a Catalog) -> impl Iterator<Item = Stock<'a>> {
    let mut stocks = BTreeMap::new();
    for Claim { space, entry, .. } in claims {
        let value = space.value(entry.number);
        let picking = catalog.covering(&value).filter(|pool| pool.gives.pickable.contains(entry.number));
        let seating = space.domain().into_iter().flat_map(|domain| {
            let pools = catalog.domains.iter().filter(move |pool| pool.space(domain) == *space);
            pools.filter_map(|pool| Some((&pool.key, Supply::Seats(pool.capacity(domain)?), false)))
        });
        let picking = picking
            .map(|pool| (&pool.key, Supply::Values(&pool.gives.pickable), pool.gives.max_per_namespace.is_some()));
        for (pool, supply, has_quota) in picking.chain(seating) {
            stocks.entry((pool, space)).or_insert(Stock { pool, space, supply, has_quota, taken: 0 }).taken += 1;
        }
    }
    stocks.into_values()
}

/// Whether an entry is for another object of this workload's controller, as far as an entry tells.
fn is_sibling(new: &Workload, space: &Space, entry: &Entry) -> bool {
    let alike = match space.domain() {
        Some(_) => entry.group == new.placement.group,
        None => new.holder.name.exact().is_none() && entry.holder.key() == new.holder.key(),
    };
    alike && !new.placement.group.is_empty()
}

/// Whether the controller has more in the ledger than what is `pending`, and so does get objects stored.
fn is_productive(new: &Workload, space: &Space, pending: usize, index: &Index) -> bool {
    let key = new.holder.key();
    match &key.name {
        Name::Prefix(prefix) => index.named(&key.namespace, &key.kind, kept_of(prefix)).next().is_some(),
        Name::Exact(_) => index.seats(space, Seats::Group(key.namespace, new.placement.group.clone())) > pending as u64,
    }
}

/// One object with many interfaces could empty a pool as well as many objects can.
fn check_alone(claims: &[&Claim], catalog: &Catalog, index: &Index) -> Result<(), Refusal> {
    let is_greedy =
        |own: &Stock<'_>| !own.has_quota && own.taken > MIN_OF_OBJECT && own.left(index, own.taken) < own.taken;
    let Some(Stock { pool, taken, .. }) = stocks(claims, catalog).find(is_greedy) else { return Ok(()) };
    let message = format!(
        "its {taken} values are more than half of those that {pool} has free; widen the pool, or allow that many in its \
         spec.maxPerNamespace"
    );
    Err(Refusal::new(Cause::Quota, message))
}

/// Checks a plan of which nothing is stored yet. An object never waits if its namespace has nothing else pending.
pub fn check_pending(
    new: &Workload,
    plan: &Plan,
    catalog: &Catalog,
    index: &Index,
    now: Moment,
) -> Result<(), Backlog> {
    let namespace = &new.holder.namespace;
    let is_new = |claim: &&Claim| !index.claimants(&claim.value()).any(|entry| entry.holder.is(&new.holder));
    let claims: Vec<_> = plan.claims.iter().filter(is_new).collect();
    if claims.len() > MIN_OF_OBJECT {
        check_alone(&claims, catalog, index).map_err(|refusal| Backlog { until: now, refusal })?;
    }
    let (pending, blocks) = if claims.is_empty() { Default::default() } else { index.count_pending(namespace) };
    if pending == 0 {
        return Ok(());
    }
    let ages = |counts: &dyn Fn(&Space, &Entry) -> bool| -> Vec<Moment> {
        let counted = index.pending(namespace).filter(|(space, entry, _)| counts(space, entry));
        counted.map(|(.., since)| since.unwrap_or(now)).collect()
    };
    let backlog = |who: String, what: String, ages: Vec<Moment>| {
        // A client repeats a 429 for ten seconds, which would take a worker from a controller that all tenants share.
        let cause = if new.placement.group.is_empty() { Cause::Busy } else { Cause::Quota };
        let message = format!(
            "{who} has {what} pending, for objects that have not been seen stored; find out what refuses them, or retry \
             once they are confirmed or rolled back"
        );
        Err(Backlog { until: ages.into_iter().max().unwrap_or(now) + OVERDUE, refusal: Refusal::new(cause, message) })
    };
    let tenant = || format!("namespace {}", quote(namespace));
    let more: BTreeSet<_> =
        claims.iter().map(|own| BlockId::of(&own.value())).filter(|id| !blocks.contains(id)).collect();
    if pending + claims.len() > MAX_PENDING || !more.is_empty() && blocks.len() + more.len() > MAX_PENDING_BLOCKS {
        return backlog(tenant(), format!("{pending} values in {} Blocks", blocks.len()), ages(&|_, _| true));
    }
    for stock in stocks(&claims, catalog) {
        let most = pending + stock.taken;
        let left = stock.left(index, LEFT_BY_CONTROLLER * most);
        let of_controller = MAX_PENDING_OF_CONTROLLER.min(left / LEFT_BY_CONTROLLER);
        let exceeds = |count: usize, limit: usize| count > 0 && count + stock.taken > limit.max(MIN_PENDING);
        let what = |ages: &[Moment]| format!("{} values of {}", ages.len(), stock.pool);
        if exceeds(pending, left) {
            let all = ages(&|space, entry| stock.has(space, entry));
            let earned = || {
                index.newly_bound(namespace, stock.space, RECENT, now).filter(|own| stock.has(stock.space, own)).count()
            };
            if exceeds(all.len(), left) && exceeds(all.len(), left + earned()) {
                return backlog(tenant(), what(&all), all);
            }
        }
        if exceeds(pending, of_controller) && !new.placement.group.is_empty() {
            let own = ages(&|space, entry| stock.has(space, entry) && is_sibling(new, space, entry));
            let is_prompt = || own.iter().all(|since| now < *since + OVERDUE);
            if exceeds(own.len(), of_controller) && !(is_prompt() && is_productive(new, stock.space, own.len(), index))
            {
                return backlog(format!("the controller {}", quote(&new.placement.group)), what(&own), own);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::testing::*;
    use crate::*;

    fn desk(range: &str) -> Desk {
        let mut desk = Desk::new([ips("blue", range)]);
        desk.bounds_pending = true;
        desk
    }

    fn of_controller(name: &str) -> Workload {
        let mut new = vm(&format!("{name}-*"));
        new.placement.group = name.into();
        new
    }

    /// How many are admitted, and why the next is not.
    fn fill(desk: &mut Desk, new: impl Fn(usize) -> Workload) -> (usize, Cause) {
        (0..2000).find_map(|nth| Some((nth, desk.create(&new(nth)).err()?))).unwrap()
    }

    #[test]
    fn a_controller_that_stores_nothing_gets_an_eighth_and_its_namespace_half() {
        for (range, controller, namespace) in [("192.0.2.0/27", 4, 15), ("192.0.2.0/24", 31, 127)] {
            let mut desk = desk(range);
            assert_eq!(fill(&mut desk, |_| of_controller("web")), (controller, Cause::Quota), "{range}");
            assert_eq!(fill(&mut desk, |nth| vm(&format!("n{nth}"))), (namespace - controller, Cause::Busy), "{range}");
            let mut other = vm("other");
            other.holder.namespace = "other".into();
            assert!(desk.create(&other).is_ok() && desk.create(&vm("n0")).is_ok(), "a repeat adds nothing");
        }
    }

    #[test]
    fn a_controller_that_stores_its_objects_is_held_back_only_once_a_value_is_overdue() {
        let mut desk = desk("10.0.0.0/16");
        assert_eq!(fill(&mut desk, |_| of_controller("web")), (MAX_PENDING_OF_CONTROLLER, Cause::Quota));
        desk.create(&vm("web-x7k2p")).unwrap();
        assert!((0..50).all(|_| desk.create(&of_controller("web")).is_ok()));
        desk.now = desk.now + OVERDUE;
        assert_eq!(desk.create(&of_controller("web")), Err(Cause::Quota));
    }

    #[test]
    fn each_value_that_has_just_been_confirmed_lets_one_more_be_pending() {
        // Of 30 addresses, so many are confirmed so long before the others are asked for.
        for (confirmed, age, expected) in [
            (15, Duration::ZERO, (15, Cause::Full)),
            (4, Duration::ZERO, (15, Cause::Busy)),
            (15, RECENT, (7, Cause::Busy)),
        ] {
            let mut desk = desk("192.0.2.0/27");
            (0..confirmed).for_each(|nth| drop(desk.create(&vm(&format!("early-{nth}")))));
            for (id, old) in Vec::from_iter(desk.index.lines().map(|line| (line.id.clone(), line.entry.clone()))) {
                desk.write(&id, &Change::Replace { new: Some(Entry { state: State::Bound, ..old.clone() }), old });
            }
            desk.now = desk.now + age;
            assert_eq!(fill(&mut desk, |nth| vm(&format!("n{nth}"))), expected, "{confirmed}, {age:?} ago");
        }
    }

    #[test]
    fn one_object_takes_half_of_a_pool_at_most_unless_it_is_small_or_the_pool_has_a_quota() {
        for (range, quota, count, expected) in [
            ("192.0.2.1-192.0.2.16", None, 16, Ok(())),
            ("192.0.2.0/27", None, 17, Err(Cause::Quota)),
            ("192.0.2.0/26", None, 31, Ok(())),
            ("192.0.2.0/26", None, 32, Err(Cause::Quota)),
            ("192.0.2.0/27", Some(30), 30, Ok(())),
        ] {
            let mut desk = desk(range);
            desk.catalog.ips[0].gives.max_per_namespace = quota;
            let interfaces = Vec::from_iter((0..count).map(|nth| format!("n{nth} blue"))).join(", ");
            assert_eq!(desk.create(&wired("wide", &interfaces)).map(drop), expected, "{count} of {range}");
        }
    }

    #[test]
    fn macs_that_no_pool_has_fill_only_so_many_blocks() {
        let scattered = |nth: usize| {
            let mut new = vm(&format!("n{nth}"));
            let mac = format!("06:00:{:02x}:{:02x}:00:01", nth >> 8, nth & 0xff);
            (new.interfaces[0].mac, new.interfaces[0].ip_want) = (MacField::Set(mac.parse().unwrap()), IpWant::Never);
            new
        };
        assert_eq!(fill(&mut desk("10.0.0.0/16"), scattered), (MAX_PENDING_BLOCKS, Cause::Busy));
    }
}
