//! Follows how Machines and VMs fare in their domains, cools down those that fail, and has the failed placed again.
//!
//! The decisions are in `core`. A pool's health is stored before anything is done, so the webhook already avoids a
//! domain when a replacement is created.

mod departed;
mod metrics;
mod replace;
mod spread;
mod time_share;
mod unplaced;
mod vms;
mod workloads;

use std::convert::Infallible;
use std::time::Duration;

use berth_api::Meta;
use berth_api::crds::pools::{self, HealthStatus, PoolObject};
use berth_api::kinds::capi::WorkloadCluster;
use berth_cluster::{ApiError, Cache, Caches, Cluster, Subject, Triggers};
use berth_core::{
    Domains, Failed, FailureTracker, Health, HealthUpdate, Pool, Provisioning, Recovery, may_resume_move, quote,
};
use berth_ledger::LedgerReader;
use serde_json::json;

pub(crate) use self::metrics::{DomainMetrics, Seats, seats};
pub(crate) use self::replace::{Replacer, ReplacerInputs};
pub(crate) use self::spread::Spreads;
use self::time_share::TimeShare;
pub(crate) use self::workloads::Workloads;
use crate::controllers::Reporter;

const PACE: Duration = Duration::from_millis(250);
const TICK: Duration = Duration::from_secs(1);

pub(crate) struct DomainHealth<'a> {
    pub cluster: &'a Cluster,
    pub caches: &'a Caches,
    pub clusters: &'a Cache<WorkloadCluster>,
    pub workloads: &'a Workloads,
    pub ledger: LedgerReader<'a>,
    pub resync: Duration,
    pub report: Reporter<'a>,
}

/// Replaces the pool's health, if the pool is still as it was seen.
async fn store(cluster: &Cluster, object: &PoolObject, health: &Health) -> Result<Meta, ApiError> {
    cluster.edit(pools::resource(object.key.kind), &object.meta, json!({"status": HealthStatus::from(health)})).await
}

impl DomainHealth<'_> {
    pub async fn run(&self, replacer: Replacer<'_>) -> Infallible {
        tokio::select! {
            never = self.workloads.follow_errors(self.cluster) => never,
            never = self.passes(replacer) => never,
            never = self.unmark_running_vms() => never,
            never = self.tell_unplaced() => never,
        }
    }

    async fn passes(&self, mut replacer: Replacer<'_>) -> Infallible {
        let Workloads { machines, vms, cloudstack, errors, .. } = self.workloads;
        tokio::join!(machines.synced(), vms.synced(), cloudstack.synced(), self.clusters.synced());
        let triggers = Triggers::paced(PACE).on(machines.changes()).on(vms.changes()).on(cloudstack.changes());
        let mut triggers = triggers.on(errors.changes()).on(self.caches.pool_changes());
        let mut tracker = FailureTracker::default();
        loop {
            let (pools, now, mut retry) = (self.caches.pools(), self.ledger.time(), false);
            let failures = triggers.timed(|| {
                let all = self.workloads.all(now);
                self.ledger.read(|index| tracker.assess(all, self, (&pools.catalog, index), now))
            });
            for (pool, object) in pools.catalog.domains.iter().filter_map(|pool| Some((pool, pools.get(&pool.key)?))) {
                let failed = failures.get(&pool.key.name).map_or(&[][..], Vec::as_slice);
                let result = match self.record((pool, object), failed, &mut tracker, now).await {
                    Ok(false) => replacer.run(pool.clone(), object.clone(), failed).await,
                    stored => stored.map(drop),
                };
                retry |= self.report.failed("record a domain's failures", ("", &pool.key.name), result);
            }
            replacer.retain(|pool| failures.contains_key(pool));
            triggers.wait(retry, TICK).await;
        }
    }

    /// Brings the pool's health up to date. Returns whether that took a write.
    async fn record(
        &self,
        (pool, object): (&Pool<Domains>, &PoolObject),
        failed: &[Failed],
        tracker: &mut FailureTracker,
        now: u64,
    ) -> Result<bool, ApiError> {
        let (mut confirmed, mut share) = (Vec::new(), TimeShare::default());
        for failed @ Failed { workload, .. } in tracker.uncounted(pool, failed) {
            match share.run(&workload.holder.namespace, self.is_domains_fault(pool, workload)).await.transpose()? {
                Some(true) => confirmed.push(failed),
                Some(false) => tracker.start_over(workload),
                None => {}
            }
        }
        let update = tracker.update(pool, failed, &confirmed, now);
        let changed = update.health != pool.gives.health;
        if changed {
            store(self.cluster, object, &update.health).await?;
        }
        tracker.forget_successes(pool);
        self.announce(object, update);
        Ok(changed)
    }

    /// A VM can be unschedulable in any zone. If that is for a VMI from before a move, this finishes the move.
    async fn is_domains_fault(&self, pool: &Pool<Domains>, workload: &Provisioning) -> Result<bool, ApiError> {
        if workload.recovery != Recovery::Move {
            return Ok(true);
        }
        if vms::leftover(self.cluster, workload, &workload.domain).await?.is_none() {
            return Ok(!vms::awaits_volume(self.cluster, workload).await?);
        }
        if may_resume_move(workload, pool) {
            let restarted = vms::restart(self.cluster, workload, &workload.domain).await;
            self.report.failed("restart a moved VM", ("", &pool.key.name), restarted);
        }
        Ok(false)
    }

    fn announce(&self, PoolObject { key, meta, .. }: &PoolObject, update: HealthUpdate<'_>) {
        let Reporter { events, metrics } = self.report;
        for cooling in update.recovered {
            let message = format!("a workload has started in {}, which ends its cooling", quote(&cooling.domain));
            events.inform(Subject::pool(key, Some(meta.uid.clone())), "DomainRecovered", &cooling.domain, message);
        }
        for (Failed { workload, failure, .. }, cooling) in update.cooled {
            let (domain, until, why) = (&cooling.domain, pools::time(cooling.until).0, &failure.message);
            tracing::warn!(holder = %workload.holder, ?domain, failure = %why, %until, "failed in its domain");
            metrics.domains.failed(&key.name, domain, failure.cause);
            if let Some(subject) = Subject::holder(&workload.holder) {
                let message = format!("failed in {} ({why}); {key} avoids that domain until {until}", quote(domain));
                events.warn(subject, "DomainFailed", domain, message);
            }
        }
    }
}
