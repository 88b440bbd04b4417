//! Whether a workload has failed in its domain, and what that does to the domain.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{
    Catalog, Cooling, Domains, Failure, FailurePolicy, Fate, Health, Holder, Index, Pool, Progress, Provisioning,
    Recovery, Text,
};

const TIMEOUT: Failure = Failure::new("timeout", "not provisioned within provisionTimeout");
const NO_NODE: Failure = Failure::new("no_node", "it had no Node within provisionTimeout");
/// Starts the reason of a failure that came after provisioning. It is stored, and so tells what ends the cool-down.
const JOINING: &str = "provisioned, but ";
/// A removal that takes longer is stuck, and must not keep a repaired domain from getting workloads.
const REMOVAL: u64 = 1800;
const UNSCHEDULABLE: Failure = Failure::new("unschedulable", "unschedulable for provisionTimeout");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failed {
    pub workload: Arc<Provisioning>,
    /// When it was put into the domain.
    pub began: u64,
    pub failure: Failure,
}

/// What other objects say of a workload.
pub trait Surroundings {
    /// A workload whose cluster is paused or gone is not being provisioned.
    fn is_paused(&self, workload: &Provisioning) -> bool;

    fn provider_failure(&self, workload: &Provisioning, policy: &FailurePolicy) -> Option<Failure>;
}

/// A pool's next health, and the news in it.
#[derive(Debug)]
pub struct HealthUpdate<'a> {
    pub health: Health,
    pub recovered: Vec<Cooling>,
    pub cooled: Vec<(&'a Failed, Cooling)>,
}

/// Times each workload from one pass to the next.
#[derive(Debug, Default)]
pub struct FailureTracker {
    /// One for each workload that has yet to succeed.
    clocks: BTreeMap<Text, Clock>,
    /// For a pool, a cluster and a domain: when a workload last got to a stage. If that was seen to happen, it is later
    /// than any failure.
    successes: BTreeMap<(Text, Text, Text, Stage), u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    New,
    Provisioned,
    Up,
}

#[derive(Debug)]
struct Clock {
    holder: Holder,
    stage: Stage,
    /// Since when it has been waiting, if it is.
    since: Option<u64>,
    /// Where it had its seat. That is released sooner than a deleted workload's failure may show.
    pool: Option<Text>,
}

fn seated_in<'a>(catalog: &'a Catalog, index: &Index, workload: &Provisioning) -> Option<&'a Pool<Domains>> {
    let key = workload.holder.key();
    catalog.domains.iter().find(|pool| index.lines_of(&key).any(|line| line.id.space == pool.space(&workload.domain)))
}

impl FailureTracker {
    /// Takes in all workloads. Returns those that have failed, by pool and oldest first.
    pub fn assess(
        &mut self,
        workloads: impl IntoIterator<Item = Arc<Provisioning>>,
        around: &impl Surroundings,
        (catalog, index): (&Catalog, &Index),
        now: u64,
    ) -> BTreeMap<Text, Vec<Failed>> {
        let coolings = catalog.domains.iter().flat_map(|pool| &pool.gives.health.cooling);
        let troubled: BTreeSet<_> = coolings.map(|cooling| (&cooling.cluster, &cooling.domain)).collect();
        let (before, mut failed) = (std::mem::take(&mut self.clocks), BTreeMap::<_, Vec<_>>::new());
        let stages: BTreeMap<_, _> = before.values().map(|clock| (&clock.holder, clock.stage)).collect();
        for workload in workloads {
            let (stage, reached) = match workload.progress {
                Progress::Done(at) => (Stage::Up, Some(at)),
                Progress::Waiting(since) if workload.is_joining => {
                    (Stage::Provisioned, Some(since.unwrap_or(workload.created)))
                }
                _ if workload.is_joining => (Stage::Provisioned, None),
                _ => (Stage::New, None),
            };
            if let Some(at) = reached.filter(|_| troubled.contains(&(&workload.cluster, &workload.domain)))
                && let Some(pool) = seated_in(catalog, index, &workload)
            {
                let place = (pool.key.name.clone(), workload.cluster.clone(), workload.domain.clone(), stage);
                let latest = self.successes.entry(place).or_default();
                let was_seen = stages.get(&workload.holder).is_some_and(|before| *before < stage);
                *latest = if was_seen { u64::MAX } else { at.max(*latest) };
            }
            let (clock, time) = (before.get(&workload.id), workload.assessed_at(now));
            let since = match workload.progress {
                Progress::Done(_) => continue,
                Progress::Idle => None,
                _ if around.is_paused(&workload) => None,
                // The object's own word counts only at first sight, since it does not know of every pause.
                Progress::Waiting(stated) => Some(clock.map_or(stated, |clock| clock.since).unwrap_or(now)),
                Progress::Failed(_) => Some(clock.and_then(|clock| clock.since).unwrap_or(now)),
            };
            let former = || {
                let name = clock?.pool.as_ref().filter(|_| matches!(workload.fate, Fate::Deleted(..)))?;
                catalog.domains.iter().find(|pool| pool.key.name == *name)
            };
            let pool = since.and_then(|_| seated_in(catalog, index, &workload).or_else(former));
            let (holder, name) = (workload.holder.clone(), pool.map(|pool| pool.key.name.clone()));
            self.clocks.insert(workload.id.clone(), Clock { holder, stage, since, pool: name });
            let Some((since, pool)) = since.zip(pool) else { continue };
            let (late, began) = match workload.recovery {
                Recovery::Move => (UNSCHEDULABLE, since),
                Recovery::Recreate(_) => (if workload.is_joining { NO_NODE } else { TIMEOUT }, workload.created),
            };
            let policy = &pool.gives.policy;
            let mut failure = match (&workload.progress, around.provider_failure(&workload, policy)) {
                (_, Some(failure)) if failure.provider_moves => Some(failure),
                (Progress::Failed(failure), _) => Some(failure.clone()),
                (_, failure) => failure.or((time > since + policy.provision_timeout.as_secs()).then_some(late)),
            };
            if let Some(Failure { message, .. }) = failure.as_mut().filter(|_| workload.is_joining) {
                *message = format!("{JOINING}{message}").into();
            }
            failed.entry(pool.key.name.clone()).or_default().extend(failure.map(|failure| Failed {
                workload,
                began,
                failure,
            }));
        }
        failed.values_mut().for_each(|list| list.sort_by_key(|failed| failed.began));
        failed
    }

    /// Gives a workload its whole time again.
    pub fn start_over(&mut self, workload: &Provisioning) {
        self.clocks.get_mut(&workload.id).into_iter().for_each(|clock| clock.since = None);
    }

    /// The pool's health, without the counted workloads that have since succeeded or gone.
    fn unresolved(&self, pool: &Pool<Domains>) -> Health {
        let mut health = pool.gives.health.clone();
        health.counted.retain(|id| self.clocks.contains_key(id));
        health
    }

    /// The failures that the pool has yet to count, as far as each namespace's share of its memory goes.
    pub fn uncounted<'a>(&self, pool: &Pool<Domains>, failed: &'a [Failed]) -> Vec<&'a Failed> {
        let (mut health, mut counts) = (self.unresolved(pool), BTreeMap::<_, usize>::new());
        for clock in health.counted.iter().filter_map(|id| self.clocks.get(id)) {
            *counts.entry(clock.holder.namespace.clone()).or_default() += 1;
        }
        let fits = |Failed { workload, .. }: &&Failed| {
            let count = counts.entry(workload.holder.namespace.clone()).or_default();
            let is_new = health.may_count(*count) && health.counted.insert(workload.id.clone());
            *count += usize::from(is_new);
            is_new
        };
        failed.iter().filter(fits).collect()
    }

    /// Ends the cool-down of each domain that has had a success, and starts one for each of the `new` failures. A
    /// domain stays cooling while others replace one of `all` that have failed there.
    pub fn update<'a>(&self, pool: &Pool<Domains>, all: &[Failed], new: &[&'a Failed], now: u64) -> HealthUpdate<'a> {
        let mut health = self.unresolved(pool);
        health.expire(now);
        let has_succeeded = |cooling: &mut Cooling| {
            let has_reached = |stage| {
                let place = (pool.key.name.clone(), cooling.cluster.clone(), cooling.domain.clone(), stage);
                self.successes.get(&place).is_some_and(|at| *at > cooling.last_failure)
            };
            has_reached(Stage::Up) || !cooling.reason.starts_with(JOINING) && has_reached(Stage::Provisioned)
        };
        let recovered = health.cooling.extract_if(.., has_succeeded).collect();
        let cool = |&failed: &&'a Failed| {
            let Failed { workload, began, failure } = failed;
            let blamed = workload.placed.as_ref().filter(|_| failure.provider_moves).unwrap_or(&workload.domain);
            let (place, cool_down) = ((&workload.cluster, blamed), pool.gives.policy.cool_down);
            Some((failed, health.fail(place, (&workload.id, *began), &failure.message, cool_down, now)?.clone()))
        };
        let cooled = new.iter().filter_map(cool).collect();
        for Failed { workload, .. } in all {
            let last_there = match workload.fate {
                Fate::Stays => continue,
                Fate::Condemned(since) | Fate::Deleted(since, None) => now.min(since + REMOVAL),
                Fate::Deleted(_, Some(gone)) => gone,
            };
            health.await_successor(&workload.cluster, &workload.domain, pool.gives.policy.cool_down, last_there);
        }
        HealthUpdate { health, recovered, cooled }
    }

    /// For when the pool's status has taken them in.
    pub fn forget_successes(&mut self, pool: &Pool<Domains>) {
        self.successes.retain(|(name, ..), _| *name != pool.key.name);
    }
}
