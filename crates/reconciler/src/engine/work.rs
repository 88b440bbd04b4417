//! The work on one holder: decide from the cache, read if that is not enough, write, and say when to come back.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::{
    Action, HolderKey, Index, Nonce, Observed, Outcome, ReadStart, Reason, ReconcileInput, ReconcileOutput, Retention,
    Uptime, Value, reconcile_since,
};
use berth_ledger::Written;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};

use super::{Engine, State, WRITE_LIMIT, World};

/// How many holders and values are reconciled before other work gets a turn.
const TURN: usize = 2048;
/// It also gets one after this long, since a few holders can have thousands of objects.
const SLICE: Duration = Duration::from_millis(20);
/// When a read has contradicted the cache, the holder is reconciled again after this, in case no event comes.
const RECHECK: Duration = Duration::from_secs(5);
const RETRY_LIMIT: Duration = Duration::from_secs(2);

/// An action on its way to the store, and when its entry was first seen.
type Writing = (Action, Uptime, BoxFuture<'static, Written>);

fn first_seen(index: &Index, value: &Value, nonce: Nonce) -> Option<Uptime> {
    index.holding(value).find(|line| line.entry.nonce == nonce).map(|line| line.stamp.since)
}

impl Engine {
    /// Reconciles the holders that are due. Returns the writes and reads that this leads to.
    pub(super) fn start<'a>(&'a self, world: &'a impl World, now: Uptime) -> Vec<BoxFuture<'a, ()>> {
        let (mut jobs, mut reads) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let state = &mut *self.state.lock();
        let mut done = 0;
        while done < TURN
            && (done == 0 || self.ledger.now() < now + SLICE)
            && let Some(key) = state.queue.start(now)
        {
            done += 2 + state.objects.of(&key).map(|object| object.carried.len()).sum::<usize>();
            if !world.knows(&key.kind) {
                self.finish(state, &key, Some(now + RECHECK));
                continue;
            }
            let output = self.reconcile(world, state, &key, None);
            if !(output.actions.is_empty() || output.look && output.adopts_later) {
                jobs.push(self.write(world, state, key, output).boxed());
            } else if output.look {
                reads.entry((key.namespace.clone(), key.kind.clone())).or_default().push(key);
            } else {
                state.queue.reset_backoff(&key);
                self.finish(state, &key, output.again);
            }
        }
        jobs.extend(reads.into_values().map(|keys| self.read_and_reconcile(world, keys).boxed()));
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
            read.map_or_else(|| state.objects.observations(key), |(_, observations)| observations.iter().collect());
        let (history, (nonce, time)) = (state.objects.history(key), self.ledger.nonce());
        let (catalog, namespace) = (world.catalog(), world.namespace(&key.namespace));
        let since = state.adopting.remove(key).unwrap_or(self.ledger.now());
        let (output, has_entries) = self.ledger.read(|index| {
            let input = ReconcileInput {
                key,
                sightings: &observations,
                read: read.map(|(start, _)| start),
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
            (reconcile_since(input, since), index.lines_of(key).next().is_some())
        });
        if !has_entries {
            state.objects.forget_if_gone(key);
        }
        if !output.unrecorded {
            state.unrecorded.remove(key);
        } else if output.adopts_later {
            state.adopting.insert(key.clone(), since);
        }
        output
    }

    fn write<'a, W: World>(
        &'a self,
        world: &'a W,
        state: &mut State,
        key: HolderKey,
        output: ReconcileOutput,
    ) -> impl Future<Output = ()> + use<'a, W> {
        let (now, ends_pass) = (self.ledger.now(), !output.adopts_later && state.unrecorded.contains(&key));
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
        self.conclude(world, key, output.actions.into_iter().map(submit).collect(), ends_pass)
    }

    /// Waits for a holder's writes, and then has it reconciled again. With `ends_pass`, the pass waits only for their
    /// adoptions.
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
        if advanced { self.finish(state, &key, Some(self.next_batch())) } else { self.retry(state, &key) }
    }

    /// Notes how far the index is, then reads the holders, then reconciles them by that read.
    async fn read_and_reconcile(&self, world: &impl World, keys: Vec<HolderKey>) {
        let start = self.ledger.read(|index| index.start_read(self.ledger.now()));
        let all = world.read(&keys).await;
        let (mut writes, mut began) = (Vec::new(), self.ledger.now());
        for (key, observations) in keys.into_iter().zip(all) {
            if self.ledger.now() >= began + SLICE {
                tokio::task::yield_now().await;
                began = self.ledger.now();
            }
            let state = &mut *self.state.lock();
            let result = observations.map(|mut observations| {
                observations.iter_mut().for_each(|observed| state.objects.prove(observed));
                state.objects.note_read(&key, &observations, self.ledger.now());
                self.reconcile(world, state, &key, Some((start, &observations)))
            });
            let again = match result {
                Ok(output) if !output.actions.is_empty() => {
                    writes.push(self.write(world, state, key, output).boxed());
                    continue;
                }
                // These come last, since the webhook may refuse a reservation until those actions are stored.
                Ok(output) if !output.retentions.is_empty() => {
                    writes.push(self.retain(world, key, output.retentions).boxed());
                    continue;
                }
                Ok(output) if output.look => self.next_batch(),
                Ok(output) => output.again.unwrap_or(Uptime(u64::MAX)).min(start.at + RECHECK),
                Err(error) => {
                    world.failed(&key, &error);
                    self.retry(state, &key);
                    continue;
                }
            };
            self.finish(state, &key, Some(again));
        }
        join_all(writes).await;
    }

    /// Makes the reservations, and notes on the holder's entries that they have been made.
    async fn retain(&self, world: &impl World, key: HolderKey, retentions: Vec<Retention>) {
        let mut actions = Vec::new();
        for retention in retentions {
            match world.retain(&retention).await {
                Ok(()) => actions.extend(retention.then),
                Err(error) => world.failed(&key, &error),
            }
        }
        if actions.is_empty() {
            return self.retry(&mut self.state.lock(), &key);
        }
        let output = ReconcileOutput { actions, adopts_later: true, ..ReconcileOutput::default() };
        let written = self.write(world, &mut self.state.lock(), key, output);
        written.await;
    }

    fn retry(&self, state: &mut State, key: &HolderKey) {
        state.queue.back_off(key, self.ledger.now(), RETRY_LIMIT);
        self.finish(state, key, None);
    }

    fn finish(&self, state: &mut State, key: &HolderKey, again: Option<Uptime>) {
        if let Some(again) = again {
            state.queue.add(key.clone(), again);
        }
        state.queue.finish(key);
        self.progress.send_replace(());
    }
}
