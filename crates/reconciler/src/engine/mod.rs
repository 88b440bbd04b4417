//! Reconciles each holder when its objects or entries change or its hold ends, and writes the result to the ledger.

mod objects;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::{ApiError, Backoff, Event, WorkQueue};
use berth_core::{Action, Catalog, Change, HolderKey, Kind, Labels, Nonce, Observed, Retention, Seal, Uptime, Value};
use berth_ledger::Ledger;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
pub use objects::ObjectKey;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use self::objects::ObjectCache;

/// Holders that change within this many milliseconds are reconciled together, so that their Block is written once.
const BATCH_MS: u64 = 100;
/// How many holders are worked on at once.
const WORKERS: usize = 2048;
const WRITE_LIMIT: Duration = Duration::from_secs(10);
const TIDY_EVERY: Duration = Duration::from_secs(1);
/// How many Blocks are sealed or deleted at a time. After an upgrade, all may lack a seal.
const MAX_TIDIED: usize = 64;

/// The cluster, as far as the engine needs it.
pub trait World: Sync {
    fn catalog(&self) -> Arc<Catalog>;

    fn namespace(&self, name: &str) -> Labels;

    /// Whether all kinds of object that bear on holders of this kind have been listed. If not, they are left alone.
    fn knows(&self, holder: &Kind) -> bool;

    /// Reads, consistently, all that bears on each of these holders. They are of one kind and one namespace.
    fn read(&self, keys: &[HolderKey]) -> impl Future<Output = Vec<Result<Vec<Observed>, ApiError>>> + Send;

    /// Makes a reservation, unless it exists. After an error it is asked again, so one that can never be made is none.
    fn retain(&self, _retention: &Retention) -> impl Future<Output = Result<(), ApiError>> + Send {
        async { Ok(()) }
    }

    /// An action has been stored, this long after its entry was first seen.
    fn done(&self, action: &Action, after: Duration);

    /// Something failed, and will be tried again.
    fn failed(&self, key: &HolderKey, error: &dyn std::error::Error);
}

struct State {
    objects: ObjectCache,
    queue: WorkQueue<HolderKey, (), Uptime>,
    /// Entries with a change under way.
    busy: BTreeSet<(Value, Nonce)>,

    /// The holders that the current pass has yet to find fully recorded.
    unrecorded: BTreeSet<HolderKey>,
    /// Since when a holder has been waiting to adopt something.
    adopting: BTreeMap<HolderKey, Uptime>,
    addressed: BTreeSet<HolderKey>,
    /// When the last list began that a finished pass has rested on.
    listed: Option<Uptime>,
    tidied: Uptime,
}

pub struct Engine {
    ledger: Arc<Ledger>,
    hold: Duration,
    state: Mutex<State>,
    wake: Notify,
    /// Signals each holder that has been dealt with.
    progress: watch::Sender<()>,
}

impl Engine {
    pub fn new(ledger: Arc<Ledger>, hold: Duration) -> Self {
        let (objects, busy, unrecorded, adopting, addressed, listed, tidied) = Default::default();
        let queue = WorkQueue::new(WORKERS, Backoff::default());
        let state = Mutex::new(State { objects, queue, busy, unrecorded, adopting, addressed, listed, tidied });
        Self { ledger, hold, state, wake: Notify::new(), progress: watch::Sender::new(()) }
    }

    fn next_batch(&self) -> Uptime {
        Uptime((self.ledger.now().0 + 1).next_multiple_of(BATCH_MS))
    }

    /// Takes in one event of the watch on a kind of object.
    pub fn observe(&self, kind: &Kind, event: Event<(ObjectKey, Option<Observed>)>) {
        let state = &mut *self.state.lock();
        if let Event::Listed((_, Some(observed))) = &event {
            state.objects.note_unwatched(observed, self.ledger.now());
        }
        let changes = match event {
            Event::ListBegins => return state.objects.begin_list(kind.clone()),
            Event::Listed(change) | Event::Applied(change) => vec![change],
            Event::Deleted((key, _)) => vec![(key, None)],
            Event::ListEnds(_) => state.objects.unlisted(kind).into_iter().map(|key| (key, None)).collect(),
        };
        for (object, observed) in changes {
            // A pod keeps its values even if an edit takes them out of its annotations.
            let had_values = || {
                state.objects.of(&object.holder).next().is_some()
                    || self.ledger.read(|index| index.lines_of(&object.holder).next().is_some())
            };
            let observed = observed.filter(|observed| !observed.is_ordinary_pod() || had_values());
            let carries = observed.as_ref().is_some_and(Observed::carries_any);
            for key in state.objects.put(object, observed, self.ledger.now()) {
                let keys = self.ledger.read(|index| match key.name.exact().filter(|_| key.kind.is_keeper()) {
                    Some(keeper) => index.holders_named(&key.namespace, &key.kind.shared(), &format!("{keeper}-")),
                    None if carries || index.lines_of(&key).next().is_some() => BTreeSet::from([key.clone()]),
                    None => BTreeSet::new(),
                });
                if keys.is_empty() {
                    state.objects.forget_if_gone(&key);
                }
                keys.into_iter().for_each(|key| state.queue.add(key, self.next_batch()));
            }
        }
        self.wake.notify_one();
    }

    /// Takes in the last state of an object that has been deleted or has finished, and the nonce that it was marked with.
    pub fn observe_end(&self, object: &Observed, admission: Option<Nonce>) {
        self.ledger.note_ended(object, admission);
        if let Some(key) = object.nameless_key().filter(|_| admission.is_some())
            && self.ledger.read(|index| index.lines_of(&key).any(|line| Some(line.entry.nonce) == admission))
        {
            self.state.lock().queue.add(key, self.next_batch());
        }
    }

    /// Says which holders have an IPAddressClaim that has been served.
    pub fn set_addressed(&self, holders: BTreeSet<HolderKey>) {
        let state = &mut *self.state.lock();
        holders.symmetric_difference(&state.addressed).for_each(|key| state.queue.add(key.clone(), self.next_batch()));
        state.addressed = holders;
        self.wake.notify_one();
    }

    /// Reconciles every holder, and returns once each value that the watches have shown so far has had an entry. What
    /// changes meanwhile cannot keep it from ending.
    pub async fn cached_pass(&self) {
        let mut progress = self.progress.subscribe();
        {
            let (state, now) = (&mut *self.state.lock(), self.ledger.now());
            // Most holders come up several times, which `collect` would hold all at once.
            state.unrecorded.clear();
            state.unrecorded.extend(state.objects.carriers().cloned());
            state.unrecorded.iter().for_each(|key| state.queue.add(key.clone(), now));
            self.ledger.read(|index| index.lines().for_each(|line| state.queue.add(line.entry.holder.key(), now)));
        }
        self.wake.notify_one();
        while !self.state.lock().unrecorded.is_empty() {
            let _ = progress.changed().await;
        }
    }

    /// Lists every object afresh by `list`, and makes a pass. Only this opens a closed Block again: its hold must have
    /// ended before the list began, so that the pass has seen every object that a lost entry was for.
    pub async fn full_pass(&self, list: impl Future<Output = ()>) {
        let began = self.ledger.now();
        list.await;
        self.cached_pass().await;
        self.state.lock().listed = Some(began);
    }

    /// Returns once a closed Block waits for nothing but a [`Self::full_pass`].
    pub async fn closure_ends(&self) {
        loop {
            let (listed, now) = (self.state.lock().listed, self.ledger.now());
            let ended = |since: Uptime| since + self.hold <= now && listed < Some(since + self.hold);
            if self.ledger.read(|index| index.closures().any(|(.., since)| ended(since))) {
                return;
            }
            tokio::time::sleep(TIDY_EVERY).await;
        }
    }

    /// Wakes whenever a holder has been dealt with, which every change of its objects leads to.
    pub fn progress(&self) -> watch::Receiver<()> {
        self.progress.subscribe()
    }

    /// Shows a holder's objects and those that count as it, as the watches have them.
    pub fn observations<R>(&self, key: &HolderKey, reader: impl FnOnce(&[&Observed]) -> R) -> R {
        reader(&self.state.lock().objects.observations(key))
    }

    pub async fn run(&self, world: &impl World) -> Infallible {
        let (mut jobs, mut changes) = (FuturesUnordered::new(), self.ledger.changes());
        let mut tidy_at = self.ledger.now();
        loop {
            changes.mark_unchanged();
            let (touched, batch, now) = (self.ledger.touched(), self.next_batch(), self.ledger.now());
            touched.into_iter().for_each(|key| self.state.lock().queue.add(key, batch));
            if now >= tidy_at {
                self.tidy(now);
                tidy_at = now + TIDY_EVERY;
            }
            jobs.extend(self.start(world, now));
            let next = self.state.lock().queue.next().map_or(tidy_at, |due| due.min(tidy_at));
            tokio::select! {
                biased;
                Some(()) = jobs.next() => {}
                _ = changes.changed() => {}
                () = self.wake.notified() => {}
                () = tokio::time::sleep_until(self.ledger.instant(next)) => {}
            }
            // A long pass must leave the watches and the writer their turns.
            tokio::task::yield_now().await;
        }
    }

    /// Refills and reopens closed Blocks, seals those without a seal, and deletes empty ones that were left behind.
    fn tidy(&self, now: Uptime) {
        let state = &mut *self.state.lock();
        let tidied = std::mem::replace(&mut state.tidied, now);
        // Nothing says whose entries a newly closed Block has lost.
        if self.ledger.read(|index| index.closures().any(|(.., since)| since >= tidied)) {
            state.objects.carriers().for_each(|key| state.queue.add(key.clone(), now));
        }
        let changes: Vec<_> = self.ledger.read(|index| {
            let over = index.closures().filter(|(.., since)| state.listed >= Some(*since + self.hold));
            let stale = |id| index.changed(id).is_some_and(|changed| changed + TIDY_EVERY <= now);
            let untidy = index.blocks().filter_map(|(id, _, block)| {
                let unsealed = block.seal != Seal::Intact && !block.foreign;
                let change = if block.is_empty() { Some(Change::Refresh) } else { unsealed.then_some(Change::Seal) };
                Some((id.clone(), change.filter(|_| stale(id))?))
            });
            over.map(|(id, nonce, _)| (id.clone(), Change::Reopen(nonce))).chain(untidy.take(MAX_TIDIED)).collect()
        });
        for (id, change) in changes {
            drop(self.ledger.submit(id, change, self.ledger.instant(now + TIDY_EVERY)));
        }
    }
}

/// Has the methods of [`Engine`] that cannot lead to a write.
#[derive(Clone, Copy)]
pub(crate) struct EngineReader<'a>(&'a Engine);

impl<'a> EngineReader<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        Self(engine)
    }

    pub fn progress(&self) -> watch::Receiver<()> {
        self.0.progress()
    }

    pub fn observations<R>(&self, key: &HolderKey, reader: impl FnOnce(&[&Observed]) -> R) -> R {
        self.0.observations(key, reader)
    }

    /// Shows every object that the watches have.
    pub fn each_object(&self, reader: impl FnMut(&Observed)) {
        self.0.state.lock().objects.all().for_each(reader);
    }
}
