//! Says of each Machine and VM that has a seat whether it has failed, and notes those that succeed.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use berth_api::Resource;
use berth_api::attempt::{Attempt, CloudStackError, Failure, Progress};
use berth_api::kinds::cloudstack;
use berth_cluster::{Cache, Cluster, Scope};
use berth_core::{Catalog, Cooling, Domains, FailurePolicy, Kind, Pool, PoolKey, Text};

use crate::Term;

/// What the watches have shown.
#[derive(Default)]
pub(crate) struct Attempts {
    pub machines: Cache<Arc<Attempt>>,
    pub vms: Cache<Arc<Attempt>>,
    /// Each CloudStackMachine's UID, and the failure that it shows.
    pub cloud_stack: Cache<(Text, Option<Failure>)>,
    pub(super) errors: Cache<CloudStackError>,
}

impl Attempts {
    /// A watch on Events costs the API server something for every Event, so it starts with the first CloudStackMachine.
    pub(super) async fn follow_errors(&self, cluster: &Cluster) -> Infallible {
        let _ = self.cloud_stack.changes().wait_for(|machines| !machines.items.is_empty()).await;
        let scope = Scope::from(Resource::EVENT)
            .field("involvedObject.kind", cloudstack::MACHINE.resource.kind)
            .field("type", "Warning");
        self.errors.follow(cluster, scope, CloudStackError::read).await
    }

    fn cloud_stack_failure(&self, attempt: &Attempt, policy: &FailurePolicy) -> Option<Failure> {
        let (namespace, name) = (&attempt.holder.namespace, attempt.cloud_stack.as_ref()?);
        let (uid, shown) = self.cloud_stack.now().get(namespace, name)?.clone();
        let errors = self.errors.now();
        let mut own = errors
            .within(namespace)
            .filter(|error| error.machine == *name && (error.uid.is_empty() || error.uid == uid));
        let terminal = own
            .find(|error| policy.terminal_codes.contains(&error.code))
            .map(|error| Failure::CloudStack(Some(error.code)));
        if shown == Some(Failure::Moved) { shown } else { terminal.or(shown) }
    }
}

/// An attempt that is waiting for its domain, or has failed in it.
pub(super) struct Standing {
    pub attempt: Arc<Attempt>,
    pub began: u64,
    pub failure: Option<Failure>,
}

/// An attempt that had not succeeded at the last pass.
#[derive(Clone, Copy)]
enum Clock {
    Stopped,
    Running(u64),
}

#[derive(Default)]
pub(super) struct Assessor {
    clocks: BTreeMap<Text, Clock>,
    /// The namespace of each of those that a pool has counted.
    namespaces: BTreeMap<Text, Text>,
    /// For a pool, a cluster and a domain: the latest success. One that was seen to happen is later than any failure.
    successes: BTreeMap<PoolKey, BTreeMap<(Text, Text), u64>>,
}

fn pool_of<'a>(term: &Term<'_>, catalog: &'a Catalog, attempt: &Attempt) -> Option<&'a Pool<Domains>> {
    let key = attempt.holder.key();
    let seats = |pool: &&Pool<Domains>| {
        term.ledger.read(|index| index.lines_of(&key).any(|line| line.id.space == pool.space(&attempt.domain)))
    };
    catalog.domains.iter().find(seats)
}

/// A Machine whose Cluster is paused or gone is not being provisioned.
pub(super) fn is_paused(term: &Term<'_>, attempt: &Attempt) -> bool {
    attempt
        .cluster
        .split_once('/')
        .is_some_and(|(namespace, name)| term.clusters.now().get(namespace, name).is_none_or(|own| own.paused))
}

impl Assessor {
    /// The standings in each pool, oldest first.
    pub fn assess(&mut self, term: &Term<'_>, catalog: &Catalog, now: u64) -> BTreeMap<Text, Vec<Standing>> {
        let all = catalog.domains.iter().flat_map(|pool| &pool.gives.health.cooling);
        let troubled: BTreeSet<_> = all.map(|cooling| (&cooling.cluster, &cooling.domain)).collect();
        let (before, mut standings) = (std::mem::take(&mut self.clocks), BTreeMap::<_, Vec<_>>::new());
        self.namespaces.clear();
        for attempt in term.attempts.machines.all().into_iter().chain(term.attempts.vms.all()) {
            if catalog.domains.iter().any(|pool| pool.gives.health.counted.contains(&attempt.id)) {
                self.namespaces.insert(attempt.id.clone(), attempt.holder.namespace.clone());
            }
            let clock = before.get(&attempt.id).copied();
            let stated = match &attempt.progress {
                Progress::Done(at) => {
                    if troubled.contains(&(&attempt.cluster, &attempt.domain))
                        && let Some(pool) = pool_of(term, catalog, &attempt)
                    {
                        let place = (attempt.cluster.clone(), attempt.domain.clone());
                        let latest = self.successes.entry(pool.key.clone()).or_default().entry(place).or_default();
                        *latest = if clock.is_some() { u64::MAX } else { *at.max(latest) };
                    }
                    continue;
                }
                Progress::Waiting(since) if !is_paused(term, &attempt) => *since,
                Progress::Failed(_) if !is_paused(term, &attempt) => None,
                _ => {
                    self.clocks.insert(attempt.id.clone(), Clock::Stopped);
                    continue;
                }
            };
            let since = match clock {
                Some(Clock::Running(since)) => since,
                Some(Clock::Stopped) => now,
                None => stated.unwrap_or(now),
            };
            self.clocks.insert(attempt.id.clone(), Clock::Running(since));
            let Some(pool) = pool_of(term, catalog, &attempt) else { continue };
            let policy = &pool.gives.policy;
            let is_vm = attempt.holder.kind == Kind::VM;
            let late = (now > since + policy.provision_timeout.as_secs()).then_some(if is_vm {
                Failure::Unschedulable
            } else {
                Failure::Timeout
            });
            let failure = match (&attempt.progress, term.attempts.cloud_stack_failure(&attempt, policy)) {
                (_, Some(Failure::Moved)) => Some(Failure::Moved),
                (Progress::Failed(failure), _) => Some(failure.clone()),
                (_, refused) => refused.or(late),
            };
            let began = if is_vm { since } else { attempt.created };
            standings.entry(pool.key.name.clone()).or_default().push(Standing { attempt, began, failure });
        }
        standings.values_mut().for_each(|list| list.sort_by_key(|standing| standing.began));
        standings
    }

    /// Gives an attempt its whole time again.
    pub fn start_over(&mut self, id: &Text) {
        self.clocks.insert(id.clone(), Clock::Stopped);
    }

    /// Whether the attempt still exists, and has not succeeded.
    pub fn is_unresolved(&self, id: &Text) -> bool {
        self.clocks.contains_key(id)
    }

    /// How many of these counted attempts each namespace has.
    pub fn tally(&self, counted: &BTreeSet<Text>) -> BTreeMap<Text, usize> {
        let mut counts = BTreeMap::new();
        for namespace in counted.iter().filter_map(|id| self.namespaces.get(id)) {
            *counts.entry(namespace.clone()).or_default() += 1;
        }
        counts
    }

    pub fn has_succeeded(&self, pool: &PoolKey, cooling: &Cooling) -> bool {
        let place = (cooling.cluster.clone(), cooling.domain.clone());
        self.successes.get(pool).and_then(|places| places.get(&place)).is_some_and(|at| *at > cooling.last_failure)
    }

    /// For when the pool's memory has taken them in.
    pub fn forget_successes(&mut self, pool: &PoolKey) {
        self.successes.remove(pool);
    }
}
