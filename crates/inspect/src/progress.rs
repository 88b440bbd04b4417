//! One line that shows a long wait on a terminal. Where standard error is not one, it shows nothing.

use std::cell::Cell;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};

const TICK: Duration = Duration::from_millis(250);
const CLEAR: &str = "\r\u{1b}[K";

pub fn is_shown() -> bool {
    std::io::stderr().is_terminal()
}

/// Shows `label`, which gets the time so far, until `work` ends. Work that takes under a second shows nothing.
pub async fn during<T>(label: impl Fn(Duration) -> String, work: impl Future<Output = T>) -> T {
    let (began, mut work, mut has_shown) = (Instant::now(), std::pin::pin!(work), false);
    loop {
        match tokio::time::timeout(TICK, &mut work).await {
            Ok(result) => {
                eprint!("{}", if has_shown { CLEAR } else { "" });
                return result;
            }
            Err(_) if is_shown() && began.elapsed() >= 4 * TICK => {
                eprint!("{CLEAR}{}", label(began.elapsed()));
                has_shown = true;
            }
            Err(_) => {}
        }
    }
}

/// Runs the jobs, some at once, and shows how many are done. The results come in the order in which they end.
pub async fn each<T>(what: &str, jobs: Vec<impl Future<Output = T>>, at_once: usize) -> Vec<T> {
    let (all, done) = (jobs.len(), Cell::new(0));
    let results = stream::iter(jobs).buffer_unordered(at_once).inspect(|_| done.set(done.get() + 1));
    during(|_| format!("{what}: {} of {all}", done.get()), results.collect()).await
}
