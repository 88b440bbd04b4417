//! Waiting on a condition, with a deadline.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};

const POLL: Duration = Duration::from_millis(50);

/// Polls until `check` succeeds. The limit is far beyond what is expected, and is no measure of speed.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(60, what, check).await
}

pub async fn eventually_within<T>(seconds: u64, what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        match check().await {
            Err(_) if Instant::now() < deadline => sleep(POLL).await,
            result => return result.with_context(|| format!("waited {seconds} s until {what}")),
        }
    }
}

/// Fails as soon as `check` does, and otherwise goes on checking for the whole time.
pub async fn never_within(seconds: u64, what: &str, mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < deadline {
        check().await.with_context(|| format!("it happened that {what}"))?;
        sleep(2 * POLL).await;
    }
    Ok(())
}
