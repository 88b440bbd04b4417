//! Waiting on a condition, with a deadline.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};

/// Polling starts fast and slows down to this, as many tests wait at once.
const POLL: Duration = Duration::from_millis(150);

/// Polls until `check` succeeds. The limit is far beyond what is expected, and is no measure of speed.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(60, what, check).await
}

pub async fn eventually_within<T>(seconds: u64, what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let mut pause = POLL / 8;
    loop {
        pause = POLL.min(pause * 3 / 2);
        match check().await {
            Err(_) if Instant::now() < deadline => sleep(pause).await,
            result => return result.with_context(|| format!("waited {seconds} s until {what}")),
        }
    }
}

/// Fails as soon as `check` does, and otherwise goes on checking for the whole time. That proves nothing of a process
/// that is stuck, so a test also shows that Berth does something else meanwhile.
pub async fn never_within(seconds: u64, what: &str, mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < deadline {
        check().await.with_context(|| format!("it happened that {what}"))?;
        sleep(POLL).await;
    }
    Ok(())
}
