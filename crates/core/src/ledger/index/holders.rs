//! Finds entries by their holder.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Cached, Index, StoredEntry};
use crate::{BlockId, HolderKey, Kind};

/// Each holder's Blocks in order, with a bit for each value that it has there.
#[derive(Debug, Default)]
pub(super) struct Holders(BTreeMap<HolderKey, Vec<(Arc<BlockId>, u64)>>);

impl Holders {
    pub fn set(&mut self, key: &HolderKey, id: &Arc<BlockId>, number: u128, holds: bool) {
        let (blocks, bit) = (self.0.entry(key.clone()).or_default(), 1 << (number % crate::BLOCK_SIZE));
        match blocks.binary_search_by(|(other, _)| other.cmp(id)) {
            Ok(at) if holds => blocks[at].1 |= bit,
            Ok(at) if blocks[at].1 == bit => drop(blocks.remove(at)),
            Ok(at) => blocks[at].1 &= !bit,
            Err(at) if holds => blocks.insert(at, (id.clone(), bit)),
            Err(_) => {}
        }
        if blocks.is_empty() {
            self.0.remove(key);
        }
    }
}

fn offsets(bits: u64) -> impl Iterator<Item = u128> {
    let rests = std::iter::successors(Some(bits), |rest| Some(rest & rest.checked_sub(1)?));
    rests.take_while(|rest| *rest != 0).map(|rest| rest.trailing_zeros().into())
}

impl Index {
    /// The holders in a namespace that have this kind and a name starting with `prefix`.
    pub fn holders_named(&self, namespace: &str, kind: &Kind, prefix: &str) -> BTreeSet<HolderKey> {
        self.named(namespace, kind, prefix).cloned().collect()
    }

    pub(crate) fn named<'a>(
        &'a self,
        namespace: &str,
        kind: &Kind,
        prefix: &str,
    ) -> impl Iterator<Item = &'a HolderKey> {
        let keys = self.holders.0.range(HolderKey::first(namespace, Some(kind.clone()), prefix)..).map(|(key, _)| key);
        keys.take_while(move |key| {
            key.namespace == namespace
                && key.kind == *kind
                && key.name.exact().is_some_and(|name| name.starts_with(prefix))
        })
    }

    /// A holder's stored entries.
    pub fn lines_of<'a>(&'a self, key: &HolderKey) -> impl Iterator<Item = StoredEntry<'a>> {
        let blocks = self.holders.0.get(key).into_iter().flatten();
        let blocks = blocks.filter_map(|(id, bits)| Some((self.blocks.get(id)?, *bits)));
        let lines = blocks.flat_map(|(cached, bits)| offsets(bits).flat_map(|at| cached.holding(cached.id.first + at)));
        lines.filter(move |line| line.entry.holder.has_key(key))
    }

    pub(super) fn blocks_of(&self, namespace: &str) -> BTreeSet<&Arc<BlockId>> {
        let holders = self.holders.0.range(HolderKey::first(namespace, None, "")..);
        holders.take_while(|(key, _)| key.namespace == namespace).flat_map(|(_, all)| all).map(|(id, _)| id).collect()
    }

    /// The stored entries of a namespace, in order of value.
    pub fn lines_within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = StoredEntry<'a>> {
        let lines = self.blocks_of(namespace).into_iter().filter_map(|id| self.blocks.get(id)).flat_map(Cached::lines);
        lines.filter(move |line| line.entry.holder.namespace == namespace)
    }
}
