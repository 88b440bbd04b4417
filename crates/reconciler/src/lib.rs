//! Makes the ledger agree with the objects that exist, and keeps the rest of what Berth shows true.
//!
//! The [`engine`] confirms, adopts, releases and rolls back. It knows the cluster only as an [`engine::World`], so the
//! simulation can run it too. `controllers` has everything that talks to the cluster, and `manager` gives each
//! controller its inputs.
//!
//! Only the leader runs any of this, but that merely saves work: every write is conditional.

mod compat;
mod controllers;
pub mod engine;
mod manager;
mod metrics;

use std::sync::Arc;
use std::time::Duration;

use berth_api::kinds::capi::MACHINE;
use berth_cluster::{Cluster, Lease, Metrics};
use berth_core::{IpRange, Kind};
use berth_ledger::LedgerMetrics;

pub use crate::controllers::free_addresses::CloudStackOptions;
use crate::metrics::ReconcilerMetrics;

#[derive(Clone, Debug)]
pub struct Options {
    /// Where the Lease is.
    pub namespace: String,
    pub webhook_config: String,
    pub hold: Duration,
    /// The time between full passes.
    pub resync: Duration,
    /// Also export duplicate MACs under KubeMacPool's metric name.
    pub kubemacpool_metrics: bool,
    /// A ConfigMap in `namespace` that declares pools.
    pub pools_config_map: Option<String>,
    /// Virtual addresses, which are no one guest's own.
    pub vips: Vec<IpRange>,
}

pub struct Reconciler {
    options: Options,
    cloudstack: CloudStackOptions,
    placed_events: Vec<Kind>,
    lease: Arc<Lease>,
    metrics: ReconcilerMetrics,
    ledger_metrics: LedgerMetrics,
}

/// Registers the reconciler's metrics without a reconciler, to describe them.
pub fn describe_metrics(metrics: &Metrics) {
    ReconcilerMetrics::new(metrics);
}

impl Reconciler {
    pub fn new(options: Options, metrics: &Metrics) -> Self {
        let lease = Arc::new(Lease::new(&options.namespace, "berth-reconciler"));
        let registered = ReconcilerMetrics::new(metrics);
        registered.hold.set(options.hold.as_secs_f64());
        let (cloudstack, placed_events) = (CloudStackOptions::default(), vec![MACHINE.holder.clone()]);
        Self {
            options,
            cloudstack,
            placed_events,
            lease,
            metrics: registered,
            ledger_metrics: LedgerMetrics::new(metrics),
        }
    }

    pub fn with_cloudstack(self, cloudstack: CloudStackOptions) -> Self {
        Self { cloudstack, ..self }
    }

    /// Says which kinds of workload get an Event when they are placed. By default, Machines do.
    pub fn with_placed_events(self, placed_events: Vec<Kind>) -> Self {
        Self { placed_events, ..self }
    }

    /// A replica is ready while it can reach its Lease, and so could lead.
    pub fn readiness(&self) -> Result<(), String> {
        self.lease.readiness()
    }

    /// Leads whenever it has the Lease. On `stop` it hands the Lease on and returns.
    pub async fn run(&self, cluster: &Cluster, stop: impl Future<Output = ()>) {
        let lead = async || {
            tracing::info!(hold = ?self.options.hold, "leading");
            self.metrics.leader.set(1.0);
            manager::run(self, cluster).await
        };
        self.lease.lead(cluster, stop, lead, || self.metrics.stand_down()).await;
    }
}
