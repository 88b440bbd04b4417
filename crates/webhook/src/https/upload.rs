//! Reads a request's body. Large ones share a fixed amount of memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use berth_core::{Cause, Refusal, Text, bounded};
use futures::StreamExt;
use tokio::sync::watch;

use crate::review::malformed;

/// An object can reach 3 MiB, and the review of an update holds two.
const MAX_BODY: usize = 8 << 20;
/// A body up to this size never waits for memory. Larger ones share [`BUDGET`].
const SMALL_BODY: usize = 32 << 10;
const BUDGET: usize = 2 * MAX_BODY;
/// A large body that takes longer to arrive gives its memory up as soon as another waits for some.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) type Unread = (StatusCode, Refusal);

pub(crate) fn too_slow() -> Unread {
    (StatusCode::REQUEST_TIMEOUT, Refusal::new(Cause::Busy, "the request's body was not read in time"))
}

struct Upload {
    peer: IpAddr,
    namespace: Text,
    size: usize,
    granted: bool,
}

#[derive(Default)]
struct Queue {
    /// In order of arrival.
    uploads: BTreeMap<u64, Upload>,
    count: u64,
}

impl Queue {
    /// The peer that holds the least goes first, and of its namespaces the one that wants the least. Of equals the
    /// newest does, so that a crowd of stalled uploads is not waited for one by one. A body keeps its memory until it is
    /// answered, so a namespace gets a second only within half of what the others leave.
    fn grant(&mut self) {
        loop {
            let (mut used, mut peers) = (0, BTreeMap::<_, usize>::new());
            let (mut tenants, mut holdings) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
            for Upload { peer, namespace, size, granted } in self.uploads.values() {
                let held = if *granted { *size } else { 0 };
                used += held;
                *peers.entry(peer).or_default() += held;
                *tenants.entry((peer, namespace)).or_default() += size;
                *holdings.entry(namespace).or_default() += held;
            }
            let is_fair = |upload: &Upload| match holdings[&upload.namespace] {
                0 => true,
                held => 2 * (held + upload.size) <= BUDGET - (used - held),
            };
            let waiting = self.uploads.iter().filter(|(_, upload)| !upload.granted && is_fair(upload));
            let next = waiting.min_by_key(|(id, upload)| {
                (peers[&upload.peer], tenants[&(&upload.peer, &upload.namespace)], Reverse(**id))
            });
            let next = next.filter(|(_, upload)| used + upload.size <= BUDGET).map(|(id, _)| *id);
            let Some(next) = next.and_then(|id| self.uploads.get_mut(&id)) else { return };
            next.granted = true;
        }
    }
}

#[derive(Default)]
pub(crate) struct Uploads(watch::Sender<Queue>);

/// A place in the line, and then the memory.
pub(crate) struct Share<'a>(&'a Uploads, u64);

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|queue| {
            queue.uploads.remove(&self.1);
            queue.grant();
        });
    }
}

/// The namespace of the review that starts like this. The API server writes it before the object.
fn namespace_of(start: &[u8]) -> Text {
    let start = String::from_utf8_lossy(start);
    let rest = start.split_once(r#""namespace":""#).map_or("", |(_, rest)| rest);
    bounded(rest.split('"').next().unwrap_or_default(), 63)
}

impl Uploads {
    async fn share(&self, peer: IpAddr, namespace: Text, size: usize) -> Share<'_> {
        let mut share = Share(self, 0);
        self.0.send_modify(|queue| {
            queue.count += 1;
            share.1 = queue.count;
            queue.uploads.insert(queue.count, Upload { peer, namespace, size, granted: false });
            queue.grant();
        });
        let _ =
            self.0.subscribe().wait_for(|queue| queue.uploads.get(&share.1).is_some_and(|upload| upload.granted)).await;
        share
    }

    async fn outstayed(&self) {
        tokio::time::sleep(PATIENCE).await;
        let _ = self.0.subscribe().wait_for(|queue| queue.uploads.values().any(|upload| !upload.granted)).await;
    }

    pub async fn read(&self, peer: IpAddr, body: Body) -> Result<(Vec<u8>, Option<Share<'_>>), Unread> {
        let stated = body.size_hint().exact().map_or(MAX_BODY, |size| size.try_into().unwrap_or(usize::MAX));
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        // Returns whether the body has ended within `limit`. It keeps nothing past that but the chunk that crossed it.
        let mut fill = async |bytes: &mut Vec<u8>, limit: usize| {
            while let Some(chunk) = chunks.next().await {
                bytes.extend_from_slice(&chunk.map_err(|error| (StatusCode::BAD_REQUEST, malformed(error)))?);
                if bytes.len() > limit {
                    return Ok(false);
                }
            }
            Ok::<_, Unread>(true)
        };
        if fill(&mut bytes, SMALL_BODY).await? {
            return Ok((bytes, None));
        }
        if stated <= MAX_BODY {
            let share = self.share(peer, namespace_of(&bytes), stated).await;
            bytes.reserve_exact(stated.saturating_sub(bytes.len()));
            let ended = tokio::select! {
                biased;
                ended = fill(&mut bytes, MAX_BODY) => ended?,
                () = self.outstayed() => return Err(too_slow()),
            };
            if ended {
                return Ok((bytes, Some(share)));
            }
        }
        // The rest is read and dropped, or its sender would never see the refusal.
        drop(bytes);
        while !fill(&mut Vec::new(), 0).await? {}
        Err((
            StatusCode::PAYLOAD_TOO_LARGE,
            Refusal::new(Cause::Malformed, "the request's body is over the limit of 8 MiB"),
        ))
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use futures::stream;
    use tokio::time::Instant;

    use super::*;

    /// A body of no stated length, which takes half of the memory.
    fn body(namespace: &str, stalls: bool) -> Body {
        let start = format!(r#"{{"request":{{"namespace":"{namespace}","name":"{}"#, "x".repeat(SMALL_BODY));
        Body::from_stream(stream::iter([Ok::<_, std::io::Error>(start)]).chain(stream::pending().take(stalls.into())))
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_of_stalled_uploads_delays_another_by_one_patience_at_most() {
        let (one, other) = (IpAddr::from([192, 0, 2, 1]), IpAddr::from([192, 0, 2, 2]));
        // The honest upload comes after 50 of the crowd. Unless it has their peer and namespace, 50 more come after it.
        for (peer, namespace, later, delay) in
            [(other, "noisy", 50, PATIENCE), (one, "quiet", 50, Duration::ZERO), (one, "noisy", 0, PATIENCE)]
        {
            let (uploads, began) = (Uploads::default(), Instant::now());
            let crowd = |count| join_all((0..count).map(|_| uploads.read(one, body("noisy", true))));
            let all = async {
                tokio::select! {
                    biased;
                    _ = crowd(50) => None,
                    read = uploads.read(peer, body(namespace, false)) => read.ok().map(|_| began.elapsed()),
                    _ = crowd(later), if later > 0 => None,
                }
            };
            assert_eq!(all.await, Some(delay), "{peer} {namespace}");
            assert!(uploads.0.borrow().uploads.is_empty());
        }
    }

    #[test]
    fn reviews_that_wait_for_their_answers_leave_memory_for_other_namespaces() {
        let mut queue = Queue::default();
        for (id, namespace) in (0..).zip(["a", "b", "c"].into_iter().flat_map(|name| [name; 20])) {
            let (peer, namespace) = ([192, 0, 2, id as u8 % 3].into(), namespace.into());
            queue.uploads.insert(id, Upload { peer, namespace, size: 1 << 20, granted: false });
            queue.grant();
        }
        let granted = |name| queue.uploads.values().filter(|upload| upload.granted && upload.namespace == name).count();
        assert_eq!(["a", "b", "c"].map(granted), [8, 4, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_upload_keeps_its_memory_while_nobody_else_wants_any() {
        let (uploads, peer) = (Uploads::default(), IpAddr::from([192, 0, 2, 1]));
        assert!(tokio::time::timeout(5 * PATIENCE, uploads.read(peer, body("a", true))).await.is_err());
    }
}
