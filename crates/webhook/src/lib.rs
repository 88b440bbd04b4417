//! The admission webhook.
//!
//! `https` is the server, with its certificates and its limits on what callers can take. `review` reads an
//! AdmissionReview and writes its answer. `admit` decides that answer. Replicas share nothing but the cluster, and all
//! are active.

mod admit;
mod https;
mod metrics;
mod review;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_api::kinds::kubemacpool::KubeMacPool;
use berth_cluster::{Caches, Cluster, Events, Metrics, NamespaceLimit};
use berth_ledger::{Ledger, LedgerMetrics};

pub use crate::https::connections::{Connection, ConnectionLimit};
use crate::https::tls::Tls;
pub use crate::https::tls::{Certificate, TlsError, TlsOptions, TlsVersion};
use crate::https::upload::Uploads;
use crate::metrics::WebhookMetrics;

const MAX_CONNECTIONS: usize = 1024;
/// The reviews of one namespace that may be under way, which leaves connections for the others.
const MAX_REVIEWS: usize = MAX_CONNECTIONS / 2;

#[derive(Clone, Debug)]
pub struct Options {
    pub webhook_config: String,
    /// The users whose word is taken that a pod is a launcher, or that a VMI is a VM's.
    pub kubevirt_users: Vec<String>,
    pub kubemacpool: KubeMacPool,
    pub max_waiting: usize,
    /// How long to go on serving after being told to stop, while the Service learns of it.
    pub drain: Duration,
    pub tls: TlsOptions,
}

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
}

pub struct Webhook {
    options: Options,
    cluster: Cluster,
    ledger: Ledger,
    caches: Caches,
    events: Events,
    tls: Tls,
    metrics: WebhookMetrics,
    uploads: Uploads,
    reviews: NamespaceLimit,
    turns: NamespaceLimit,
    draining: AtomicBool,
}

/// Registers the webhook's metrics without a webhook, to describe them.
pub fn describe_metrics(metrics: &Metrics) {
    WebhookMetrics::new(metrics);
}

impl Webhook {
    pub fn new(options: Options, cluster: Cluster, seed: u64, metrics: &Metrics) -> Result<Arc<Self>, TlsError> {
        let registered = WebhookMetrics::new(metrics);
        Ok(Arc::new(Self {
            tls: Tls::new(options.tls.clone(), registered.certificate_expiry.clone())?,
            options,
            cluster,
            ledger: Ledger::new(seed, LedgerMetrics::new(metrics)),
            caches: Caches::default(),
            events: Events::default(),
            metrics: registered,
            uploads: Uploads::default(),
            reviews: NamespaceLimit::new(MAX_REVIEWS),
            turns: NamespaceLimit::new(1),
            draining: AtomicBool::new(false),
        }))
    }

    fn is_synced(&self) -> bool {
        self.ledger.is_synced() && self.caches.is_synced()
    }

    /// Also updates the gauge that says the same.
    pub fn readiness(&self) -> Result<(), String> {
        let readiness = self.check_ready();
        self.metrics.ready.set(readiness.is_ok().into());
        readiness
    }

    /// A replica that has synced once stays ready without the API server: refusing clearly beats being unreachable.
    fn check_ready(&self) -> Result<(), String> {
        if self.draining.load(Ordering::Relaxed) {
            return Err("is shutting down".to_owned());
        }
        if !self.is_synced() {
            return Err("has yet to list the pools, namespaces and Blocks".to_owned());
        }
        self.tls.readiness()
    }

    /// Serves until `stop`, then drains.
    pub async fn serve(self: &Arc<Self>, listen: SocketAddr, stop: impl Future<Output = ()>) -> Result<(), ServeError> {
        let handle = axum_server::Handle::new();
        let acceptor = self.tls.acceptor().acceptor(ConnectionLimit::new(MAX_CONNECTIONS));
        let server = ConnectionLimit::listen(listen, acceptor)
            .map_err(|error| ServeError::Listen(listen, error))?
            .handle(handle.clone());
        let drain = async {
            stop.await;
            tracing::info!(drain = ?self.options.drain, "draining");
            self.draining.store(true, Ordering::Relaxed);
            tokio::time::sleep(self.options.drain).await;
            handle.graceful_shutdown(Some(Duration::from_secs(15)));
            std::future::pending().await
        };
        // The ledger is on every admission's path, so it has a task of its own.
        let mut ledger = tokio::task::JoinSet::new();
        let this = self.clone();
        ledger.spawn(async move { this.ledger.run(&this.cluster).await });
        let (cluster, config) = (&self.cluster, &self.options.webhook_config);
        tokio::select! {
            served = server.serve(https::router(self.clone()).into_make_service()) => served.map_err(|error| ServeError::Listen(listen, error)),
            never = drain => never,
            Some(Err(panic)) = ledger.join_next() => std::panic::resume_unwind(panic.into_panic()),
            never = self.caches.follow(cluster, config) => match never {},
            never = self.events.send(cluster, "berth-webhook") => match never {},
            never = self.tls.run(cluster, config, listen.ip()) => match never {},
        }
    }
}
