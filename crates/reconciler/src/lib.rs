//! Makes the ledger agree with the objects that exist.
//!
//! The [`engine`] is the heart of it: watches feed it what objects carry, and it confirms, adopts, releases and rolls
//! back. It knows the cluster only as a [`engine::World`], which `evidence` provides. `sources` are its watches,
//! `adoption` makes the full passes that let a pool become Ready, and each other module is one more loop.
//!
//! Only the leader runs any of this, but that merely saves work: every write is conditional.

mod addresses;
mod adoption;
mod claims;
mod compat;
mod declared;
mod domains;
mod duplicates;
pub mod engine;
mod evidence;
mod kubemacpool;
mod lease;
mod looks;
mod metrics;
mod sources;
mod status;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_api::Meta;
use berth_api::kinds::capi::{self, WorkloadCluster};
use berth_cluster::{ApiError, Cache, Caches, Cluster, Events, Metrics};
use berth_core::IpRange;
use berth_ledger::{Ledger, LedgerMetrics};
use futures::FutureExt;

use crate::addresses::Guests;
use crate::adoption::Adoption;
use crate::domains::Attempts;
use crate::engine::Engine;
use crate::lease::Lease;
use crate::metrics::ReconcilerMetrics;
use crate::sources::Sources;

/// The deadline of an admission that the reconciler makes itself, for a claim or a move.
const ASSIGN_LIMIT: Duration = Duration::from_secs(8);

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
    lease: Arc<Lease>,
    metrics: ReconcilerMetrics,
    ledger_metrics: LedgerMetrics,
}

/// What the loops of one term of leadership share. None of it survives the term.
struct Term<'a> {
    cluster: &'a Cluster,
    options: &'a Options,
    metrics: &'a ReconcilerMetrics,
    ledger: Arc<Ledger>,
    engine: Engine,
    caches: Caches,
    sources: Sources,
    adoption: Adoption,
    events: Events,
    clusters: Cache<WorkloadCluster>,
    attempts: Attempts,
    guests: Guests,
    /// VMs that are being deleted and still have KubeMacPool's finalizer.
    stranded: Cache<Meta>,
}

impl Term<'_> {
    /// Whether a step on an object is to be tried again. A conflict is no cause for a warning.
    fn should_retry<T>(&self, step: &str, object: &Meta, result: Result<T, ApiError>) -> bool {
        let Err(error) = result else { return false };
        if !error.is_conflict_on(&object.name) {
            self.metrics.errors.inc();
            tracing::warn!(namespace = %object.namespace, name = %object.name, %error, "cannot {step}; retrying");
        }
        true
    }
}

/// Registers the reconciler's metrics without a reconciler, to describe them.
pub fn describe_metrics(metrics: &Metrics) {
    ReconcilerMetrics::new(metrics);
}

impl Reconciler {
    pub fn new(options: Options, metrics: &Metrics) -> Self {
        let lease = Arc::new(Lease::new(&options.namespace));
        let own = ReconcilerMetrics::new(metrics);
        own.hold.set(options.hold.as_secs_f64());
        Self { options, lease, metrics: own, ledger_metrics: LedgerMetrics::new(metrics) }
    }

    /// A replica is ready while it can reach its Lease, and so could lead.
    pub fn readiness(&self) -> Result<(), String> {
        self.lease.readiness()
    }

    /// Leads whenever it has the Lease. On `stop` it hands the Lease on and returns.
    pub async fn run(&self, cluster: &Cluster, stop: impl Future<Output = ()>) {
        let terms = async {
            loop {
                self.lease.acquire(cluster).await;
                tracing::info!(hold = ?self.options.hold, "leading");
                self.metrics.leader.set(1.0);
                tokio::select! {
                    biased;
                    why = self.lease.keep(cluster) => tracing::warn!(why, "no longer leading"),
                    never = self.lead(cluster) => match never {},
                }
                self.metrics.stand_down();
            }
        };
        tokio::select! {
            () = stop => self.lease.release(cluster).await,
            () = terms => {}
        }
    }

    async fn lead(&self, cluster: &Cluster) -> Infallible {
        let ledger = Arc::new(Ledger::new(fastrand::u64(..), self.ledger_metrics.clone()));
        let term = &Term {
            cluster,
            options: &self.options,
            metrics: &self.metrics,
            engine: Engine::new(ledger.clone(), self.options.hold),
            ledger,
            caches: Caches::default(),
            sources: Sources::default(),
            adoption: Adoption::default(),
            events: Events::default(),
            clusters: Cache::default(),
            attempts: Attempts::default(),
            guests: Guests::default(),
            stranded: Cache::default(),
        };
        let informed = async {
            term.caches.synced().await;
            let _ = term.ledger.changes().wait_for(|synced| *synced).await;
            run_all(vec![
                term.engine.run(term).boxed_local(),
                sources::run(term).boxed_local(),
                adoption::run(term).boxed_local(),
                status::run(term).boxed_local(),
                duplicates::run(term).boxed_local(),
                declared::run(term).boxed_local(),
                claims::run(term).boxed_local(),
                domains::run(term).boxed_local(),
                addresses::run(term).boxed_local(),
                kubemacpool::run(term).boxed_local(),
            ])
            .await
        };
        run_all(vec![
            term.ledger.run(cluster).boxed_local(),
            term.caches.follow(cluster, &self.options.webhook_config).boxed_local(),
            term.events.send(cluster, "berth-reconciler").boxed_local(),
            term.clusters
                .follow(cluster, capi::CLUSTER.into(), |meta, json| Some(WorkloadCluster::read(meta, json)))
                .boxed_local(),
            informed.boxed_local(),
        ])
        .await
    }
}

/// Runs loops side by side in the caller's task, so that dropping the result stops them all at once.
async fn run_all<F: Future<Output = Infallible>>(loops: impl IntoIterator<Item = F>) -> Infallible {
    let mut loops: futures::stream::FuturesUnordered<F> = loops.into_iter().collect();
    match futures::StreamExt::next(&mut loops).await {
        Some(never) => never,
        None => std::future::pending().await,
    }
}
