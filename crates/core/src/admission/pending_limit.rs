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
    BlockId, Catalog, Cause, Entry, Index, Name, PoolKey, Refusal, Seats, Space, Uptime, Values, Workload, kept_of,
    quote,
};

/// For each value that a controller has pending, this many must stay free. For a namespace it is one.
const LEFT_BY_CONTROLLER: usize = 7;

/// A plan that has to wait for earlier values to be confirmed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backlog {
    /// Until then they may well be.
    pub until: Uptime,
    /// The answer if they are not.
    pub refusal: Refusal,
}

/// Values that can run out: those that a pool picks from, or the seats of a domain that has a capacity.
struct Supply<'a> {
    pool: &'a PoolKey,
    space: &'a Space,
    capacity: Capacity<'a>,
    /// The pool says itself how much a namespace may have.
    has_quota: bool,
    /// How many the plan takes.
    taken: usize,
}

enum Capacity<'a> {
    Values(&'a Values),
    Seats(u32),
}

impl Supply<'_> {
    fn has(&self, space: &Space, entry: &Entry) -> bool {
        space == self.space && !matches!(self.capacity, Capacity::Values(values) if !values.contains(entry.number))
    }

    /// How many the plan would leave. It counts no further than `enough`.
    fn left(&self, index: &Index, enough: usize) -> usize {
        let free = match self.capacity {
            Capacity::Values(values) => index.count_free_to(self.space, values, enough + self.taken),
            Capacity::Seats(capacity) => {
                u64::from(capacity).saturating_sub(index.seats(self.space, Seats::All)) as usize
            }
        };
        free.saturating_sub(self.taken)
    }
}

fn supplies<'a>(claims: &[&'a Claim], catalog: &'a Catalog) -> impl Iterator<Item = Supply<'a>> {
    let mut supplies = BTreeMap::new();
    for Claim { space, entry, .. } in claims {
        let value = space.value(entry.number);
        let picking = catalog.covering(&value).filter(|pool| pool.gives.pickable.contains(entry.number));
        let seating = space.domain().into_iter().flat_map(|domain| {
            let pools = catalog.domains.iter().filter(move |pool| pool.space(domain) == *space);
            pools.filter_map(|pool| Some((&pool.key, Capacity::Seats(pool.capacity(domain)?), false)))
        });
        let picking = picking
            .map(|pool| (&pool.key, Capacity::Values(&pool.gives.pickable), pool.gives.max_per_namespace.is_some()));
        for (pool, capacity, has_quota) in picking.chain(seating) {
            supplies.entry((pool, space)).or_insert(Supply { pool, space, capacity, has_quota, taken: 0 }).taken += 1;
        }
    }
    supplies.into_values()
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

/// Whether a reservation only takes over a value that a workload has. The workload's entry may itself be pending, and is
/// not released before that, so a wait might never end. One such reservation of each value can be pending.
fn takes_over(new: &Workload, claim: &Claim, index: &Index) -> bool {
    let (value, is_reserved) = (claim.value(), |entry: &Entry| entry.holder.kind.is_reservation());
    new.holder.kind.is_reservation()
        && index.entries_for(&value).any(|entry| !is_reserved(entry))
        && !index.entries_for(&value).any(|entry| is_reserved(entry) && !entry.is_bound())
}

/// One object with many interfaces could empty a pool as well as many objects can.
fn check_alone(claims: &[&Claim], catalog: &Catalog, index: &Index) -> Result<(), Refusal> {
    let is_greedy = |supply: &Supply<'_>| {
        !supply.has_quota && supply.taken > MIN_OF_OBJECT && supply.left(index, supply.taken) < supply.taken
    };
    let Some(Supply { pool, taken, .. }) = supplies(claims, catalog).find(is_greedy) else { return Ok(()) };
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
    now: Uptime,
) -> Result<(), Backlog> {
    let namespace = &new.holder.namespace;
    let is_new = |claim: &&Claim| !index.entries_for(&claim.value()).any(|entry| entry.holder.is(&new.holder));
    let claims: Vec<_> = plan.claims.iter().filter(is_new).filter(|claim| !takes_over(new, claim, index)).collect();
    if claims.len() > MIN_OF_OBJECT {
        check_alone(&claims, catalog, index).map_err(|refusal| Backlog { until: now, refusal })?;
    }
    let (pending, blocks) = if claims.is_empty() { Default::default() } else { index.count_pending(namespace) };
    if pending == 0 {
        return Ok(());
    }
    let ages = |counts: &dyn Fn(&Space, &Entry) -> bool| -> Vec<Uptime> {
        let counted = index.pending(namespace).filter(|(space, entry, _)| counts(space, entry));
        counted.map(|(.., since)| since.unwrap_or(now)).collect()
    };
    let backlog = |who: String, what: String, ages: Vec<Uptime>| {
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
        claims.iter().map(|claim| BlockId::of(&claim.value())).filter(|id| !blocks.contains(id)).collect();
    if pending + claims.len() > MAX_PENDING || !more.is_empty() && blocks.len() + more.len() > MAX_PENDING_BLOCKS {
        return backlog(tenant(), format!("{pending} values in {} Blocks", blocks.len()), ages(&|_, _| true));
    }
    for supply in supplies(&claims, catalog) {
        let most = pending + supply.taken;
        let left = supply.left(index, LEFT_BY_CONTROLLER * most);
        let of_controller = MAX_PENDING_OF_CONTROLLER.min(left / LEFT_BY_CONTROLLER);
        let exceeds = |count: usize, limit: usize| count > 0 && count + supply.taken > limit.max(MIN_PENDING);
        let what = |ages: &[Uptime]| format!("{} values of {}", ages.len(), supply.pool);
        if exceeds(pending, left) {
            let all = ages(&|space, entry| supply.has(space, entry));
            let earned = || {
                index
                    .newly_bound(namespace, supply.space, RECENT, now)
                    .filter(|entry| supply.has(supply.space, entry))
                    .count()
            };
            if exceeds(all.len(), left) && exceeds(all.len(), left + earned()) {
                return backlog(tenant(), what(&all), all);
            }
        }
        if exceeds(pending, of_controller) && !new.placement.group.is_empty() {
            let siblings = ages(&|space, entry| supply.has(space, entry) && is_sibling(new, space, entry));
            let is_prompt = || siblings.iter().all(|since| now < *since + OVERDUE);
            if exceeds(siblings.len(), of_controller)
                && !(is_prompt() && is_productive(new, supply.space, siblings.len(), index))
            {
                return backlog(format!("the controller {}", quote(&new.placement.group)), what(&siblings), siblings);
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

    fn fixture(range: &str) -> Fixture {
        let mut fixture = Fixture::new([ips("blue", range)]);
        fixture.bounds_pending = true;
        fixture
    }

    fn of_controller(name: &str) -> Workload {
        let mut new = vm(&format!("{name}-*"));
        new.placement.group = name.into();
        new
    }

    /// How many are admitted, and why the next is not.
    fn fill(fixture: &mut Fixture, new: impl Fn(usize) -> Workload) -> (usize, Cause) {
        (0..2000).find_map(|nth| Some((nth, fixture.create(&new(nth)).err()?))).unwrap()
    }

    #[test]
    fn a_controller_that_stores_nothing_gets_an_eighth_and_its_namespace_half() {
        for (range, controller, namespace) in [("192.0.2.0/27", 4, 15), ("192.0.2.0/24", 31, 127)] {
            let mut fixture = fixture(range);
            assert_eq!(fill(&mut fixture, |_| of_controller("web")), (controller, Cause::Quota), "{range}");
            assert_eq!(
                fill(&mut fixture, |nth| vm(&format!("n{nth}"))),
                (namespace - controller, Cause::Busy),
                "{range}"
            );
            let mut other = vm("other");
            other.holder.namespace = "other".into();
            assert!(fixture.create(&other).is_ok() && fixture.create(&vm("n0")).is_ok(), "a repeat adds nothing");
        }
    }

    #[test]
    fn a_controller_that_stores_its_objects_is_held_back_only_once_a_value_is_overdue() {
        let mut fixture = fixture("10.0.0.0/16");
        assert_eq!(fill(&mut fixture, |_| of_controller("web")), (MAX_PENDING_OF_CONTROLLER, Cause::Quota));
        fixture.create(&vm("web-x7k2p")).unwrap();
        assert!((0..50).all(|_| fixture.create(&of_controller("web")).is_ok()));
        fixture.now = fixture.now + OVERDUE;
        assert_eq!(fixture.create(&of_controller("web")), Err(Cause::Quota));
    }

    #[test]
    fn each_value_that_has_just_been_confirmed_lets_one_more_be_pending() {
        // Of 30 addresses, so many are confirmed so long before the others are asked for.
        for (confirmed, age, expected) in [
            (15, Duration::ZERO, (15, Cause::Full)),
            (4, Duration::ZERO, (15, Cause::Busy)),
            (15, RECENT, (7, Cause::Busy)),
        ] {
            let mut fixture = fixture("192.0.2.0/27");
            (0..confirmed).for_each(|nth| drop(fixture.create(&vm(&format!("early-{nth}")))));
            for (id, old) in Vec::from_iter(fixture.index.lines().map(|line| (line.id.clone(), line.entry.clone()))) {
                fixture.write(&id, &Change::Replace { new: Some(Entry { state: State::Bound, ..old.clone() }), old });
            }
            fixture.now = fixture.now + age;
            assert_eq!(fill(&mut fixture, |nth| vm(&format!("n{nth}"))), expected, "{confirmed}, {age:?} ago");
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
            let mut fixture = fixture(range);
            fixture.catalog.ips[0].gives.max_per_namespace = quota;
            let interfaces = Vec::from_iter((0..count).map(|nth| format!("n{nth} blue"))).join(", ");
            assert_eq!(fixture.create(&wired("wide", &interfaces)).map(drop), expected, "{count} of {range}");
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
        assert_eq!(fill(&mut fixture("10.0.0.0/16"), scattered), (MAX_PENDING_BLOCKS, Cause::Busy));
    }
}
