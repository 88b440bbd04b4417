//! Labels the pools that Cluster API's objects depend on, so that `clusterctl move` takes them along.
//!
//! That label on the CRDs would move every pool, and so break a move to a cluster that needs no Berth.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use berth_api::crds::pools;
use berth_api::kinds::capi::{self, WorkloadCluster};
use berth_api::kinds::cloudstack;
use berth_cluster::{Cache, Caches, Cluster, Triggers};
use berth_core::{Catalog, Index, PoolKey};
use berth_ledger::LedgerReader;
use serde_json::json;

use crate::controllers::Reporter;

const PACE: Duration = Duration::from_millis(500);

pub(crate) struct MoveLabels<'a> {
    pub cluster: &'a Cluster,
    pub caches: &'a Caches,
    pub clusters: &'a Cache<WorkloadCluster>,
    pub ledger: LedgerReader<'a>,
    pub resync: Duration,
    pub report: Reporter<'a>,
}

impl MoveLabels<'_> {
    pub async fn run(&self) -> Infallible {
        let triggers = Triggers::paced(PACE).on(self.clusters.changes()).on(self.caches.pool_changes());
        let mut triggers = triggers.on(self.ledger.changes());
        loop {
            let (pools, mut failed) = (self.caches.pools(), false);
            let used = triggers.timed(|| self.ledger.read(|index| self.used(&pools.catalog, index)));
            for object in used.iter().filter_map(|key| pools.get(key)) {
                if object.meta.label(capi::MOVE).is_none() {
                    let patch = json!({"metadata": {"labels": {capi::MOVE: ""}}});
                    let written = self.cluster.edit(pools::resource(object.key.kind), &object.meta, patch).await;
                    failed |= self.report.failed("label a pool for clusterctl", ("", &object.key.name), written);
                }
            }
            triggers.wait(failed, self.resync).await;
        }
    }

    /// The pools of the values that Cluster API's objects hold, in the namespaces that have a Cluster.
    fn used(&self, catalog: &Catalog, index: &Index) -> BTreeSet<PoolKey> {
        let namespaces: BTreeSet<_> =
            self.clusters.now().items.keys().map(|(namespace, _)| namespace.clone()).collect();
        let mut used = BTreeSet::new();
        for adapter in [&capi::IP_ADDRESS, &capi::MACHINE, &cloudstack::MACHINE] {
            for holder in namespaces.iter().flat_map(|namespace| index.holders_named(namespace, &adapter.holder, "")) {
                for value in index.lines_of(&holder).map(|line| line.value()) {
                    let seats = |domain| catalog.domains.iter().find(|pool| pool.space(domain) == value.space);
                    used.extend(value.space.domain().and_then(seats).map(|pool| pool.key.clone()));
                    used.extend(catalog.covering(&value).map(|pool| pool.key.clone()));
                }
            }
        }
        used
    }
}
