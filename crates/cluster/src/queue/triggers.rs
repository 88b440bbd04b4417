//! What a loop waits on between its passes.

use std::time::Duration;

use futures::stream::{BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::Backoff;

const RETRY_LIMIT: Duration = Duration::from_secs(10);

const IDLE_LIMIT: Duration = Duration::from_secs(600);

/// The pause after a pass over all objects: `pace`, or more where the pass took so long that it would else use over a
/// twentieth of a core.
pub fn pause_after(pass: Duration, pace: Duration) -> Duration {
    (20 * pass).min(Duration::from_secs(5)).max(pace)
}

pub struct Triggers {
    sources: SelectAll<BoxStream<'static, ()>>,
    pace: Duration,
    /// How long the last pass has computed.
    spent: Duration,
    backoff: Backoff,
}

impl Triggers {
    /// Passes are at least `pace` apart, so a burst of changes costs few.
    pub fn paced(pace: Duration) -> Self {
        Self { sources: SelectAll::new(), pace, spent: Duration::ZERO, backoff: Backoff::default() }
    }

    pub fn on<T: Send + Sync + 'static>(mut self, changes: watch::Receiver<T>) -> Self {
        let next =
            |mut changes: watch::Receiver<T>| async move { changes.changed().await.ok().map(|()| ((), changes)) };
        self.sources.push(futures::stream::unfold(changes, next).boxed());
        self
    }

    /// Makes a pass now, and another after each change or ten minutes.
    pub async fn each(mut self, mut pass: impl FnMut()) -> std::convert::Infallible {
        loop {
            self.timed(&mut pass);
            self.wait(false, IDLE_LIMIT).await;
        }
    }

    /// Runs the part of a pass that goes through all objects. See [`pause_after`].
    pub fn timed<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let (began, result) = (Instant::now(), work());
        self.spent += began.elapsed();
        result
    }

    /// Waits for a change, but no longer than `limit`, or than a growing pause if the last pass `failed`.
    pub async fn wait(&mut self, failed: bool, limit: Duration) {
        if !failed {
            self.backoff = Backoff::default();
        }
        let limit = if failed { self.backoff.next(RETRY_LIMIT).min(limit) } else { limit };
        let pause = pause_after(std::mem::take(&mut self.spent), self.pace).min(limit.max(self.pace));
        tokio::time::sleep(pause).await;
        let _ = tokio::time::timeout(limit.saturating_sub(pause), self.sources.next()).await;
        while let Some(Some(())) = self.sources.next().now_or_never() {}
    }
}
