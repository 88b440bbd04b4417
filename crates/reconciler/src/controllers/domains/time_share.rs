//! Keeps one namespace from holding up a loop that has to work on one object at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::Text;
use tokio::time::Instant;

const SHARE: Duration = Duration::from_secs(2);

/// The time that each namespace has had in one pass.
#[derive(Default)]
pub(super) struct TimeShare(BTreeMap<Text, Duration>);

impl TimeShare {
    /// `None` if the work has to wait for the next pass.
    pub async fn run<T>(&mut self, namespace: &Text, work: impl Future<Output = T>) -> Option<T> {
        let spent = Some(self.0.entry(namespace.clone()).or_default()).filter(|spent| **spent < SHARE)?;
        let (began, result) = (Instant::now(), work.await);
        *spent += began.elapsed();
        Some(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_the_namespace_that_has_had_its_share_waits() {
        let mut share = TimeShare::default();
        for (namespace, runs) in [("noisy", true), ("noisy", true), ("noisy", false), ("quiet", true)] {
            assert_eq!(share.run(&namespace.into(), tokio::time::sleep(SHARE / 2)).await.is_some(), runs);
        }
    }
}
