//! Lists some objects, then follows their changes, for ever.
//!
//! kube-runtime's watcher holds whole pages in memory, stops at an object that it cannot decode, and does not notice a
//! restored etcd.

use std::convert::Infallible;
use std::time::Duration;

use berth_api::Resource;
use berth_core::Version;
use futures::{AsyncBufReadExt, TryStreamExt};
use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::client::error::root_cause;
use crate::client::{Cluster, JSON};
use crate::{ApiError, Backoff, Scope};

/// How long one watch request lasts. A connection that died silently is noticed a few seconds after that.
const WATCH_SECONDS: u64 = 30;

#[derive(Clone, Copy, Debug)]
pub enum Event<T> {
    /// A consistent list begins. One that fails begins again without an end.
    ListBegins,
    Listed(T),
    /// Whatever was not listed is gone, and no event will say so.
    ListEnds(Version),
    Applied(T),
    /// The object as it last was.
    Deleted(T),
}

impl<T> Event<T> {
    /// The same event, about a part of its object.
    pub fn view<'a, U>(&'a self, part: impl FnOnce(&'a T) -> U) -> Event<U> {
        match self {
            Self::ListBegins => Event::ListBegins,
            Self::Listed(object) => Event::Listed(part(object)),
            Self::ListEnds(version) => Event::ListEnds(*version),
            Self::Applied(object) => Event::Applied(part(object)),
            Self::Deleted(object) => Event::Deleted(part(object)),
        }
    }

    /// Reads the event's object. `None` if `read` has no use for it.
    pub fn read<U>(self, read: impl FnOnce(T) -> Option<U>) -> Option<Event<U>> {
        match self {
            Self::ListBegins => Some(Event::ListBegins),
            Self::Listed(object) => read(object).map(Event::Listed),
            Self::ListEnds(version) => Some(Event::ListEnds(version)),
            Self::Applied(object) => read(object).map(Event::Applied),
            Self::Deleted(object) => read(object).map(Event::Deleted),
        }
    }
}

/// An optional kind whose CRD is absent is an empty list, until the CRD appears.
pub async fn follow(cluster: &Cluster, scope: &Scope, mut sink: impl FnMut(Event<&str>)) -> Infallible {
    let (mut position, mut backoff) = (None, Backoff::default());
    let mut in_doubt = false;
    loop {
        if std::mem::take(&mut in_doubt) && is_lost(cluster, scope, position).await {
            tracing::info!(
                kind = scope.resource.kind,
                "a watch has expired, as etcd may have gone back; listing again"
            );
            position = None;
        }
        let step = match position.as_mut() {
            Some(version) => {
                let (from, began) = (*version, tokio::time::Instant::now());
                let watched = watch(cluster, scope, version, &mut sink).await;
                in_doubt = *version == from || began.elapsed().as_secs() < WATCH_SECONDS / 2;
                watched
            }
            None => list(cluster, scope, &mut sink).await.map(|version| position = version),
        };
        let Err(error) = step else {
            backoff = Backoff::default();
            continue;
        };
        if matches!(error, ApiError::NotInstalled(_)) || matches!(error.code(), Some(404 | 410)) {
            position = None;
        }
        if error.code() == Some(410) {
            tracing::info!(kind = scope.resource.kind, "a watch has expired; listing again");
        }
        in_doubt = true;
        let pause = backoff.next(Duration::from_secs(2));
        if backoff.failures > 1 && backoff.failures.is_power_of_two() {
            tracing::warn!(kind = scope.resource.kind, %error, "cannot watch; retrying");
        }
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// Whether etcd has gone back to a snapshot, or may have while no API server answered. A watch from a version that it
/// has yet to reach again is not refused: it stays silent, and skips all that happens until then.
async fn is_lost(cluster: &Cluster, scope: &Scope, position: Option<Version>) -> bool {
    let Some(position) = position else { return false };
    match cluster.present_version(scope).await {
        Ok(present) => present < position,
        Err(error) => error.code() != Some(429),
    }
}

async fn list(
    cluster: &Cluster,
    scope: &Scope,
    sink: &mut impl FnMut(Event<&str>),
) -> Result<Option<Version>, ApiError> {
    sink(Event::ListBegins);
    let version = cluster.list(scope, |json| sink(Event::Listed(json))).await?;
    sink(Event::ListEnds(version.unwrap_or_default()));
    if version.is_none() {
        let crd = Scope::from(Resource::CRD).named(&scope.resource.crd_name()).metadata_only();
        while !stream(cluster, &crd, Version(0), |_, _| false).await? {}
    }
    Ok(version)
}

async fn watch(
    cluster: &Cluster,
    scope: &Scope,
    version: &mut Version,
    sink: &mut impl FnMut(Event<&str>),
) -> Result<(), ApiError> {
    #[derive(Deserialize)]
    struct Versioned {
        metadata: Position,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Position {
        resource_version: String,
    }
    let from = *version;
    let each = |kind: &str, json: &str| {
        let reached = serde_json::from_str::<Versioned>(json)
            .ok()
            .and_then(|object| object.metadata.resource_version.parse().ok());
        *version = reached.map_or(*version, Version);
        match kind {
            "ADDED" | "MODIFIED" => sink(Event::Applied(json)),
            "DELETED" => sink(Event::Deleted(json)),
            _ => {}
        }
        true
    };
    let started = tokio::time::Instant::now();
    stream(cluster, scope, from, each).await.map_err(|error| cluster.doubt(scope.resource, error))?;
    // A server that is shutting down closes each watch at once.
    tokio::time::sleep_until(started + Duration::from_millis(200)).await;
    Ok(())
}

/// One watch request, from a version or from the present state. Returns whether `each` asked to stop it.
async fn stream(
    cluster: &Cluster,
    scope: &Scope,
    from: Version,
    mut each: impl FnMut(&str, &str) -> bool,
) -> Result<bool, ApiError> {
    #[derive(Deserialize)]
    struct Line<'a> {
        #[serde(rename = "type")]
        kind: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let (seconds, version) = (WATCH_SECONDS.to_string(), from.0.to_string());
    let bookmarks = if from.0 == 0 { "false" } else { "true" };
    let query = [
        ("watch", "true"),
        ("allowWatchBookmarks", bookmarks),
        ("timeoutSeconds", &seconds),
        ("resourceVersion", &version),
    ];
    let run = async {
        let (url, accept) = (cluster.url(scope, &[], &query).await?, scope.accept("PartialObjectMetadata"));
        let body = cluster.open(Method::GET, &url, (&accept, JSON), Vec::new()).await?;
        let mut lines = body.into_data_stream().map_err(std::io::Error::other).into_async_read().lines();
        while let Some(line) = lines.try_next().await.map_err(|error| ApiError::Unreachable(root_cause(&error)))? {
            match serde_json::from_str(&line)? {
                Line { kind: "ERROR", object } => return Err(ApiError::from_status(500, object.get())),
                Line { kind, object } if !each(kind, object.get()) => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    };
    let limit = Duration::from_secs(WATCH_SECONDS + 5);
    tokio::time::timeout(limit, run).await.unwrap_or(Err(ApiError::Timeout(limit)))
}
