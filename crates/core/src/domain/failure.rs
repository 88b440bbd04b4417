//! Whether a workload has failed in its domain, and what that does to the domain.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{
    Catalog, Cooling, Domains, Failure, FailurePolicy, Health, Index, Pool, Progress, Provisioning, Recovery, Text,
};

const TIMEOUT: Failure = Failure::new("timeout", "not provisioned within provisionTimeout");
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
    /// Of each workload that has yet to succeed: its namespace, and since when it has been waiting, if it is.
    clocks: BTreeMap<Text, (Text, Option<u64>)>,
    /// For a pool, a cluster and a domain: the latest success. One that was seen to happen is later than any failure.
    successes: BTreeMap<(Text, Text, Text), u64>,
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
        for workload in workloads {
            let clock = before.get(&workload.id).map(|(_, since)| *since);
            let since = match workload.progress {
                Progress::Done(at) => {
                    if troubled.contains(&(&workload.cluster, &workload.domain))
                        && let Some(pool) = seated_in(catalog, index, &workload)
                    {
                        let place = (pool.key.name.clone(), workload.cluster.clone(), workload.domain.clone());
                        let latest = self.successes.entry(place).or_default();
                        *latest = if clock.is_some() { u64::MAX } else { at.max(*latest) };
                    }
                    continue;
                }
                Progress::Idle => None,
                _ if around.is_paused(&workload) => None,
                // The object's own word counts only at first sight, since it does not know of every pause.
                Progress::Waiting(stated) => Some(clock.unwrap_or(stated).unwrap_or(now)),
                Progress::Failed(_) => Some(clock.flatten().unwrap_or(now)),
            };
            self.clocks.insert(workload.id.clone(), (workload.holder.namespace.clone(), since));
            let Some((since, pool)) = since.and_then(|since| Some((since, seated_in(catalog, index, &workload)?)))
            else {
                continue;
            };
            let (late, began) = match workload.recovery {
                Recovery::Move => (UNSCHEDULABLE, since),
                Recovery::Recreate(_) => (TIMEOUT, workload.created),
            };
            let policy = &pool.gives.policy;
            let failure = match (&workload.progress, around.provider_failure(&workload, policy)) {
                (_, Some(failure)) if failure.provider_moves => Some(failure),
                (Progress::Failed(failure), _) => Some(failure.clone()),
                (_, failure) => failure.or((now > since + policy.provision_timeout.as_secs()).then_some(late)),
            };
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
        self.clocks.insert(workload.id.clone(), (workload.holder.namespace.clone(), None));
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
        for (namespace, _) in health.counted.iter().filter_map(|id| self.clocks.get(id)) {
            *counts.entry(namespace.clone()).or_default() += 1;
        }
        let fits = |Failed { workload, .. }: &&Failed| {
            let count = counts.entry(workload.holder.namespace.clone()).or_default();
            let is_new = health.may_count(*count) && health.counted.insert(workload.id.clone());
            *count += usize::from(is_new);
            is_new
        };
        failed.iter().filter(fits).collect()
    }

    /// Ends the cool-down of each domain that has had a success, and starts one for each of these failures.
    pub fn update<'a>(&self, pool: &Pool<Domains>, failures: &[&'a Failed], now: u64) -> HealthUpdate<'a> {
        let mut health = self.unresolved(pool);
        health.expire(now);
        let has_succeeded = |cooling: &mut Cooling| {
            let place = (pool.key.name.clone(), cooling.cluster.clone(), cooling.domain.clone());
            self.successes.get(&place).is_some_and(|at| *at > cooling.last_failure)
        };
        let recovered = health.cooling.extract_if(.., has_succeeded).collect();
        let cool = |&failed: &&'a Failed| {
            let Failed { workload, began, failure } = failed;
            let blamed = workload.placed.as_ref().filter(|_| failure.provider_moves).unwrap_or(&workload.domain);
            let (place, cool_down) = ((&workload.cluster, blamed), pool.gives.policy.cool_down);
            Some((failed, health.fail(place, (&workload.id, *began), &failure.message, cool_down, now)?.clone()))
        };
        let cooled = failures.iter().filter_map(cool).collect();
        HealthUpdate { health, recovered, cooled }
    }

    /// For when the pool's status has taken them in.
    pub fn forget_successes(&mut self, pool: &Pool<Domains>) {
        self.successes.retain(|(name, ..), _| *name != pool.key.name);
    }
}
