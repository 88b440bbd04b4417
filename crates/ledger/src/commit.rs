//! Group commit: one conditional write of a Block for all the changes that are waiting on it.

use std::convert::Infallible;
use std::time::Duration;

use berth_api::crds::block::Stored;
use berth_cluster::Backoff;
use berth_core::{Block, BlockId, Change, Outcome, Version};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use crate::store::{Store, StoreError};
use crate::{Ledger, Queued, State, Written, added_by};

/// How many Blocks are written at once, and how many of them for one namespace.
const WRITERS: usize = 32;
const WRITERS_EACH: usize = 16;
/// A call that takes longer is given up and made again, if its changes still have time.
const CALL_LIMIT: Duration = Duration::from_secs(4);
/// After this many errors in a row, those who wait are told.
const PATIENCE: u32 = 3;

/// What is waiting on a Block, and the Block as the index has it.
struct Round {
    version: Option<Version>,
    block: Block,
    limit: Duration,
}

fn answer(state: &mut State, id: &BlockId, queued: Queued, written: Written) {
    if let Some(entry) = added_by(&queued.change) {
        state.index.unreserve(&id.space, entry);
    }
    if let Change::Restore { nonce, .. } = queued.change {
        state.restoring.remove(&(id.clone(), nonce));
    }
    let _ = queued.reply.send(written);
}

impl Ledger {
    /// Writes what is queued. Dropping this future stops all writing at once.
    pub async fn write(&self, store: &impl Store) -> Infallible {
        let mut writers = FuturesUnordered::new();
        loop {
            let due = self.end_lingering();
            while writers.len() < WRITERS
                && let Some(id) = self.next_waiting()
            {
                writers.push(self.drain(store, id));
            }
            tokio::select! {
                biased;
                Some(()) = writers.next() => {}
                () = self.work.notified() => {}
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    fn next_waiting(&self) -> Option<BlockId> {
        let State { waiting, writing, queues, .. } = &mut *self.state.lock();
        loop {
            let (namespace, id) =
                waiting.pop(|namespace| writing.values().filter(|other| *other == namespace).count() < WRITERS_EACH)?;
            if queues.contains_key(&id) && !writing.contains_key(&id) {
                writing.insert(id.clone(), namespace);
                return Some(id);
            }
        }
    }

    async fn drain(&self, store: &impl Store, id: BlockId) {
        let (mut batch, mut backoff) = (Vec::new(), Backoff::default());
        let mut fresh = false;
        loop {
            let Some(Round { version, mut block, limit }) = self.gather(&id, &mut batch) else { return };
            let outcomes: Vec<_> = batch.iter().map(|queued| queued.change.apply(&id, &mut block)).collect();
            let stored = if outcomes.contains(&Outcome::Changed) {
                self.metrics.writes.inc();
                block.reseal();
                let began = Instant::now();
                let written = store.write(&id, &block, version, limit).await;
                let state = &mut *self.state.lock();
                state.write_time = (3 * state.write_time + began.elapsed()) / 4;
                written.map(Some)
            } else if fresh {
                Ok(version)
            } else {
                // Without a write to test it, the cache's word that there is nothing to do is only a suggestion.
                fresh = self.refresh(store, &id, limit, &mut batch, &mut backoff).await;
                continue;
            };
            match stored {
                Ok(version) => {
                    if let Some(version) = self.conclude(&id, version, block, batch.drain(..).zip(outcomes)) {
                        self.delete(store, &id, version).await;
                    }
                    return self.let_go(&mut self.state.lock(), &id);
                }
                Err(error) => {
                    self.metrics.retries.inc();
                    match error {
                        StoreError::Conflict => self.metrics.conflicts.inc(),
                        error => self.fail(&id, error, &mut batch, &mut backoff).await,
                    }
                    fresh = self.refresh(store, &id, limit, &mut batch, &mut backoff).await;
                }
            }
        }
    }

    /// Ends a writer's turn at a Block. What has gathered meanwhile waits for another.
    fn let_go(&self, state: &mut State, id: &BlockId) {
        state.writing.remove(id);
        if state.queues.get(id).is_some_and(Vec::is_empty) {
            state.queues.remove(id);
        }
        self.schedule(state, id);
    }

    /// Adds the queue to the batch and drops what has run out of time. `None` if nothing is left, which ends the queue.
    fn gather(&self, id: &BlockId, batch: &mut Vec<Queued>) -> Option<Round> {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        batch.append(state.queues.get_mut(id)?);
        for late in batch.extract_if(.., |queued| queued.deadline.is_some_and(|deadline| deadline <= now)) {
            answer(state, id, late, Err(StoreError::TooSlow));
        }
        // Nothing may be picked from a deleted Block before its entries are back.
        batch.sort_by_key(|queued| !matches!(queued.change, Change::Restore { .. }));
        let Some(limit) =
            batch.iter().map(|queued| queued.deadline.map_or(CALL_LIMIT, |deadline| deadline - now)).max()
        else {
            self.let_go(state, id);
            return None;
        };
        let (version, block) = state.index.get(id).map(|(version, block)| (version, block.clone())).unzip();
        Some(Round { version, block: block.unwrap_or_default(), limit: limit.min(CALL_LIMIT) })
    }

    /// Answers a batch. Returns the Block's version if it is now empty and nothing else wants it.
    fn conclude(
        &self,
        id: &BlockId,
        version: Option<Version>,
        block: Block,
        batch: impl Iterator<Item = (Queued, Outcome)>,
    ) -> Option<Version> {
        let state = &mut *self.state.lock();
        let spent = block.is_empty() && state.queues.get(id).is_some_and(Vec::is_empty);
        if let Some(version) = version {
            self.learn_from_call(state, Stored { id: id.clone(), version, block });
        }
        batch.for_each(|(queued, outcome)| answer(state, id, queued, Ok(outcome)));
        version.filter(|_| spent)
    }

    /// An empty Block that stays is harmless, and the reconciler tries again.
    async fn delete(&self, store: &impl Store, id: &BlockId, version: Version) {
        self.metrics.writes.inc();
        if store.delete(id, version).await.is_ok() {
            self.forget_from_call(&mut self.state.lock(), id, version);
        }
    }

    /// Reads the Block. Returns whether the index now agrees with that read.
    async fn refresh(
        &self,
        store: &impl Store,
        id: &BlockId,
        limit: Duration,
        batch: &mut Vec<Queued>,
        backoff: &mut Backoff,
    ) -> bool {
        let known = self.read(|index| index.get(id).map(|(version, block)| (version, block.is_empty())));
        match (store.read(id, limit).await, known) {
            // A consistent read is never older than what was known before it, unless etcd has been restored.
            (Ok(Some(stored)), Some((version, _))) if stored.version < version => {
                self.contradicted.notify_waiters();
                self.await_watch(id, version, limit).await;
                return false;
            }
            (Ok(Some(stored)), _) => self.learn_from_call(&mut self.state.lock(), stored),
            (Ok(None), None) => {}
            (Ok(None), Some((version, true))) => self.forget_from_call(&mut self.state.lock(), id, version),
            // Only the watch can tell whether the Block was emptied first, or must be restored.
            (Ok(None), Some((version, false))) => {
                if !self.await_watch(id, version, limit).await && limit == CALL_LIMIT {
                    self.contradicted.notify_waiters();
                }
                return false;
            }
            (Err(error), _) => {
                self.fail(id, error, batch, backoff).await;
                return false;
            }
        }
        true
    }

    /// Waits until the index no longer has the Block at this version. False if it still has after `limit`.
    async fn await_watch(&self, id: &BlockId, version: Version, limit: Duration) -> bool {
        let mut changes = self.changes();
        let told = async {
            while self.read(|index| index.get(id).is_some_and(|(now, _)| now == version)) {
                let _ = changes.changed().await;
            }
        };
        tokio::time::timeout(limit, told).await.is_ok()
    }

    async fn fail(&self, id: &BlockId, error: StoreError, batch: &mut Vec<Queued>, backoff: &mut Backoff) {
        let pause = backoff.next(Duration::from_millis(500));
        if backoff.failures >= PATIENCE {
            if backoff.failures == PATIENCE {
                tracing::warn!(block = id.name(), %error, "cannot write the ledger");
            }
            let state = &mut *self.state.lock();
            for queued in batch.extract_if(.., |queued| queued.deadline.is_some()) {
                answer(state, id, queued, Err(error.clone()));
            }
        }
        tokio::time::sleep(pause).await;
    }
}
