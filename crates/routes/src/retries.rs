//! Takes a plan's steps, each with a back-off of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_cluster::Backoff;
use tokio::time::Instant;

use crate::plan::Step;
use crate::table::{Route, Table, TableError};

const RETRY_LIMIT: Duration = Duration::from_secs(30);

struct Failing {
    backoff: Backoff,
    next: Instant,
    /// Whether the gateway was on a link. When that changes, as after a link flap, the step is due at once.
    on_link: bool,
}

#[derive(Default)]
pub(crate) struct Retries(BTreeMap<Step, Failing>);

/// A step that was tried, how that went, and whether it had failed before.
pub(crate) type Tried = (Step, Result<(), TableError>, bool);

impl Retries {
    /// `routes` is the list that the steps were planned from.
    pub async fn take(&mut self, table: &impl Table, steps: &[Step], routes: &[Route]) -> Vec<Tried> {
        let links: Vec<_> =
            routes.iter().filter(|route| route.gateway.is_none()).map(|route| route.destination).collect();
        let on_link = |step: &Step| {
            step.parts().1.gateway.is_some_and(|gateway| links.iter().any(|link| link.contains(&gateway)))
        };
        let (mut before, mut tried) = (std::mem::take(&mut self.0), Vec::new());
        for step in steps {
            let mut backoff = match before.remove(step) {
                Some(failing) if failing.on_link != on_link(step) => Backoff { failures: 1 },
                Some(failing) if Instant::now() < failing.next => {
                    self.0.insert(*step, failing);
                    continue;
                }
                failing => failing.map(|failing| failing.backoff).unwrap_or_default(),
            };
            let result = table.apply(step).await;
            tried.push((*step, result.clone(), backoff.failures > 0));
            if result.is_err() {
                let next = Instant::now() + backoff.next(RETRY_LIMIT);
                self.0.insert(*step, Failing { backoff, next, on_link: on_link(step) });
            }
        }
        tried
    }

    pub fn failing(&self) -> usize {
        self.0.len()
    }

    pub fn next(&self) -> Option<Instant> {
        self.0.values().map(|failing| failing.next).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It takes only routes through 192.0.2.1.
    struct Picky;

    impl Table for Picky {
        async fn list(&self) -> Result<Vec<Route>, TableError> {
            Ok(Vec::new())
        }

        async fn apply(&self, step: &Step) -> Result<(), TableError> {
            (step.parts().1.gateway == "192.0.2.1".parse().ok()).then_some(()).ok_or(TableError::Failed(String::new()))
        }

        fn changes(&self) -> tokio::sync::watch::Receiver<()> {
            tokio::sync::watch::channel(()).1
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_failing_step_backs_off_alone_until_its_link_appears() {
        let route = |destination: &str, gateway: &str| Route {
            destination: destination.parse().unwrap(),
            gateway: gateway.parse().ok(),
            metric: None,
            marked: true,
        };
        let steps = [Step::Add(route("10.0.1.0/24", "198.51.100.1")), Step::Add(route("10.0.2.0/24", "192.0.2.1"))];
        let (mut retries, link) = (Retries::default(), [route("198.51.100.0/24", "")]);
        for (wait, routes, expected) in [
            (0, &[][..], &[false, true][..]),
            (49, &[], &[true]),
            (1, &[], &[false, true]),
            (99, &[], &[true]),
            (0, &link, &[false, true]),
        ] {
            tokio::time::advance(Duration::from_millis(wait)).await;
            let tried = retries.take(&Picky, &steps, routes).await;
            assert_eq!(
                tried.iter().map(|(_, result, _)| result.is_ok()).collect::<Vec<_>>(),
                expected,
                "after {wait} ms"
            );
        }
    }
}
