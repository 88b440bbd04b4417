//! Group commit: one conditional write of a Block for all the changes that are waiting on it.

use std::convert::Infallible;
use std::time::Duration;

use berth_api::crds::block::Stored;
use berth_cluster::Backoff;
use berth_core::{BLOCK_SIZE, Block, BlockId, Change, Outcome, Text, Version};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use crate::store::{Store, StoreError};
use crate::{Ledger, Queued, State, Written};

/// How many Blocks are written at once, and how many of them for one namespace.
const WRITERS: usize = 32;
const WRITERS_EACH: usize = 16;
/// A call that takes longer is given up and made again, if its changes still have time.
const CALL_LIMIT: Duration = Duration::from_secs(4);
/// After this many errors in a row, those who wait are told.
const PATIENCE: u32 = 3;

/// The longest that a write waits for company.
const MAX_LINGER: Duration = Duration::from_millis(40);
/// So many admissions of one namespace at once are a burst. Fewer would mostly overlap because they were made to wait.
const BURST: usize = 4;
const BURST_LASTS: Duration = Duration::from_millis(80);

/// What is waiting on a Block, and the Block as the index has it.
struct Round {
    version: Option<Version>,
    block: Block,
    limit: Duration,
}

fn answer(state: &mut State, id: &BlockId, queued: Queued, written: Written) {
    if let Some(entry) = queued.reservation() {
        state.index.unreserve(&id.space, entry);
    }
    if let Change::Restore { nonce, .. } = queued.change {
        state.restoring.remove(&(id.clone(), nonce));
    }
    let _ = queued.reply.send(written);
}

impl State {
    pub(crate) fn note_waiting(&mut self, namespace: &Text, count: usize) {
        if count >= BURST {
            self.bursts.retain(|_, last| last.elapsed() < BURST_LASTS);
            self.bursts.insert(namespace.clone(), Instant::now());
        }
    }

    /// Whether waiting gains nothing, as the Block has been picked full, or does harm, as it is to be restored or as a
    /// namespace would wait for another's burst.
    pub(crate) fn is_due(&self, id: &BlockId) -> bool {
        let queue = self.queues.get(id).map_or(&[][..], Vec::as_slice);
        let stored = self.index.get(id).map_or(0, |(_, block)| block.entries.len());
        let is_calm =
            |queued: &Queued| self.bursts.get(&queued.namespace).is_none_or(|last| last.elapsed() >= BURST_LASTS);
        stored + queue.len() >= BLOCK_SIZE as usize
            || queue.iter().any(|queued| is_calm(queued) || matches!(queued.change, Change::Restore { .. }))
    }
}

impl Ledger {
    /// Writes what is queued. Dropping this future stops all writing at once.
    pub async fn write(&self, store: &impl Store) -> Infallible {
        let mut writers = FuturesUnordered::new();
        loop {
            while writers.len() < WRITERS
                && let Some(id) = self.next_waiting()
            {
                writers.push(self.drain(store, id));
            }
            tokio::select! {
                biased;
                Some(()) = writers.next() => {}
                () = self.work.notified() => {}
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
            if batch.is_empty() {
                self.linger(&id).await;
            }
            let Some(Round { version, mut block, limit }) = self.gather(&id, &mut batch) else { return };
            let outcomes: Vec<_> = batch.iter().map(|queued| queued.change.apply(&id, &mut block)).collect();
            let stored = if outcomes.contains(&Outcome::Changed) {
                self.metrics.writes.inc();
                block.reseal();
                let began = Instant::now();
                let written = store.write(&id, &block, version, limit).await;
                self.state.lock().write_time = began.elapsed();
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
                    (fresh, backoff) = (false, Backoff::default());
                    if let Some(version) = self.conclude(&id, version, block, batch.drain(..).zip(outcomes)) {
                        self.delete(store, &id, version).await;
                    }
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

    /// In a burst, a write waits for more admissions, four times as long as the last write took. A lone
    /// admission never waits, and a busy API server gets fewer writes the slower it is.
    async fn linger(&self, id: &BlockId) {
        let began = Instant::now();
        loop {
            let hurry = self.hurry.notified();
            let until = {
                let state = self.state.lock();
                let has_work = state.queues.get(id).is_some_and(|queue| !queue.is_empty());
                if !has_work || state.is_due(id) {
                    return;
                }
                began + MAX_LINGER.min(4 * state.write_time)
            };
            if tokio::time::timeout_at(until, hurry).await.is_err() {
                return;
            }
        }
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
            state.queues.remove(id);
            state.writing.remove(id);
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

#[cfg(test)]
mod tests {
    use berth_cluster::Metrics;
    use berth_core::{Entry, Nonce, Space, Terms};
    use futures::future::join_all;

    use super::*;
    use crate::LedgerMetrics;
    use crate::store::Prompt;

    fn entry(nth: u64) -> Entry {
        let line = format!("02:00:00:00:00:{nth:02x} bound Pod/default/web uid net1 2026-01-02T03:04:05Z {nth:016x}");
        Entry::parse(&line, &Space::Mac).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_waits_only_in_a_burst_and_never_once_its_block_is_full_or_lost() {
        let claim = |nth| Change::Claim { entry: entry(nth), terms: Terms::Free };
        let restore = Change::Restore { lost: Block { entries: vec![entry(9)], ..Block::default() }, nonce: Nonce(9) };
        let holder = "Pod/quiet/web".parse().unwrap();
        let of_quiet = Change::Claim { entry: Entry { holder, ..entry(1) }, terms: Terms::Free };
        let id = BlockId::of(&Space::Mac.value(entry(0).number));
        // One claim is queued at the start, and the other changes 3 ms later. Times are in ms.
        for (case, in_burst, last_write, others, written_at) in [
            ("alone", false, 5, vec![], 0),
            ("in a burst", true, 5, (1..63).map(claim).collect(), 20),
            ("after a slow write", true, 500, vec![claim(1)], 40),
            ("full", true, 5, (1..64).map(claim).collect(), 3),
            ("joined by another namespace", true, 5, vec![of_quiet], 3),
            ("lost", true, 5, vec![restore], 3),
        ] {
            let (ledger, began) = (Ledger::new(1, LedgerMetrics::new(&Metrics::default())), Instant::now());
            ledger.state.lock().note_waiting(&"default".into(), BURST - usize::from(!in_burst));
            ledger.state.lock().write_time = Duration::from_millis(last_write);
            let submit = |change| ledger.submit(id.clone(), change, began + CALL_LIMIT);
            let first = async { submit(claim(0)).await.map(|_| began.elapsed().as_millis()) };
            let later = async {
                tokio::time::sleep(Duration::from_millis(3)).await;
                join_all(others.into_iter().map(submit)).await
            };
            let (first, _) = tokio::select! {
                biased;
                both = async { tokio::join!(first, later) } => both,
                never = ledger.write(&Prompt) => match never {},
            };
            assert_eq!((first.unwrap(), ledger.metrics.writes.get()), (written_at, 1), "{case}");
        }
    }
}
