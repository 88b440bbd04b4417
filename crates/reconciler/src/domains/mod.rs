//! Follows how Machines and VMs fare in their domains, cools those that fail, and has the failed placed again.
//!
//! `assess` says how each attempt stands, this file keeps each pool's memory of that, and `replace` acts on it. The
//! memory is written before anything is done, so the webhook already avoids a domain when a replacement is created.

mod assess;
mod metrics;
mod replace;
mod vms;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

pub(crate) use assess::Attempts;
use berth_api::attempt::{Attempt, Failure};
use berth_api::crds::pools::{self, HealthStatus, PoolObject};
use berth_cluster::{ApiError, Round, Subject, Triggers};
use berth_core::{Domains, Health, OnFailure, Pool, Text, Usage, quote};
pub(crate) use metrics::DomainMetrics;
use metrics::Figures;
use serde_json::json;

use self::assess::{Assessor, Standing};
use self::replace::Replacer;
use crate::Term;

const TICK: Duration = Duration::from_secs(1);

pub(crate) async fn run(term: &Term<'_>) -> Infallible {
    tokio::select! {
        never = term.attempts.follow_errors(term.cluster) => never,
        never = passes(term) => never,
        never = vms::unmark(term) => never,
    }
}

async fn passes(term: &Term<'_>) -> Infallible {
    let Attempts { machines, vms, cloud_stack, errors } = &term.attempts;
    tokio::join!(machines.synced(), vms.synced(), cloud_stack.synced(), term.clusters.synced());
    let triggers = Triggers::paced(Duration::from_millis(250)).on(machines.changes()).on(vms.changes());
    let mut triggers = triggers.on(cloud_stack.changes()).on(errors.changes()).on(term.caches.pool_changes());
    let (mut assessor, mut replacer) = (Assessor::default(), Replacer::default());
    loop {
        let (pools, now) = (term.caches.pools(), term.ledger.time());
        let mut failed = false;
        let mut standings = assessor.assess(term, &pools.catalog, now);
        let mut failing = BTreeSet::new();
        for (pool, object) in pools.catalog.domains.iter().filter_map(|pool| Some((pool, pools.get(&pool.key)?))) {
            let standings = standings.remove(&pool.key.name).unwrap_or_default();
            failing.extend(standings.iter().filter(|own| own.failure.is_some()).map(|own| own.attempt.id.clone()));
            let step = async {
                if remember(term, (pool, object), &standings, &mut assessor, now).await? {
                    return Ok(());
                }
                let acts = pool.gives.policy.on_failure != OnFailure::Report && !pool.paused;
                let counted =
                    standings.iter().filter(|own| acts && pool.gives.health.counted.contains(&own.attempt.id));
                replacer.act(term, (pool, object), counted).await
            };
            failed |= term.should_retry("record a domain's failures", &object.meta, step.await);
        }
        replacer.keep(&failing);
        triggers.wait(failed, TICK).await;
    }
}

/// Replaces the pool's memory, if the pool is still as it was seen.
async fn write(term: &Term<'_>, object: &PoolObject, health: &Health) -> Result<berth_api::Meta, ApiError> {
    term.cluster
        .edit(pools::resource(object.key.kind), &object.meta, json!({"status": HealthStatus::from(health)}))
        .await
}

/// The domain that is to blame. A provider that moves a machine itself may have done so already.
fn blamed<'a>(attempt: &'a Attempt, failure: &Failure) -> &'a Text {
    attempt.placed.as_ref().filter(|_| *failure == Failure::Moved).unwrap_or(&attempt.domain)
}

/// Brings the pool's memory up to date. Returns whether that took a write.
async fn remember(
    term: &Term<'_>,
    (pool, object): (&Pool<Domains>, &PoolObject),
    standings: &[Standing],
    assessor: &mut Assessor,
    now: u64,
) -> Result<bool, ApiError> {
    let (mut health, mut news) = (pool.gives.health.clone(), Vec::new());
    health.expire(now);
    health.counted.retain(|id| assessor.is_unresolved(id));
    let recovered: Vec<_> =
        health.cooling.extract_if(.., |cooling| assessor.has_succeeded(&pool.key, cooling)).collect();
    let (mut counts, round) = (assessor.tally(&health.counted), Round::default());
    for Standing { attempt, began, failure } in standings {
        let Some(failure) = failure.as_ref().filter(|_| !health.counted.contains(&attempt.id)) else { continue };
        let count = counts.entry(attempt.holder.namespace.clone()).or_default();
        if !health.may_count(*count) {
            continue;
        }
        let Some(is_behind) = round.run(&attempt.holder.namespace, vms::is_behind(term, attempt)).await else {
            continue;
        };
        if is_behind? {
            // A reconciler may have stopped between a move and its restart.
            if pool.gives.policy.on_failure == OnFailure::Replace
                && !pool.paused
                && attempt.placed.as_ref() == Some(&attempt.domain)
            {
                term.should_retry(
                    "restart a moved VM",
                    &object.meta,
                    vms::restart(term, attempt, &attempt.domain).await,
                );
            }
            assessor.start_over(&attempt.id);
            continue;
        }
        let (place, reason) = ((&attempt.cluster, blamed(attempt, failure)), failure.to_string());
        let cooling = health.fail(place, (&attempt.id, *began), &reason, pool.gives.policy.cool_down, now);
        *count += 1;
        news.extend(cooling.map(|cooling| (attempt, failure, cooling.clone())));
    }
    let changed = health != pool.gives.health;
    if changed {
        write(term, object, &health).await?;
    }
    assessor.forget_successes(&pool.key);
    for cooling in recovered {
        let message = format!("a workload has started in {}, which ends its cooling", quote(&cooling.domain));
        term.events.inform(
            Subject::pool(&pool.key, Some(object.meta.uid.clone())),
            "DomainRecovered",
            &cooling.domain,
            message,
        );
    }
    for (attempt, failure, cooling) in news {
        let (domain, until) = (&cooling.domain, pools::time(cooling.until).0);
        tracing::warn!(holder = %attempt.holder, ?domain, %failure, %until, "failed in its domain");
        term.metrics.domains.failed(&pool.key.name, domain, failure.word());
        let message = format!("failed in {} ({failure}); {} avoids that domain until {until}", quote(domain), pool.key);
        Subject::holder(&attempt.holder)
            .into_iter()
            .for_each(|subject| term.events.warn(subject, "DomainFailed", domain, message.clone()));
    }
    Ok(changed)
}

/// The seats in each domain of each pool, as a pool, a domain and a count.
pub(crate) fn seats(term: &Term<'_>, pools: &[Pool<Domains>]) -> BTreeMap<(Text, Text), u64> {
    let of = |pool: &Pool<Domains>| {
        let (name, usages) = (pool.key.name.clone(), term.ledger.read(|index| Usage::by_domain(pool, index)));
        usages
            .into_iter()
            .map(move |(domain, usage)| ((name.clone(), domain), usage.pending + usage.bound + usage.outside))
    };
    pools.iter().flat_map(of).collect()
}

pub(crate) fn report(term: &Term<'_>, pools: &[Pool<Domains>], seats: &BTreeMap<(Text, Text), u64>) {
    let mut figures: BTreeMap<_, _> = seats.iter().map(|(place, seats)| (place.clone(), (*seats, 0))).collect();
    for pool in pools {
        for cooling in &pool.gives.health.cooling {
            let (_, clusters) = figures.entry((pool.key.name.clone(), cooling.domain.clone())).or_default();
            *clusters += usize::from(term.ledger.time() < cooling.until);
        }
    }
    let flatten = |((pool, domain), (seats, cooling))| -> Figures { (pool, domain, seats, cooling) };
    term.metrics.domains.report(figures.into_iter().map(flatten).collect());
}
