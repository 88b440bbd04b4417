//! Reports on each pool, in its status and in metrics.

mod conditions;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use berth_api::crds::pools::{self, Adopted, DAMAGED, PoolObject, PoolStatus, SpreadStatus};
use berth_cluster::{Caches, Cluster, Pools, pause_after};
use berth_core::{Catalog, Index, Leftovers, PoolKey, PoolKind, Skew, Survey, Uptime, Usage, Why};
use berth_ledger::LedgerReader;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;

use self::conditions::{condition, degradation};
use super::domains::{self, Seats, Spreads};
use crate::controllers::Reporter;
use crate::controllers::entries::{Adoption, Listings};
use crate::engine::EngineReader;

/// Counts are written at most this often. A change of readiness does not wait.
const PACE: Duration = Duration::from_secs(1);

/// Compares each pool with every other, so it is for when pools are edited and not for each write of the ledger.
fn concerns(catalog: &Catalog) -> BTreeMap<PoolKey, Vec<Why>> {
    let addresses = catalog.addresses().map(|pool| (&pool.key, pool.concerns(catalog), pool.paused));
    let domains = catalog.domains.iter().map(|pool| (&pool.key, pool.concerns(), pool.paused));
    let of = |(key, mut concerns, is_paused): (&PoolKey, Vec<Why>, bool)| {
        concerns.extend(is_paused.then(Why::paused));
        (key.clone(), concerns)
    };
    addresses.chain(domains).map(of).collect()
}

/// What has been worked out about the pools. Each part is worked out again only when its inputs change.
#[derive(Default)]
struct Findings {
    concerns: BTreeMap<PoolKey, Vec<Why>>,
    usages: BTreeMap<PoolKey, Usage>,
    /// What damage to the ledger a pool's usage includes.
    damage: BTreeMap<PoolKey, String>,
    leftovers: BTreeMap<PoolKey, Leftovers>,
    skews: BTreeMap<PoolKey, Skew>,
    seats: Seats,
    oldest_pending: Option<Uptime>,
}

impl Findings {
    fn count(&mut self, catalog: &Catalog, index: &Index) {
        self.usages = Usage::of_all(catalog, index);
        self.damage =
            catalog.addresses().filter_map(|pool| Some((pool.key.clone(), Usage::damage(pool, index)?))).collect();
        self.seats = domains::seats(&catalog.domains, index);
        self.oldest_pending = index.lines().filter(|line| !line.entry.is_bound()).map(|line| line.stamp.since).min();
    }
}

fn has_changed<T>(changes: &mut watch::Receiver<T>) -> bool {
    changes.borrow_and_update().has_changed()
}

pub(crate) struct PoolStatuses<'a> {
    pub cluster: &'a Cluster,
    pub caches: &'a Caches,
    pub ledger: LedgerReader<'a>,
    pub engine: EngineReader<'a>,
    pub listings: &'a Listings,
    pub adoption: &'a Adoption,
    pub spreads: Spreads<'a>,
    pub report: Reporter<'a>,
}

impl PoolStatuses<'_> {
    pub(crate) async fn run(&self) -> Infallible {
        let (mut entries, mut objects) = (self.ledger.changes(), self.engine.progress());
        let (mut edits, mut statuses) = (self.caches.pool_edits(), self.caches.pool_changes());
        let (mut clusters, mut networks) = (self.spreads.clusters.changes(), self.caches.network_changes());
        let (mut adoption, mut zones, mut reported) = (self.adoption.changes(), Vec::new(), BTreeSet::new());
        let (mut found, mut is_settled, mut failed) = (Findings::default(), false, false);
        edits.mark_changed();
        loop {
            let (began, pools, are_new) = (Instant::now(), self.caches.pools(), has_changed(&mut edits));
            if are_new {
                found.concerns = concerns(&pools.catalog);
                self.forget_gone(&pools, &mut reported);
            }
            let is_stale = has_changed(&mut entries) || are_new;
            if is_stale {
                self.ledger.read(|index| found.count(&pools.catalog, index));
            }
            // Until every object has been listed, a new leader leaves what the last one found.
            let is_due = has_changed(&mut objects) || is_stale || !is_settled;
            let is_known = self.listings.has_listed_all() && self.spreads.is_synced();
            if is_due && self.listings.has_listed_all() {
                found.leftovers = self.leftovers(&pools.catalog);
            }
            let has_other_domains =
                has_changed(&mut clusters) | (std::mem::replace(&mut zones, self.caches.open_zones()) != zones);
            if (is_due || has_other_domains) && self.spreads.is_synced() {
                let skew = |pool| self.ledger.read(|index| Skew::of(pool, index, &self.spreads));
                found.skews = pools.catalog.domains.iter().map(|pool| (pool.key.clone(), skew(pool))).collect();
                self.report.metrics.domains.report_skews(&found.skews);
            }
            self.report.metrics.domains.report(&pools.catalog.domains, &found.seats, self.ledger.time());
            let age = |since: Uptime| (self.ledger.now().0 - since.0) as f64 / 1000.0;
            self.report.metrics.oldest_pending.set(found.oldest_pending.map_or(0.0, age));
            let (pause, is_retry) = (pause_after(began.elapsed(), PACE), std::mem::take(&mut failed));
            if is_due | is_retry | has_other_domains | has_changed(&mut statuses) | has_changed(&mut networks) {
                for object in &pools.objects {
                    failed |= self.write(&pools, object, &found).await;
                }
            }
            let is_adopting = |object: &PoolObject| {
                !object.is_ready(&pools.installation) && !pools.catalog.broken.contains_key(&object.key)
            };
            is_settled = is_known && !pools.objects.iter().any(|object| is_adopting(object));
            drop(pools);
            let _ = tokio::time::timeout(if failed { pause / 4 } else { pause }, adoption.changed()).await;
        }
    }

    /// Removes the metrics of the pools that were `reported`, and are gone.
    fn forget_gone(&self, pools: &Pools, reported: &mut BTreeSet<PoolKey>) {
        let before = std::mem::replace(reported, pools.objects.iter().map(|object| object.key.clone()).collect());
        for gone in before.difference(reported) {
            for gauge in self.report.metrics.pool_gauges() {
                let _ = gauge.remove_label_values(&[gone.kind.as_str(), &gone.name]);
            }
        }
    }

    fn leftovers(&self, catalog: &Catalog) -> BTreeMap<PoolKey, Leftovers> {
        let mut survey = Survey::new(catalog);
        self.engine.each_object(|object| survey.add(object));
        self.ledger.read(|index| survey.finish(index))
    }

    /// Returns whether to try again.
    async fn write(&self, pools: &Pools, object: &PoolObject, found: &Findings) -> bool {
        let key = &object.key;
        let (usage, concerns) = (found.usages.get(key).unwrap_or(&Usage::NONE), found.concerns.get(key));
        let (left, skew) = (found.leftovers.get(key), found.skews.get(key));
        let damaged = (found.damage.get(key))
            .map(|why| condition(object, DAMAGED, true, "BlockUnreadable", format!("{why}; run berth audit")));
        let ready = self.readiness(pools, object);
        let labels = [object.key.kind.as_str(), &object.key.name];
        let counts = [usage.pending, usage.bound, usage.outside, (ready.status == "True").into()]
            .map(|count| Some(count.into()));
        for (gauge, count) in
            self.report.metrics.pool_gauges().into_iter().zip([usage.size, usage.free].into_iter().chain(counts))
        {
            match count {
                Some(count) => gauge.with_label_values(&labels).set(count as f64),
                None => drop(gauge.remove_label_values(&labels)),
            }
        }
        let adopted = || Adopted {
            generation: object.meta.generation,
            installation: pools.installation.to_string(),
            spec: object.spec.clone(),
        };
        let (subnet, gateway) = object.subnet_and_gateway();
        let (before, some) = (&object.status, |list: &Vec<String>| Some(list.clone()).filter(|list| !list.is_empty()));
        let holders_outside = left.map_or(before.holders_outside, |left| left.holders_outside as i64);
        let outside = if object.key.kind == PoolKind::Domain { usage.outside } else { holders_outside as u64 };
        let degraded = degradation(object, concerns.map_or(&[], Vec::as_slice), outside);
        let status = PoolStatus {
            holders_outside,
            resting: left.map_or(before.resting.clone(), |left| some(&left.resting)),
            withheld: left.map_or(before.withheld.clone(), |left| some(&left.withheld)),
            subnet,
            gateway,
            adopted: (ready.status == "True").then(adopted).or_else(|| object.status.adopted.clone()),
            size: usage.size.map(|size| size.to_string()),
            free: usage.free.map(|free| free.to_string()),
            pending: usage.pending as i64,
            bound: usage.bound as i64,
            outside: usage.outside as i64,
            installation: Some(pools.installation.to_string()).filter(|uid| !uid.is_empty()),
            conditions: [ready]
                .into_iter()
                .chain(self.deliverability(pools, object))
                .chain(damaged)
                .chain(degraded)
                .collect(),
        };
        let spread = skew.map(SpreadStatus::from).filter(|spread| *spread != object.spread);
        if status == object.status && spread.is_none() {
            return false;
        }
        let mut status = json!(status);
        for (field, value) in json!(spread).as_object().into_iter().flatten() {
            status[field] = value.clone();
        }
        let written =
            self.cluster.edit(pools::resource(object.key.kind), &object.meta, json!({"status": status})).await;
        self.report.failed("write a pool's status", ("", &object.meta.name), written)
    }
}
