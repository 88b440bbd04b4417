//! What runs next, and when to try again.
//!
//! The [`WorkQueue`](crate::WorkQueue) is the one table of "again later". A [`Controller`](crate::Controller) runs a
//! function for each key that is due in one, and [`Triggers`](crate::Triggers) wake the loop that finds those keys.

pub(crate) mod controller;
pub(crate) mod fair;
pub(crate) mod triggers;
pub(crate) mod work_queue;

use std::time::Duration;

/// Pauses that double from 50 ms up to a limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    pub failures: u32,
}

impl Backoff {
    pub fn next(&mut self, limit: Duration) -> Duration {
        self.failures += 1;
        (Duration::from_millis(25) * (1 << self.failures.min(20))).min(limit)
    }
}
