//! Has a failed Machine replaced, or moves a failed VM, unless one of the guards holds it back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_api::Meta;
use berth_api::attempt::{Attempt, Failure};
use berth_api::crds::pools::PoolObject;
use berth_api::kinds::capi::MACHINE;
use berth_api::kinds::kubevirt::{VM, VMI};
use berth_api::kinds::{Review, capi, kubemacpool};
use berth_cluster::{ApiError, Backoff, PatchKind, Round, Scope, Subject};
use berth_core::{Domains, Kind, Namespace, OnFailure, Plan, Pool, Text, quote};
use berth_ledger::Admission;
use serde_json::json;
use tokio::time::Instant;

use super::assess::{Standing, is_paused};
use crate::{ASSIGN_LIMIT, Term};

/// How long the webhook's replicas are given to learn that a domain is cooling.
const LAG: Duration = Duration::from_secs(1);
const RETRY_LIMIT: Duration = Duration::from_secs(30);

enum Stop {
    /// A guard holds it back, for this reason.
    Held(String),
    /// There is nothing to do, or to say.
    Quiet,
    /// Its domain was about to stop cooling, and the webhook has yet to learn that it will not.
    Prolonged,
    Failed(ApiError),
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        match error.code() {
            Some(403) if error.to_string().contains("cannot ") => {
                Self::Held("Berth lacks the right to; see rights.* in the chart's values".to_owned())
            }
            _ => Self::Failed(error),
        }
    }
}

fn guard(holds: bool, otherwise: &str) -> Result<(), Stop> {
    if holds { Ok(()) } else { Err(Stop::Held(otherwise.to_owned())) }
}

struct Tries {
    next: Instant,
    backoff: Backoff,
    /// The last reason that was given for holding it back.
    told: String,
}

#[derive(Default)]
pub(super) struct Replacer(BTreeMap<Text, Tries>);

impl Replacer {
    /// Forgets all attempts but these.
    pub fn keep(&mut self, failing: &BTreeSet<Text>) {
        self.0.retain(|id, _| failing.contains(id));
    }

    pub async fn act(
        &mut self,
        term: &Term<'_>,
        (pool, object): (&Pool<Domains>, &PoolObject),
        standings: impl Iterator<Item = &Standing>,
    ) -> Result<(), ApiError> {
        let (mut pool, mut object, round) = (pool.clone(), object.clone(), Round::default());
        for Standing { attempt, failure, .. } in standings {
            let (Some(failure), Some(subject)) = (failure, Subject::holder(&attempt.holder)) else { continue };
            let first = || Tries { next: Instant::now() + LAG, backoff: Backoff { failures: 3 }, told: String::new() };
            let tries = self.0.entry(attempt.id.clone()).or_insert_with(first);
            if Instant::now() < tries.next {
                continue;
            }
            let (began, job) = (Instant::now(), Job { term, pool: &mut pool, object: &mut object, attempt });
            let Some(result) = round.run(&attempt.holder.namespace, job.run(failure)).await else { continue };
            tries.next = began + tries.backoff.next(RETRY_LIMIT);
            match result {
                Ok((reason, message)) => {
                    tracing::info!(holder = %attempt.holder, "{message}");
                    term.metrics.domains.replaced(&pool.key.name, &attempt.domain, &reason.to_lowercase());
                    term.events.inform(subject, reason, &attempt.domain, message);
                }
                Err(Stop::Held(why)) if why != tries.told => {
                    term.events.warn(
                        subject,
                        "NotReplaced",
                        &why,
                        format!("it stays in {}: {why}", quote(&attempt.domain)),
                    );
                    tries.told = why;
                }
                Err(Stop::Held(_) | Stop::Quiet) => {}
                Err(Stop::Prolonged) => {
                    tries.next = Instant::now() + LAG;
                    self.0.values_mut().for_each(|tries| tries.next = tries.next.max(Instant::now() + LAG));
                }
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
        Ok(())
    }
}

struct Job<'a> {
    term: &'a Term<'a>,
    /// These two follow the budget's writes.
    pool: &'a mut Pool<Domains>,
    object: &'a mut PoolObject,
    attempt: &'a Attempt,
}

impl Job<'_> {
    /// Returns the reason and the message of an Event that says what was done.
    async fn run(self, failure: &Failure) -> Result<(&'static str, String), Stop> {
        let (Attempt { holder, domain, .. }, cluster) = (self.attempt, self.term.cluster);
        let (is_vm, replaces) = (holder.kind == Kind::VM, self.pool.gives.policy.on_failure == OnFailure::Replace);
        if !replaces && (is_vm || self.attempt.remediating) {
            return Err(Stop::Quiet);
        }
        guard(*failure != Failure::Moved, "its provider moves it")?;
        guard(self.attempt.placed.as_ref() == Some(domain), "Berth did not place it")?;
        guard(self.attempt.comes_back || is_vm || !replaces, "no MachineSet owns it")?;
        guard(self.attempt.is_new || !replaces, if is_vm { "it has run" } else { "it was provisioned" })?;
        self.charged()?;

        let review = self.read().await?;
        self.place_elsewhere(&review, true).await?;
        if is_vm {
            // The right to patch VMs is there anyway, so this is the one that says that moves are wanted.
            cluster.try_delete(VMI.resource, &review.meta).await?;
        }
        let mut health = self.charged()?;
        health.prolong(&self.attempt.cluster, domain, self.term.ledger.time());
        let prolonged = health.cooling != self.pool.gives.health.cooling;
        if health != self.pool.gives.health {
            self.object.meta = super::write(self.term, self.object, &health).await?;
            self.pool.gives.health = health;
        }
        if prolonged {
            return Err(Stop::Prolonged);
        }
        if is_vm {
            return self.relocate(&review).await;
        }
        if replaces {
            cluster.remove(MACHINE.resource, &review.meta).await?;
            return Ok((
                "Deleted",
                format!("deleted after failing in {}, so that its MachineSet makes another", quote(domain)),
            ));
        }
        cluster
            .edit(MACHINE.resource, &review.meta, json!({"metadata": {"annotations": {capi::REMEDIATE: ""}}}))
            .await?;
        Ok(("Remediated", "marked for replacement, which takes a MachineHealthCheck that selects it".to_owned()))
    }

    /// The pool's memory with this replacement paid for.
    fn charged(&self) -> Result<berth_core::Health, Stop> {
        let (mut health, limit) = (self.pool.gives.health.clone(), self.pool.gives.policy.max_replacements);
        let paid = health.spend(&self.attempt.cluster, &self.attempt.id, limit, self.term.ledger.time());
        guard(
            paid,
            &format!("its cluster has had the {limit} replacements that spec.maxReplacements allows in an hour"),
        )?;
        Ok(health)
    }

    /// The object as it is now, if that is still as it was judged.
    async fn read(&self) -> Result<Review, Stop> {
        let holder = &self.attempt.holder;
        let (adapter, read): (_, fn(&Meta, &str) -> Option<Attempt>) =
            if holder.kind == Kind::VM { (&VM, Attempt::of_vm) } else { (&MACHINE, Attempt::of_machine) };
        let scope = Scope::within(adapter.resource, &holder.namespace);
        let json = self.term.cluster.get(scope, &holder.name.to_string()).await?.ok_or(Stop::Quiet)?;
        let review = adapter.review(&json, Some(&json), &holder.namespace).map_err(ApiError::from)?;
        let same = read(&review.meta, &json).as_ref() == Some(self.attempt) && !is_paused(self.term, self.attempt);
        if same { Ok(review) } else { Err(Stop::Quiet) }
    }

    /// Plans the workload into another domain, as the webhook would.
    async fn place_elsewhere(&self, review: &Review, dry_run: bool) -> Result<Plan, Stop> {
        let (term, pools) = (self.term, self.term.caches.pools());
        let tied = || Stop::Held("it asked for an address of that zone".to_owned());
        let mut workload = review.new.clone().uprooted(&pools.catalog).ok_or_else(tied)?;
        // What matters for a Machine is where its successor could go.
        if workload.holder.kind == Kind::MACHINE {
            let ahead = self.pool.gives.health.under_way(&self.attempt.cluster, &self.attempt.id, term.ledger.time());
            (workload.placement.open, workload.placement.ahead) = (true, ahead);
        }
        let labels = term.caches.namespace(&workload.holder.namespace).unwrap_or_default();
        let namespace: &Namespace = &kubemacpool::namespace(labels, &workload.holder.kind, Default::default());
        term.caches.complete_placement(term.cluster, &mut workload, &namespace.labels).await?;
        guard(workload.placement.open, "a volume or a constraint of its own ties it there")?;
        let (new, catalog, deadline) = (&workload, &*pools.catalog, Instant::now() + ASSIGN_LIMIT);
        let admission =
            Admission { new, old: Some(new), namespace, catalog, dry_run, deadline, max_waiting: usize::MAX };
        match term.ledger.assign(admission).await {
            Ok(plan) if plan.assignment.zone.is_some() => Ok(plan),
            Err(refusal) if refusal.cause.is_transient() => Err(Stop::Quiet),
            _ => Err(Stop::Held("no other domain is eligible".to_owned())),
        }
    }

    /// The entries are written first, so the webhook finds the new values to be the VM's own.
    async fn relocate(&self, review: &Review) -> Result<(&'static str, String), Stop> {
        let (meta, plan) = (&review.meta, self.place_elsewhere(review, false).await?);
        let unchanged = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": meta.resource_version});
        let patch: Vec<_> =
            [unchanged].into_iter().chain(review.patch(&plan.assignment).iter().map(|step| json!(step))).collect();
        self.term
            .cluster
            .patch(Scope::within(VM.resource, &meta.namespace), &[&meta.name], PatchKind::Json, &patch)
            .await?;
        let (from, to) = (quote(&self.attempt.domain), plan.assignment.zone.unwrap_or_default().name);
        let restarted = super::vms::restart(self.term, self.attempt, &to).await.unwrap_or(false);
        let advice = if restarted { "" } else { "; restart it to have it start there" };
        Ok(("Moved", format!("moved from {from} to {}{advice}", quote(&to))))
    }
}
