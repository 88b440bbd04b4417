//! The routes, and the limits on a request's size and time.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Request as HttpRequest, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use berth_api::{adapter, pools};
use berth_core::{Cause, Refusal, quote};
use futures::StreamExt;
use tokio::sync::SemaphorePermit;
use tokio::time::Instant;
use tracing::Instrument;

use crate::Webhook;
use crate::review::{Answer, Request, malformed, response};

/// An object can reach 3 MiB, and the review of an update holds two.
const MAX_BODY: usize = 8 << 20;
/// A body up to this size never waits for memory. Larger ones share [`BODY_BUDGET`].
const SMALL_BODY: usize = 128 << 10;
pub(crate) const BODY_BUDGET: usize = 4 * MAX_BODY;

#[derive(Clone, Copy)]
enum Route {
    Mutate,
    Validate,
}

pub(crate) fn router(webhook: Arc<Webhook>) -> Router {
    // In a task of its own, an admission runs on to its take-back even if the caller hangs up.
    let handler = |route| {
        post(move |State(webhook): State<Arc<Webhook>>, request: HttpRequest| async move {
            let handled = tokio::spawn(async move { handle(&webhook, route, request).await }).await;
            handled.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
        })
    };
    Router::new()
        .route("/mutate", handler(Route::Mutate))
        .route("/validate", handler(Route::Validate))
        .with_state(webhook)
}

/// How long there is to answer. The API server rounds its own deadline up to a second.
fn budget(query: Option<&str>) -> Duration {
    let stated = query.unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("timeout="));
    let timeout = stated.and_then(|text| humantime::parse_duration(text).ok()).unwrap_or(Duration::from_secs(10));
    let timeout = timeout.min(Duration::from_secs(30));
    timeout.saturating_sub(Duration::from_millis(1250)).max(timeout / 2)
}

type Unread = (StatusCode, Refusal);

async fn read_body(webhook: &Webhook, request: HttpRequest) -> Result<(Bytes, Option<SemaphorePermit<'_>>), Unread> {
    let (mut chunks, mut body) = (request.into_body().into_data_stream(), Vec::new());
    let (mut size, mut permit) = (0, None);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| (StatusCode::BAD_REQUEST, malformed(error)))?;
        size += chunk.len();
        if size > SMALL_BODY && permit.is_none() {
            permit = webhook.bodies.acquire_many(MAX_BODY as u32).await.ok();
        }
        // The rest of a body that is too large is read and dropped, or its sender would never see the refusal.
        if size <= MAX_BODY {
            body.extend_from_slice(&chunk);
        }
    }
    if size > MAX_BODY {
        return Err((
            StatusCode::PAYLOAD_TOO_LARGE,
            Refusal::new(Cause::Malformed, "the request's body is over the limit of 8 MiB"),
        ));
    }
    drop(permit.as_mut().and_then(|permit| permit.split(MAX_BODY - size)));
    Ok((body.into(), permit))
}

async fn handle(webhook: &Webhook, route: Route, request: HttpRequest) -> Response {
    let started = Instant::now();
    let deadline = started + budget(request.uri().query());
    let slow =
        |_| Err((StatusCode::REQUEST_TIMEOUT, Refusal::new(Cause::Busy, "the request's body was not read in time")));
    let body = tokio::time::timeout_at(deadline, read_body(webhook, request)).await.unwrap_or_else(slow);
    let request = body
        .as_ref()
        .map_err(Clone::clone)
        .and_then(|(body, _)| Request::parse(body).map_err(|why| (StatusCode::BAD_REQUEST, why)));
    let (status, uid, kind, answer) = match &request {
        Ok(request) => {
            (StatusCode::OK, request.uid.as_str(), kind_label(request), review(webhook, route, request, deadline).await)
        }
        Err((status, refusal)) => {
            tracing::warn!(reason = %refusal, "refused a request");
            (*status, "", "other", Err(refusal.clone()))
        }
    };
    let outcome = answer.as_ref().map_or_else(|refusal| refusal.cause.word(), |_| "allowed");
    webhook.metrics.admissions.with_label_values(&[kind, outcome]).inc();
    webhook.metrics.duration.with_label_values(&[kind]).observe(started.elapsed().as_secs_f64());
    let mut response = (status, Json(response(uid, &answer))).into_response();
    if webhook.draining.load(Ordering::Relaxed) {
        // Sends the API server to another replica, without the race that closing an idle connection has.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// The kind as one of a fixed set, since the request's own text could be anything.
fn kind_label(request: &Request<'_>) -> &'static str {
    let workload = adapter::find(&request.kind.group, &request.kind.kind).map(|adapter| adapter.holder.as_str());
    workload.or_else(|| pools::kind_named(&request.kind.kind).map(|kind| kind.as_str())).unwrap_or("other")
}

async fn review(webhook: &Webhook, route: Route, request: &Request<'_>, deadline: Instant) -> Answer {
    let object = quote(&format!("{}/{}", request.namespace, request.name));
    let span = tracing::info_span!(
        "review",
        kind = kind_label(request),
        object = object.trim_matches('"'),
        dry_run = request.dry_run
    );
    let answer = match route {
        Route::Mutate => webhook.mutate(request, deadline).instrument(span.clone()).await,
        Route::Validate => webhook.validate(request),
    };
    if let Err(refusal) = &answer {
        tracing::info!(parent: &span, cause = refusal.cause.word(), reason = %refusal, "refused");
    }
    answer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_is_due_before_the_api_server_gives_up() {
        for (query, millis) in [
            (Some("timeout=10s"), 8750),
            (Some("a=b&timeout=1s"), 500),
            (Some("timeout=soon"), 8750),
            (Some("timeout=9h"), 28750),
            (None, 8750),
        ] {
            assert_eq!(budget(query), Duration::from_millis(millis), "{query:?}");
        }
    }
}
