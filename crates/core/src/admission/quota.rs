//! `maxPerNamespace`.

use std::collections::{BTreeMap, BTreeSet};

use super::Planner;
use super::pick_address::Source;
use crate::{Catalog, Cause, Refusal, Text, Value, quote};

/// The values that a namespace has in one space, and how many of them each quota counts. Those of no pool are `None`.
#[derive(Default)]
pub(super) struct Held {
    numbers: BTreeSet<u128>,
    counts: BTreeMap<Option<Text>, usize>,
}

impl Held {
    fn add(&mut self, value: &Value, catalog: &Catalog) {
        if !self.numbers.insert(value.number) {
            return;
        }
        let mut pools = catalog.covering(value).map(|pool| Some(pool.key.name.clone())).peekable();
        let outside = pools.peek().is_none().then_some(None);
        pools.chain(outside).for_each(|pool| *self.counts.entry(pool).or_default() += 1);
    }
}

impl<'a> Planner<'a> {
    /// Takes in a value that the plan claims.
    pub(super) fn count_held(&mut self, value: &Value) {
        if let Some(held) = self.held.get_mut(&value.space) {
            held.add(value, self.catalog);
        }
    }

    /// Whether the namespace may have one more of the pool's values, or as many again of those `outside` every pool.
    pub(super) fn check_quota(&mut self, pool: Source<'a>, outside: bool) -> Result<(), Refusal> {
        let Some(limit) = pool.gives.max_per_namespace else { return Ok(()) };
        let (space, namespace) = (&pool.gives.space, &self.new.holder.namespace);
        let held = self.held.entry(space.clone()).or_insert_with(|| {
            let stored = self.index.entries_in(namespace, space).map(|entry| space.value(entry.number));
            let planned = self.claimed.iter().filter(|value| value.space == *space).cloned();
            let mut held = Held::default();
            stored.chain(planned).for_each(|value| held.add(&value, self.catalog));
            held
        });
        let count = held.counts.get(&Some(pool.key.name.clone()).filter(|_| !outside)).copied().unwrap_or(0);
        if count < limit as usize {
            return Ok(());
        }
        let (namespace, pool, which) = (quote(namespace), &pool.key, if outside { " outside the pools" } else { "" });
        let has = if count == limit as usize {
            format!("all {limit} values{which}")
        } else {
            format!("{count} values{which}, more than the {limit}")
        };
        let message = format!("namespace {namespace} has {has} that {pool} allows it; raise spec.maxPerNamespace");
        Err(Refusal::new(Cause::Quota, message))
    }
}
