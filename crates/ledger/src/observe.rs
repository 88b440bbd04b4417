//! Keeps the index current, and writes back what someone has taken out of the ledger by hand.

use std::convert::Infallible;

use berth_api::crds::block::{self, Stored};
use berth_api::{Head, Resource, kinds};
use berth_cluster::{Cluster, Event, follow};
use berth_core::{Block, BlockId, Change, HolderKey, Nonce, Seal, Text, Version};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::{Ledger, State};

impl Ledger {
    /// Watches and writes the cluster's Blocks.
    pub async fn run(&self, cluster: &Cluster) -> Infallible {
        let (scope, listed) = (Resource::BLOCK.into(), Notify::new());
        let sink = |event: Event<&str>| {
            event.read(|json| self.decode(json)).into_iter().for_each(|event| self.observe(event));
            if let Event::ListEnds(_) = event {
                listed.notify_waiters();
            }
        };
        let watches = async {
            loop {
                let contradicted = async {
                    listed.notified().await;
                    self.contradicted.notified().await;
                };
                tokio::select! {
                    biased;
                    () = contradicted => tracing::warn!("the watch of Blocks is out of step; listing again"),
                    never = follow(cluster, &scope, sink) => return never,
                }
            }
        };
        tokio::select! {
            biased;
            never = watches => never,
            never = self.write(cluster) => never,
        }
    }

    /// A seat Block's name does not tell its values, so one whose spec no longer does is looked for in the index.
    fn decode(&self, json: &str) -> Option<Stored> {
        block::decode(json).or_else(|| {
            let name = serde_json::from_str::<Head>(json).ok()?.metadata.name;
            self.read(|index| {
                index.blocks().find(|(id, ..)| id.name() == name).map(|(id, ..)| block::decode_as(id, json))
            })
        })
    }

    pub fn observe(&self, event: Event<Stored>) {
        let state = &mut *self.state.lock();
        match event {
            Event::ListBegins => {
                state.listed.clear();
                state.ahead.clear();
            }
            // Only what was learnt since the list began can be newer. Any other higher version is from before a restore
            // of etcd, and must give way.
            Event::Listed(stored) => {
                state.listed.insert(stored.id.clone());
                if !state.is_ahead_of(&stored) {
                    self.put(state, stored);
                }
            }
            Event::ListEnds(listed_at) => {
                let listed = std::mem::take(&mut state.listed);
                state.reach(listed_at);
                let gone =
                    state.index.blocks().filter(|(id, ..)| !listed.contains(id) && !state.ahead.contains_key(id));
                let gone: Vec<_> = gone.map(|(id, version, block)| (id.clone(), version, block.clone())).collect();
                for (id, version, block) in gone {
                    self.forget(state, &id, version);
                    // Whether it was emptied first, the list does not say. One from after a snapshot never was.
                    if version <= listed_at {
                        self.restore(state, id, block);
                    }
                }
                self.synced.send_replace(true);
            }
            Event::Applied(stored) => {
                let version = stored.version;
                self.learn(state, stored);
                state.reach(version);
            }
            Event::Deleted(Stored { id, version, block }) => {
                state.reach(version);
                self.forget(state, &id, version);
                self.restore(state, id, block);
            }
        }
    }

    /// The watch can lag behind this process's own reads and writes, and their replies behind the watch. A reply from
    /// before a delete that the watch has told of would bring back a Block that no event would ever remove.
    fn learn(&self, state: &mut State, stored: Stored) -> bool {
        // The watch skips a seat Block that makes no sense, so only a read can find that one.
        let unseen = || (stored.version > state.watched || stored.block.foreign) && !state.is_ahead_of(&stored);
        // Of one version, only a read or an event has the UID.
        let newer = |(known, block): (Version, &Block)| {
            (known, !block.uid.is_empty()) < (stored.version, !stored.block.uid.is_empty())
        };
        let is_new = state.index.get(&stored.id).map_or_else(unseen, newer);
        if is_new {
            self.put(state, stored);
        }
        is_new
    }

    pub(crate) fn learn_from_call(&self, state: &mut State, stored: Stored) {
        let (id, version) = (stored.id.clone(), stored.version);
        if self.learn(state, stored) {
            state.ahead.insert(id, version);
        }
    }

    pub(crate) fn forget_from_call(&self, state: &mut State, id: &BlockId, version: Version) {
        if self.forget(state, id, version) {
            state.ahead.insert(id.clone(), version);
        }
    }

    fn put(&self, state: &mut State, Stored { id, version, block }: Stored) {
        if let Some((_, before)) = state.index.get(&id).filter(|_| block.seal == Seal::Broken) {
            // Berth would never free an entry of a kind that it does not know, so that one may be removed by hand.
            let mut entries = before.entries.clone();
            entries.retain(|entry| {
                kinds::resource_of(&entry.holder.kind).is_some() && block.holding(entry.number).next().is_none()
            });
            self.restore(state, id.clone(), Block { entries, ..Block::default() });
        }
        let touched = state.index.put(&id, version, block, self.now());
        self.note(state, touched);
    }

    fn forget(&self, state: &mut State, id: &BlockId, version: Version) -> bool {
        let is_due = state.index.get(id).is_some_and(|(known, _)| known <= version);
        if is_due {
            let touched = state.index.remove(id);
            self.note(state, touched);
        }
        is_due
    }

    /// Berth empties a Block before it deletes it, so one that goes with anything in it was deleted by someone else. One
    /// that could not be read comes back empty and closed, for the reconciler to fill.
    fn restore(&self, state: &mut State, id: BlockId, lost: Block) {
        if lost.is_empty() {
            return;
        }
        tracing::warn!(block = id.name(), entries = lost.entries.len(), "a Block was deleted or edited; rebuilding it");
        self.metrics.restores.inc();
        let nonce = Nonce(state.random.u64(..));
        state.restoring.insert((id.clone(), nonce));
        drop(self.enqueue(state, (id, Text::default()), Change::Restore { lost, nonce }, (Instant::now(), None)));
    }

    fn note(&self, state: &mut State, holders: Vec<HolderKey>) {
        if let Some(touched) = &mut state.touched {
            touched.extend(holders);
        }
        self.synced.send_modify(|_| {});
    }
}

impl State {
    /// Notes that the watch has told of every Block up to this version.
    fn reach(&mut self, version: Version) {
        self.watched = version;
        self.ahead.retain(|_, known| *known > version);
    }

    fn is_ahead_of(&self, stored: &Stored) -> bool {
        self.ahead.get(&stored.id).is_some_and(|known| *known >= stored.version)
    }
}

#[cfg(test)]
mod tests {
    use berth_cluster::Metrics;
    use berth_core::Space;

    use super::*;
    use crate::LedgerMetrics;

    fn at(version: u64) -> Stored {
        let id = BlockId { space: Space::Mac, first: 0x0200_0000_0000 };
        let line = "02:00:00:00:00:01 bound Pod/default/web uid net1 2026-01-02T03:04:05Z 00000000000000ff";
        Stored { block: Block::parse(&id, [line], None), id, version: Version(version) }
    }

    /// A ledger that has listed the Block at version 5, and has begun another list.
    fn listing() -> Ledger {
        let ledger = Ledger::new(1, LedgerMetrics::new(&Metrics::default()));
        [Event::ListBegins, Event::Listed(at(5)), Event::ListEnds(Version(5)), Event::ListBegins]
            .into_iter()
            .for_each(|event| ledger.observe(event));
        ledger
    }

    /// The versions in the index after these events, and how many Blocks are being written back.
    fn after(ledger: &Ledger, events: impl IntoIterator<Item = Event<Stored>>) -> (Vec<u64>, u64) {
        events.into_iter().for_each(|event| ledger.observe(event));
        (ledger.read(|index| index.blocks().map(|(_, version, _)| version.0).collect()), ledger.metrics.restores.get())
    }

    #[test]
    fn neither_a_list_nor_an_event_from_before_a_delete_brings_the_block_back() {
        let ledger = listing();
        ledger.forget_from_call(&mut ledger.state.lock(), &at(0).id, Version(8));
        assert_eq!(
            after(&ledger, [Event::Listed(at(5)), Event::ListEnds(Version(6)), Event::Applied(at(7))]),
            (vec![], 0)
        );
        assert_eq!(after(&ledger, [Event::ListBegins, Event::ListEnds(Version(9))]), (vec![], 0));
    }

    #[test]
    fn a_list_gives_way_to_a_write_since_it_began_and_not_to_what_a_restore_of_etcd_has_undone() {
        for listed in [Some(at(5)), None] {
            let ledger = listing();
            ledger.learn_from_call(&mut ledger.state.lock(), at(8));
            assert_eq!(
                after(&ledger, listed.map(Event::Listed).into_iter().chain([Event::ListEnds(Version(6))])),
                (vec![8], 0)
            );
        }
        assert_eq!(after(&listing(), [Event::Listed(at(2)), Event::ListEnds(Version(3))]), (vec![2], 0));
        assert_eq!(after(&listing(), [Event::ListEnds(Version(3))]), (vec![], 0));
        assert_eq!(after(&listing(), [Event::ListEnds(Version(6))]), (vec![], 1));
    }
}
