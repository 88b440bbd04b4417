//! Adopt before picking: what a pool may give while it is not Ready.

use super::Planner;
use crate::{Cause, Coverage, Pool, Refusal};

pub(super) fn not_ready<T>(pool: &Pool<T>) -> Refusal {
    let why = "is not Ready: the reconciler has yet to record the values that are in use; retry in a moment";
    Refusal { pool: Some(pool.key.clone()), ..Refusal::new(Cause::NotReady, format!("{} {why}", pool.key)) }
}

pub(super) fn check_unpaused<T>(pool: &Pool<T>) -> Result<(), Refusal> {
    let why = || format!("{} is paused; supply the value, or unset spec.paused", pool.key);
    if pool.paused { Err(Refusal::new(Cause::Paused, why())) } else { Ok(()) }
}

impl<'a> Planner<'a> {
    /// `None` for a Ready pool. Of one that was Ready before an edit, what it has covered all along. Any other is
    /// refused.
    pub(super) fn coverage<T>(&self, pool: &Pool<T>) -> Result<Option<&'a Coverage>, Refusal> {
        if pool.ready { Ok(None) } else { self.catalog.edited.get(&pool.key).map(Some).ok_or_else(|| not_ready(pool)) }
    }

    /// Checks that the pool is Ready, or has covered this workload and what it `needs` all along.
    pub(super) fn check_ready<T>(&self, pool: &Pool<T>, needs: impl Fn(&Coverage) -> bool) -> Result<(), Refusal> {
        let covers =
            |covered: &Coverage| covered.has_workload(self.new, &self.request.namespace.labels) && needs(covered);
        if self.coverage(pool)?.is_none_or(covers) { Ok(()) } else { Err(not_ready(pool)) }
    }
}
