//! What each namespace has pending.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Index, Uptime};
use crate::{BlockId, Entry, Space, Text, Values, size};

impl Index {
    fn pending_blocks(&self, namespace: &Text) -> impl Iterator<Item = (&BlockId, u16)> {
        let first = (namespace.clone(), Arc::new(BlockId { space: Space::Mac, first: 0 }));
        self.pending
            .range(first..)
            .take_while(move |((other, _), _)| other == namespace)
            .map(|((_, id), n)| (&**id, *n))
    }

    fn pending_unstored(&self, namespace: &Text) -> impl Iterator<Item = (&Space, &Entry)> {
        self.unstored(move |_, entry| entry.holder.namespace == *namespace && !entry.is_bound())
    }

    /// How many entries a namespace has pending, stored or reserved, and in which Blocks.
    pub(crate) fn count_pending(&self, namespace: &Text) -> (usize, BTreeSet<BlockId>) {
        let stored = self.pending_blocks(namespace).map(|(id, count)| (id.clone(), usize::from(count)));
        let reserved =
            self.pending_unstored(namespace).map(|(space, entry)| (BlockId::of(&space.value(entry.number)), 1));
        let (ids, counts): (_, Vec<_>) = stored.chain(reserved).unzip();
        (counts.iter().sum(), ids)
    }

    /// Those entries, each with when it was first seen stored.
    pub(crate) fn pending(&self, namespace: &Text) -> impl Iterator<Item = (&Space, &Entry, Option<Uptime>)> {
        let lines =
            self.pending_blocks(namespace).filter_map(|(id, _)| self.blocks.get(id)).flat_map(|cached| cached.lines());
        let lines = lines.filter(move |line| !line.entry.is_bound() && line.entry.holder.namespace == *namespace);
        let stored = lines.map(|line| (&line.id.space, line.entry, Some(line.stamp.since)));
        stored.chain(self.pending_unstored(namespace).map(|(space, entry)| (space, entry, None)))
    }

    /// A namespace's bound entries in a space that were first seen within `time` before `now`.
    pub(crate) fn newly_bound(
        &self,
        namespace: &Text,
        space: &Space,
        time: Duration,
        now: Uptime,
    ) -> impl Iterator<Item = &Entry> {
        let blocks =
            self.blocks.values().filter(move |cached| now < cached.changed + time && cached.id.space == *space);
        let young = blocks.flat_map(|cached| cached.lines()).filter(move |line| now < line.stamp.since + time);
        young.map(|line| line.entry).filter(move |entry| entry.is_bound() && entry.holder.namespace == *namespace)
    }

    /// How many values of `within` may be picked. It counts no further than `enough`.
    pub(crate) fn count_free_to(&self, space: &Space, within: &Values, enough: usize) -> usize {
        let (none, mut free) = (Values::default(), 0usize);
        let taken = self.taken.get(space).unwrap_or(&none);
        for gap in within.ranges().flat_map(|range| taken.gaps(range)) {
            free = free.saturating_add(size(&gap).try_into().unwrap_or(usize::MAX));
            if free >= enough + self.reserved.len() {
                return enough;
            }
        }
        let reserved = self.unstored(|other, entry| other == space && within.contains(entry.number));
        free.saturating_sub(reserved.count()).min(enough)
    }
}
