//! The admin port: probes and metrics.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::routing::get;
use axum::{Extension, Router};
use berth_cluster::Metrics;
use berth_webhook::{Connection, ConnectionLimit};

const MAX_CONNECTIONS: usize = 64;

/// Serves in the background. Liveness says only that the process answers: a restart would not mend the API server.
pub async fn serve(
    listen: SocketAddr,
    metrics: Metrics,
    readiness: impl Fn() -> Result<(), String> + Send + Sync + 'static,
) -> Result<()> {
    let (metrics, readiness) = (Arc::new(metrics), Arc::new(readiness));
    let refresh = readiness.clone();
    // The kubelet keeps only the status of a probe, so the reason goes to the log as well.
    let told = Arc::new(tokio::sync::Mutex::new(None));
    let ready = move || async move {
        let now = readiness();
        match &now {
            _ if told.lock().await.replace(now.clone()).as_ref() == Some(&now) => {}
            Ok(()) => tracing::info!("ready"),
            Err(why) => tracing::warn!("not ready: {why}"),
        }
        now.map_or_else(
            |why| (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
            |()| (StatusCode::OK, "ok\n".into()),
        )
    };
    let scrape = move || async move {
        // Readiness is a metric too.
        let _ = refresh();
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics.render())
    };
    let router = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    let server = ConnectionLimit::listen(listen, ConnectionLimit::new(MAX_CONNECTIONS))
        .with_context(|| format!("cannot listen on {listen}"))?;
    let visit = async |Extension(connection): Extension<Connection>, request: Request, next: Next| {
        connection.serve(next.run(request)).await
    };
    tokio::spawn(server.serve(router.layer(from_fn(visit)).into_make_service()));
    Ok(())
}
