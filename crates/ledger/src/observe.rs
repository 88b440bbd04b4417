//! Keeps the index current, and writes back a Block that is deleted with entries in it.

use std::convert::Infallible;

use berth_api::Resource;
use berth_api::block::{self, Stored};
use berth_cluster::{Cluster, Event, follow};
use berth_core::{Block, BlockId, Change, HolderKey, Nonce, Version};

use crate::{Ledger, State};

impl Ledger {
    /// Watches and writes the cluster's Blocks.
    pub async fn run(&self, cluster: &Cluster) -> Infallible {
        let scope = Resource::BLOCK.into();
        let sink = |event: Event<&str>| event.read(block::decode).into_iter().for_each(|event| self.observe(event));
        tokio::select! {
            biased;
            never = follow(cluster, &scope, sink) => never,
            never = self.write(cluster) => never,
        }
    }

    pub fn observe(&self, event: Event<Stored>) {
        let state = &mut *self.state.lock();
        match event {
            Event::ListBegins => state.listed.clear(),
            // A list replaces even a newer version, or the index could never recover from a restore of etcd.
            Event::Listed(Stored { id, version, block }) => {
                let touched = state.index.put(&id, version, block, self.now());
                self.note(state, touched);
                state.listed.insert(id);
            }
            Event::ListEnds(listed_at) => {
                let listed = std::mem::take(&mut state.listed);
                let gone = state.index.blocks().filter(|(id, ..)| !listed.contains(id));
                let gone: Vec<_> = gone.map(|(id, version, block)| (id.clone(), version, block.clone())).collect();
                for (id, version, block) in gone {
                    self.forget(state, &id, version);
                    // Whether it was emptied first, the list does not say. One written since is not gone at all.
                    if version <= listed_at {
                        self.restore(state, id, block);
                    }
                }
                state.watched = listed_at;
                self.synced.send_replace(true);
            }
            Event::Applied(stored) => {
                let version = stored.version;
                self.learn(state, stored);
                state.watched = version;
            }
            Event::Deleted(Stored { id, version, block }) => {
                state.watched = version;
                self.forget(state, &id, version);
                self.restore(state, id, block);
            }
        }
    }

    /// The watch can lag behind this process's own reads and writes, and their replies behind the watch. A reply from
    /// before a delete that the watch has told of would bring back a Block that no event would ever remove.
    pub(crate) fn learn(&self, state: &mut State, Stored { id, version, block }: Stored) {
        // The watch skips an object that makes no sense, so only a read can find that one.
        let unseen = || version > state.watched || block.foreign;
        if state.index.get(&id).map_or_else(unseen, |(known, _)| known < version) {
            let touched = state.index.put(&id, version, block, self.now());
            self.note(state, touched);
        }
    }

    pub(crate) fn forget(&self, state: &mut State, id: &BlockId, version: Version) {
        if state.index.get(id).is_some_and(|(known, _)| known <= version) {
            let touched = state.index.remove(id);
            self.note(state, touched);
        }
    }

    /// Berth empties a Block before it deletes it, so one that goes with anything in it was deleted by someone else.
    fn restore(&self, state: &mut State, id: BlockId, lost: Block) {
        if lost.is_empty() || lost.foreign {
            return;
        }
        tracing::warn!(block = id.name(), entries = lost.entries.len(), "a Block was deleted; rebuilding it");
        self.metrics.restores.inc();
        let nonce = Nonce(state.random.u64(..));
        drop(self.enqueue(state, id, Change::Restore { lost, nonce }, None));
    }

    fn note(&self, state: &mut State, holders: Vec<HolderKey>) {
        if let Some(touched) = &mut state.touched {
            touched.extend(holders);
        }
        self.synced.send_modify(|_| {});
    }
}
