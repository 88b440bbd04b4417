//! The work on one holder: judge from the cache, read if that is not enough, write, and say when to come back.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::{
    Action, BlockId, HolderKey, Index, Nonce, Observed, Outcome, ReadStart, Reason, ReconcileInput, ReconcileOutput,
    Uptime, Value, reconcile_since,
};
use berth_ledger::Written;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};

use super::{Engine, State, WRITE_LIMIT, World};

/// How many holders and values are judged before other work gets a turn.
const TURN: usize = 2048;
/// It also gets one after this long, since a few holders can have thousands of objects.
const SLICE: Duration = Duration::from_millis(20);
/// A Block that changed this recently is probably being filled by a webhook, whose writes a confirmation would spoil.
/// It is well above the time between two writes of a busy webhook.
const QUIET: Duration = Duration::from_millis(150);
/// How long a confirmation waits for its Block to go quiet.
const PATIENCE: Duration = Duration::from_millis(800);
/// When a read has contradicted the cache, the holder is judged again after this, in case no event comes.
const RECHECK: Duration = Duration::from_secs(5);
const RETRY_LIMIT: Duration = Duration::from_secs(2);

/// An action on its way to the store, and when its entry was first seen.
type Writing = (Action, Uptime, BoxFuture<'static, Written>);

fn first_seen(index: &Index, value: &Value, nonce: Nonce) -> Option<Uptime> {
    index.holding(value).find(|line| line.entry.nonce == nonce).map(|line| line.stamp.since)
}

impl Engine {
    /// Judges the holders that are due. Returns the writes and reads that this leads to.
    pub(super) fn start<'a>(&'a self, world: &'a impl World, now: Uptime) -> Vec<BoxFuture<'a, ()>> {
        let (mut jobs, mut looks) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let state = &mut *self.state.lock();
        let mut judged = 0;
        while judged < TURN
            && (judged == 0 || self.ledger.now() < now + SLICE)
            && let Some(key) = state.agenda.start(now)
        {
            judged += 2 + state.holders.objects_of(&key).map(|own| own.carried.len()).sum::<usize>();
            if !world.knows(&key.kind) {
                self.finish(state, &key, Some(now + RECHECK));
                continue;
            }
            let verdict = self.reconcile(world, state, &key, None);
            if self.can_wait(&verdict, now) {
                self.finish(state, &key, Some(self.next_beat()));
            } else if !(verdict.actions.is_empty() || verdict.look && verdict.adopts_later) {
                jobs.push(self.write(world, state, key, verdict).boxed());
            } else if verdict.look {
                looks.entry((key.namespace.clone(), key.kind.clone())).or_default().push(key);
            } else {
                state.failures.remove(&key);
                self.finish(state, &key, verdict.again);
            }
        }
        jobs.extend(looks.into_values().map(|keys| self.look(world, keys).boxed()));
        jobs
    }

    fn reconcile(
        &self,
        world: &impl World,
        state: &mut State,
        key: &HolderKey,
        read: Option<(ReadStart, &[Observed])>,
    ) -> ReconcileOutput {
        let observations =
            read.map_or_else(|| state.holders.observations(key), |(_, observations)| observations.iter().collect());
        let (history, (nonce, time)) = (state.holders.history(key), self.ledger.nonce());
        let (catalog, namespace) = (world.catalog(), world.namespace(&key.namespace));
        let since = state.adopting.remove(key).unwrap_or(self.ledger.now());
        let (verdict, has_entries) = self.ledger.read(|index| {
            let case = ReconcileInput {
                key,
                sightings: &observations,
                read: read.map(|(mark, _)| mark),
                changed: history.changed,
                ran: history.ran,
                addressed: state.addressed.contains(key),
                busy: &state.busy,
                namespace: &namespace,
                catalog: &catalog,
                index,
                hold: self.hold,
                now: self.ledger.now(),
                nonce,
                time,
            };
            (reconcile_since(case, since), index.lines_of(key).next().is_some())
        });
        if !has_entries {
            state.holders.forget_if_gone(key);
        }
        if !verdict.unrecorded {
            state.unrecorded.remove(key);
        } else if verdict.adopts_later {
            state.adopting.insert(key.clone(), since);
        }
        verdict
    }

    /// Whether the verdict only confirms young entries, some in a Block that is still being written to.
    fn can_wait(&self, verdict: &ReconcileOutput, now: Uptime) -> bool {
        let acted = verdict.actions.iter().map(|action| (&action.value, action.entry.nonce));
        let mut entries = acted.chain(verdict.unconfirmed.iter().map(|(value, nonce)| (value, *nonce)));
        self.ledger.read(|index| {
            let young = |(value, nonce)| first_seen(index, value, nonce).is_some_and(|since| now < since + PATIENCE);
            let lively = |(value, _)| index.changed(&BlockId::of(value)).is_some_and(|changed| now < changed + QUIET);
            verdict.actions.iter().all(|action| action.reason == Reason::Confirm)
                && entries.clone().all(young)
                && entries.any(lively)
        })
    }

    fn write<'a, W: World>(
        &'a self,
        world: &'a W,
        state: &mut State,
        key: HolderKey,
        verdict: ReconcileOutput,
    ) -> impl Future<Output = ()> + use<'a, W> {
        let (now, ends_pass) = (self.ledger.now(), !verdict.adopts_later && state.unrecorded.contains(&key));
        let submit = |action: Action| {
            state.busy.insert((action.value.clone(), action.entry.nonce));
            if action.settles {
                self.ledger.settle(&action.value, action.entry.nonce);
            }
            let since = self.ledger.read(|index| first_seen(index, &action.value, action.entry.nonce)).unwrap_or(now);
            let written =
                self.ledger.submit(action.block(), action.change.clone(), self.ledger.instant(now + WRITE_LIMIT));
            (action, since, written.boxed())
        };
        self.conclude(world, key, verdict.actions.into_iter().map(submit).collect(), ends_pass)
    }

    /// Waits for a holder's writes, and then has it judged again. With `ends_pass`, the pass waits only for their adoptions.
    async fn conclude(&self, world: &impl World, key: HolderKey, writing: Vec<Writing>, mut ends_pass: bool) {
        let mut advanced = true;
        for (action, since, written) in writing {
            let written = written.await;
            self.state.lock().busy.remove(&(action.value.clone(), action.entry.nonce));
            advanced &= matches!(written, Ok(Outcome::Changed));
            ends_pass &= action.reason != Reason::Adopt || matches!(written, Ok(Outcome::Changed | Outcome::Unchanged));
            match written {
                Ok(Outcome::Changed) => world.done(&action, Duration::from_millis(self.ledger.now().0 - since.0)),
                Ok(Outcome::Unchanged | Outcome::Refused) => {}
                Err(error) => world.failed(&key, &error),
            }
        }
        let state = &mut *self.state.lock();
        if ends_pass {
            state.unrecorded.remove(&key);
        }
        let again = if advanced { self.next_beat() } else { self.retry(state, &key) };
        self.finish(state, &key, Some(again));
    }

    /// Marks the index, then reads the holders, then judges them by that read.
    async fn look(&self, world: &impl World, keys: Vec<HolderKey>) {
        let mark = self.ledger.read(|index| index.start_read(self.ledger.now()));
        let evidence = world.read(&keys).await;
        let (mut writes, mut began) = (Vec::new(), self.ledger.now());
        for (key, observations) in keys.into_iter().zip(evidence) {
            if self.ledger.now() >= began + SLICE {
                tokio::task::yield_now().await;
                began = self.ledger.now();
            }
            let state = &mut *self.state.lock();
            let judged = observations.map(|mut observations| {
                observations.iter_mut().for_each(|observed| state.holders.prove(observed));
                state.holders.note_read(&key, &observations, self.ledger.now());
                self.reconcile(world, state, &key, Some((mark, &observations)))
            });
            let again = match judged {
                Ok(verdict) if !verdict.actions.is_empty() => {
                    writes.push(self.write(world, state, key, verdict));
                    continue;
                }
                Ok(verdict) if verdict.look => self.next_beat(),
                Ok(verdict) => verdict.again.unwrap_or(Uptime(u64::MAX)).min(mark.at + RECHECK),
                Err(error) => {
                    world.failed(&key, &error);
                    self.retry(state, &key)
                }
            };
            self.finish(state, &key, Some(again));
        }
        join_all(writes).await;
    }

    fn retry(&self, state: &mut State, key: &HolderKey) -> Uptime {
        self.ledger.now() + state.failures.entry(key.clone()).or_default().next(RETRY_LIMIT)
    }

    fn finish(&self, state: &mut State, key: &HolderKey, again: Option<Uptime>) {
        if let Some(again) = again {
            state.agenda.add(key.clone(), again);
        }
        state.agenda.finish(key);
        self.progress.send_replace(());
    }
}
