//! When the changes that wait for a Block are written. A write costs the same for one change as for 64, so two kinds of
//! change wait for company.

use std::time::Duration;

use berth_core::{BLOCK_SIZE, BlockId, Change, Text};
use tokio::time::Instant;

use crate::{Ledger, Queued, State};

/// So many admissions of one namespace at once are a burst. Fewer would mostly overlap because they were made to wait.
const BURST: usize = 4;
const BURST_LASTS: Duration = Duration::from_millis(250);
/// A round lasts at most this many times as long as a write takes, so a busy API server gets fewer the slower it is.
const ROUND_IN_WRITES: u32 = 8;
const MAX_ROUND: Duration = Duration::from_millis(100);
/// A Block that changed this recently is probably being filled by a webhook, whose writes a confirmation would spoil.
/// It is above the time between two writes of a busy webhook.
const QUIET: Duration = Duration::from_millis(250);
/// The age up to which an entry's confirmation waits for its Block to go quiet.
const PATIENCE: Duration = Duration::from_millis(1200);

/// The admissions of a burst go in rounds. All Blocks of a round are written at once, since each admission needs several.
#[derive(Debug)]
pub(crate) struct Burst {
    /// When the namespace last had several admissions waiting.
    crowded: Instant,
    /// When the present round began, and when it ends at the latest.
    began: Instant,
    ends: Instant,
    /// How many more admissions it waits for. Each client sends its next request once it has an answer, so a round
    /// expects as many as were waiting at once during the last.
    missing: usize,
    /// The most that have been waiting at once since it began.
    peak: usize,
}

impl Burst {
    /// Returns whether the round is complete with this admission, which is the `count`th that waits.
    fn join(&mut self, count: usize, now: Instant, write_time: Duration) -> bool {
        self.peak = self.peak.max(count);
        if self.ends <= now {
            let ends = now + MAX_ROUND.min(ROUND_IN_WRITES * write_time);
            *self = Self { began: now, ends, missing: self.peak, peak: count, ..*self };
        }
        self.missing = self.missing.saturating_sub(1);
        if self.missing == 0 {
            self.ends = now;
        }
        self.missing == 0
    }
}

impl Ledger {
    /// Notes that an admission has begun to wait, as the `count`th of its namespace.
    pub(crate) fn note_waiting(&self, state: &mut State, namespace: &Text, count: usize) {
        let now = Instant::now();
        state.bursts.retain(|_, burst| now < burst.crowded + BURST_LASTS);
        if count >= BURST {
            let new = Burst { crowded: now, began: now, ends: now, missing: 0, peak: count };
            state.bursts.entry(namespace.clone()).or_insert(new).crowded = now;
        }
        if state.bursts.get_mut(namespace).is_some_and(|burst| burst.join(count, now, state.write_time)) {
            let queues = state.queues.iter().filter(|(_, queue)| queue.iter().any(|one| one.namespace == *namespace));
            Vec::from_iter(queues.map(|(id, _)| id.clone())).iter().for_each(|id| self.schedule(state, id));
        }
    }

    /// When a change stops waiting, as things stand. `None` if it does not wait.
    fn due(&self, state: &State, id: &BlockId, Queued { change, namespace, since, .. }: &Queued) -> Option<Instant> {
        match change {
            Change::Replace { old, new: Some(new) } if new.is_bound() && !old.is_bound() => {
                let line =
                    state.index.holding(&id.space.value(old.number)).find(|line| line.entry.nonce == old.nonce)?;
                Some(self.instant((state.index.changed(id)? + QUIET).min(line.stamp.since + PATIENCE)))
            }
            Change::Claim { .. } => {
                let stored = state.index.get(id).map_or(0, |(_, block)| block.entries.len());
                let has_room = stored + state.queues.get(id)?.len() < BLOCK_SIZE as usize;
                state.bursts.get(namespace).filter(|burst| has_room && burst.began <= *since).map(|burst| burst.ends)
            }
            _ => None,
        }
    }

    /// Offers a Block to the writers if any of its changes is due, and else notes when to look again.
    pub(crate) fn schedule(&self, state: &mut State, id: &BlockId) {
        let Some(queue) = state.queues.get(id).filter(|_| !state.writing.contains_key(id)) else { return };
        let now = Instant::now();
        let earliest =
            |earliest: Instant, queued| Some(self.due(state, id, queued)?.min(earliest)).filter(|due| now < *due);
        if let Some(due) = queue.iter().try_fold(now + PATIENCE, earliest) {
            if state.lingering.first().is_none_or(|(first, _)| due < *first) {
                self.work.notify_one();
            }
            state.lingering.insert((due, id.clone()));
            return;
        }
        let Some(queue) = state.queues.get_mut(id) else { return };
        for at in 0..queue.len() {
            let was_offered = std::mem::replace(&mut queue[at].offered, true);
            if !was_offered && queue[..at].iter().all(|other| other.namespace != queue[at].namespace) {
                state.waiting.push(&queue[at].namespace, id.clone());
                self.work.notify_one();
            }
        }
    }

    /// Looks again at the Blocks whose time has come. Returns when the next one's does.
    pub(crate) fn end_lingering(&self) -> Option<Instant> {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        while state.lingering.first().is_some_and(|(due, _)| *due <= now) {
            let (_, id) = state.lingering.pop_first()?;
            self.schedule(state, &id);
        }
        state.lingering.first().map(|(due, _)| *due)
    }
}

#[cfg(test)]
mod tests {
    use berth_api::block::Stored;
    use berth_cluster::{Event, Metrics};
    use berth_core::{Block, Entry, Nonce, Origin, Space, Terms, Version};
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;
    use crate::LedgerMetrics;
    use crate::store::Prompt;

    fn entry(nth: u64) -> Entry {
        let line = format!("02:00:00:00:00:{nth:02x} bound Pod/default/web uid net1 2026-01-02T03:04:05Z {nth:016x}");
        Entry::parse(&line, &Space::Mac).unwrap()
    }

    fn claim(nth: u64) -> Change {
        Change::Claim { entry: entry(nth), terms: Terms::Free }
    }

    fn block_of(nth: u64) -> BlockId {
        BlockId::of(&Space::Mac.value(entry(nth).number))
    }

    fn ledger(write_time: u64) -> Ledger {
        let ledger = Ledger::new(1, LedgerMetrics::new(&Metrics::default()));
        ledger.state.lock().write_time = Duration::from_millis(write_time);
        ledger
    }

    /// An admission begins to wait, as the `count`th.
    fn arrive(ledger: &Ledger, count: usize) {
        ledger.note_waiting(&mut ledger.state.lock(), &"default".into(), count);
    }

    /// After how many ms a change of the Block of the `nth` value is written, while `meanwhile` runs.
    async fn written_after(ledger: &Ledger, (nth, change): (u64, Change), meanwhile: impl Future) -> u128 {
        let began = Instant::now();
        let written = ledger.submit(block_of(nth), change, began + 10 * PATIENCE);
        let timed = async { written.await.map(|_| began.elapsed().as_millis()).unwrap() };
        tokio::select! {
            biased;
            (time, _) = async { tokio::join!(timed, meanwhile) } => time,
            never = ledger.write(&Prompt) => match never {},
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_claim_waits_only_in_a_burst_and_never_once_its_block_is_full_or_lost() {
        let restore = Change::Restore { lost: Block { entries: vec![entry(9)], ..Block::default() }, nonce: Nonce(9) };
        let holder = "Pod/quiet/web".parse().unwrap();
        let of_quiet = Change::Claim { entry: Entry { holder, ..entry(1) }, terms: Terms::Free };
        // One claim is queued at the start, and the other changes 3 ms later. Times are in ms.
        for (case, in_burst, write_time, others, written_at) in [
            ("alone", false, 5, vec![], 0),
            ("in a burst", true, 5, (1..63).map(claim).collect(), 40),
            ("after slow writes", true, 500, vec![claim(1)], 100),
            ("full", true, 5, (1..64).map(claim).collect(), 3),
            ("joined by another namespace", true, 5, vec![of_quiet], 3),
            ("lost", true, 5, vec![restore], 3),
        ] {
            let ledger = ledger(write_time);
            arrive(&ledger, BURST - usize::from(!in_burst));
            let later = async {
                sleep(Duration::from_millis(3)).await;
                let submit = |change| ledger.submit(block_of(0), change, Instant::now() + PATIENCE);
                join_all(others.into_iter().map(submit)).await
            };
            let time = written_after(&ledger, (0, claim(0)), later).await;
            assert_eq!((time, ledger.metrics.writes.get()), (written_at, 1), "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_round_ends_for_all_its_blocks_once_as_many_have_joined_as_were_waiting_before() {
        let ledger = ledger(500);
        arrive(&ledger, 5);
        let others = async {
            for nth in 1..5 {
                sleep(Duration::from_millis(3)).await;
                arrive(&ledger, 1 + nth as usize);
                drop(ledger.submit(block_of(64 + nth), claim(64 + nth), Instant::now() + PATIENCE));
            }
            sleep(Duration::from_millis(1)).await;
        };
        assert_eq!((written_after(&ledger, (0, claim(0)), others).await, ledger.metrics.writes.get()), (12, 2));
    }

    #[tokio::test(start_paused = true)]
    async fn a_confirmation_waits_until_its_block_is_quiet_but_not_for_ever() {
        let old = Entry { state: berth_core::State::Pending(Origin::Picked), ..entry(0) };
        for (other_writes, expected) in [(0, QUIET), (3, Duration::from_millis(300) + QUIET), (11, PATIENCE)] {
            let ledger = ledger(5);
            let stored = |version| {
                let block = Block { entries: vec![old.clone()], ..Block::default() };
                ledger.observe(Event::Applied(Stored { id: block_of(0), version: Version(version), block }));
            };
            stored(2);
            let webhook = async {
                for nth in 0..other_writes {
                    sleep(Duration::from_millis(100)).await;
                    stored(3 + nth);
                }
            };
            let confirm = Change::Replace { old: old.clone(), new: Some(entry(0)) };
            assert_eq!(written_after(&ledger, (0, confirm), webhook).await, expected.as_millis());
        }
    }
}
