//! Takes a plan's steps, each with a back-off of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_cluster::{Key, WorkQueue};
use tokio::time::Instant;

use crate::plan::Step;
use crate::table::{Route, Table, TableError};

const RETRY_LIMIT: Duration = Duration::from_secs(30);

impl Key for Step {}

/// A step's cause is whether its gateway is on a link. When that changes, as after a link flap, it is due at once.
pub(crate) type Steps = WorkQueue<Step, bool>;

/// A step that was tried, how that went, and whether it had failed before.
pub(crate) type Tried = (Step, Result<(), TableError>, bool);

/// `routes` is the list that the steps were planned from.
pub(crate) async fn take(queue: &mut Steps, table: &impl Table, steps: &[Step], routes: &[Route]) -> Vec<Tried> {
    let links: Vec<_> = routes.iter().filter(|route| route.gateway.is_none()).map(|route| route.destination).collect();
    let on_link =
        |step: &Step| step.parts().1.gateway.is_some_and(|gateway| links.iter().any(|link| link.contains(&gateway)));
    let (failed, now, mut tried) = (BTreeSet::from_iter(queue.backing_off().copied()), Instant::now(), Vec::new());
    queue.sync_all(steps.iter().map(|step| (*step, on_link(step))).collect(), now);
    while let Some(step) = queue.start(now) {
        if queue.causes().contains_key(&step) {
            let result = table.apply(&step).await;
            match result {
                Ok(()) => queue.reset_backoff(&step),
                Err(_) => queue.back_off(&step, Instant::now(), RETRY_LIMIT),
            }
            tried.push((step, result, failed.contains(&step)));
        }
        queue.finish(&step);
    }
    tried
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
        let (mut queue, link) = (Steps::new(1, Default::default()), [route("198.51.100.0/24", "")]);
        for (wait, routes, expected) in [
            (0, &[][..], &[false, true][..]),
            (49, &[], &[true]),
            (1, &[], &[false, true]),
            (99, &[], &[true]),
            (0, &link, &[false, true]),
        ] {
            tokio::time::advance(Duration::from_millis(wait)).await;
            let tried = take(&mut queue, &Picky, &steps, routes).await;
            assert_eq!(
                Vec::from_iter(
                    tried
                        .into_iter()
                        .map(|(step, result, _)| (step, result.is_ok()))
                        .collect::<std::collections::BTreeMap<_, _>>()
                        .into_values()
                ),
                expected,
                "after {wait} ms"
            );
        }
    }
}
