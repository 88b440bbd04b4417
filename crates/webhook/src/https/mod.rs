//! The routes, and the limits on a request's time and on a namespace's share of it.

pub(crate) mod connections;
pub(crate) mod tls;
pub(crate) mod upload;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use axum::extract::{Request as HttpRequest, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use berth_api::crds::pools;
use berth_api::kinds;
use berth_core::{Cause, Refusal, bounded, quote};
use futures::FutureExt;
use tokio::time::Instant;
use tracing::Instrument;

use crate::Webhook;
use crate::https::connections::Connection;
use crate::https::upload::too_slow;
use crate::review::{Answer, Request, response};

#[derive(Clone, Copy)]
enum Route {
    Mutate,
    Validate,
    Advise { is_skipped: bool },
    Explain { sees_all: bool },
}

pub(crate) fn router(webhook: Arc<Webhook>) -> Router {
    // In a task of its own, an admission runs on to its take-back even if the caller hangs up.
    let handler = |route| {
        post(
            move |State(webhook): State<Arc<Webhook>>,
                  Extension(connection): Extension<Connection>,
                  request: HttpRequest| async move {
                let handled = tokio::spawn(async move { handle(&webhook, route, &connection, request).await }).await;
                handled.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
            },
        )
    };
    Router::new()
        .route("/mutate", handler(Route::Mutate))
        // A version that knows no reservations would admit them unchecked on the usual path. Here it answers 404.
        .route("/reserve", handler(Route::Mutate))
        .route("/validate", handler(Route::Validate))
        .route("/advise", handler(Route::Advise { is_skipped: false }))
        .route("/advise-skipped", handler(Route::Advise { is_skipped: true }))
        .route("/explain", handler(Route::Explain { sees_all: false }))
        .route("/explain-all", handler(Route::Explain { sees_all: true }))
        .with_state(webhook)
}

/// How long there is to answer. The API server rounds its own deadline up to a second.
fn budget(query: Option<&str>) -> Duration {
    let stated = query.unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("timeout="));
    let timeout = stated.and_then(|text| humantime::parse_duration(text).ok()).unwrap_or(Duration::from_secs(10));
    let timeout = timeout.min(Duration::from_secs(30));
    timeout.saturating_sub(Duration::from_millis(1250)).max(timeout / 2)
}

async fn handle(webhook: &Webhook, route: Route, connection: &Connection, request: HttpRequest) -> Response {
    let started = Instant::now();
    let deadline = started + budget(request.uri().query());
    connection.arrive();
    let body = tokio::time::timeout_at(deadline, webhook.uploads.read(connection.peer, request.into_body())).await;
    let body = body.unwrap_or_else(|_| Err(too_slow()));
    let request = body
        .as_ref()
        .map_err(Clone::clone)
        .and_then(|(body, _)| Request::parse(body).map_err(|why| (StatusCode::BAD_REQUEST, why)));
    let (status, uid, kind, answer) = match &request {
        Ok(request) => {
            let answer =
                connection.serve(in_turn(webhook, request, deadline, review(webhook, route, request, deadline))).await;
            (StatusCode::OK, request.uid.as_str(), kind_label(request), answer)
        }
        Err((status, refusal)) => {
            tracing::warn!(reason = %refusal, "refused a request");
            (*status, "", "other", Err(refusal.clone()))
        }
    };
    if matches!(route, Route::Mutate | Route::Validate) {
        let outcome = answer.as_ref().map_or_else(|refusal| refusal.cause.word(), |_| "allowed");
        webhook.metrics.admissions.with_label_values(&[kind, outcome]).inc();
        webhook.metrics.duration.with_label_values(&[kind]).observe(started.elapsed().as_secs_f64());
    }
    let mut response = (status, Json(response(uid, &answer))).into_response();
    if webhook.draining.load(Ordering::Relaxed) {
        // Sends the API server to another replica, without the race that closing an idle connection has.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Starts a namespace's reviews one at a time, and lets all other work go on between them. The start is where a review
/// is parsed and planned, so a tenant with many heavy ones delays another's by one of them at each step.
async fn in_turn(
    webhook: &Webhook,
    request: &Request<'_>,
    deadline: Instant,
    review: impl Future<Output = Answer>,
) -> Answer {
    let busy = |why| Refusal::new(Cause::Busy, format!("Berth has {why} of this namespace; retry in a moment"));
    let namespace = bounded(&request.namespace, 63);
    let _place = webhook.reviews.enter(&namespace).now_or_never().ok_or_else(|| busy("too many reviews"))?;
    let turn = tokio::time::timeout_at(deadline, webhook.turns.enter(&namespace)).await;
    let (turn, mut review) = (turn.map_err(|_| busy("not yet reached this review among those"))?, pin!(review));
    tokio::task::yield_now().await;
    if let Poll::Ready(answer) = futures::poll!(&mut review) {
        return answer;
    }
    drop(turn);
    review.await
}

/// The kind as one of a fixed set, since the request's own text could be anything.
fn kind_label(request: &Request<'_>) -> &'static str {
    let workload = kinds::find(&request.kind.group, &request.kind.kind).map(|adapter| adapter.holder.as_str());
    workload.or_else(|| pools::kind_named(&request.kind.kind).map(|kind| kind.as_str())).unwrap_or("other")
}

async fn review(webhook: &Webhook, route: Route, request: &Request<'_>, deadline: Instant) -> Answer {
    let object = quote(&format!("{:.80}/{:.80}", request.namespace.as_str(), request.name.as_str()));
    let span = tracing::info_span!(
        "review",
        kind = kind_label(request),
        object = object.trim_matches('"'),
        dry_run = request.dry_run
    );
    let answer = match route {
        Route::Mutate => webhook.mutate(request, deadline).instrument(span.clone()).await,
        Route::Validate => webhook.validate(request).await,
        Route::Advise { is_skipped } => webhook.advise(request, is_skipped),
        Route::Explain { sees_all } => {
            return Err(Refusal::new(
                Cause::Malformed,
                webhook.inquire(request, sees_all, deadline).await?.to_string(),
            ));
        }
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
