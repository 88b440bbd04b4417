//! The only reader and writer of Blocks.
//!
//! The [`Ledger`] is an index that a watch feeds through [`Ledger::observe`], and a queue of changes for each Block.
//! [`Ledger::write`] drains the queues into a [`Store`]: whatever gathers for a Block shares its next write.
//! [`Ledger::assign`] is a whole admission: plan, store the claims, plan again around those lost, take back the unused.

mod assign;
mod commit;
pub mod history;
mod metrics;
mod observe;
mod reader;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, UNIX_EPOCH};

pub use assign::Admission;
use berth_cluster::FairQueue;
use berth_core::{
    BlockId, Change, Cursors, Entry, HolderKey, Index, Nonce, Observed, Outcome, Text, Uptime, Value, Version,
};
pub use metrics::LedgerMetrics;
use parking_lot::Mutex;
pub use reader::LedgerReader;
pub use store::{Store, StoreError, read_all};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

/// What became of a change. After an error, the change may or may not have been stored.
pub type Written = Result<Outcome, StoreError>;

struct Queued {
    change: Change,
    /// Whose turn it takes. Empty for Berth's own upkeep.
    namespace: Text,
    /// `None` for a change that is tried until it is stored.
    deadline: Option<Instant>,
    reply: oneshot::Sender<Written>,
}

impl Queued {
    /// The entry that counts as stored while the change waits.
    fn reservation(&self) -> Option<&Entry> {
        if let Change::Claim { entry, .. } | Change::Adopt { entry, .. } | Change::AdoptUnheld(entry) = &self.change {
            Some(entry)
        } else {
            None
        }
    }
}

struct State {
    index: Index,
    cursors: Cursors,
    /// A Block has a queue, perhaps empty, exactly while it is waiting or being written.
    queues: BTreeMap<BlockId, Vec<Queued>>,
    /// A Block is here once for each namespace that has waited for it.
    waiting: FairQueue<BlockId>,
    /// The Blocks that are being written, each in a namespace's turn.
    writing: BTreeMap<BlockId, Text>,
    /// The Blocks that the list under way has brought so far.
    listed: BTreeSet<BlockId>,
    /// The version up to which the watch has told of every Block.
    watched: Version,
    /// The Blocks of which this process's own calls have shown a later version than the watch or the list under way has.
    ahead: BTreeMap<BlockId, Version>,
    /// The Blocks that are being written back, each with its closure. The index may lack them meanwhile.
    restoring: BTreeSet<(BlockId, Nonce)>,
    /// The holders whose entries have changed, if anyone has asked for them.
    touched: Option<BTreeSet<HolderKey>>,
    /// How many admissions of each namespace are waiting.
    admissions: BTreeMap<Text, usize>,
    /// When each namespace that is in a burst last had several of them.
    bursts: BTreeMap<Text, Instant>,
    /// How long the last write took.
    write_time: Duration,
    random: fastrand::Rng,
}

pub struct Ledger {
    state: Mutex<State>,
    work: Notify,
    /// Signals that some queue should wait no longer.
    hurry: Notify,
    /// Signals that the store has contradicted the watch.
    contradicted: Notify,
    /// Signals each change of the index. It is true once the first list has ended.
    synced: watch::Sender<bool>,
    started: Instant,
    /// With a virtual clock, the instant that is taken for 1970.
    epoch: Option<Instant>,
    metrics: LedgerMetrics,
}

impl Ledger {
    /// Nonces are drawn from `seed`, so no two processes may share one.
    pub fn new(seed: u64, metrics: LedgerMetrics) -> Self {
        let state = State {
            index: Index::default(),
            cursors: Cursors::default(),
            queues: BTreeMap::new(),
            waiting: FairQueue::default(),
            writing: BTreeMap::new(),
            listed: BTreeSet::new(),
            watched: Version::default(),
            ahead: BTreeMap::new(),
            restoring: BTreeSet::new(),
            touched: None,
            admissions: BTreeMap::new(),
            bursts: BTreeMap::new(),
            write_time: Duration::ZERO,
            random: fastrand::Rng::with_seed(seed),
        };
        Self {
            state: Mutex::new(state),
            work: Notify::new(),
            hurry: Notify::new(),
            contradicted: Notify::new(),
            synced: watch::Sender::new(false),
            started: Instant::now(),
            epoch: None,
            metrics,
        }
    }

    /// Takes the time of day from the runtime's clock, so that a simulation has one history.
    pub fn with_epoch(self, epoch: Instant) -> Self {
        Self { epoch: Some(epoch), ..self }
    }

    pub fn reader(&self) -> LedgerReader<'_> {
        LedgerReader(self)
    }

    pub fn now(&self) -> Uptime {
        Uptime(0) + self.started.elapsed()
    }

    pub fn instant(&self, moment: Uptime) -> Instant {
        self.started + Duration::from_millis(moment.0)
    }

    /// Seconds since 1970.
    pub fn time(&self) -> u64 {
        let since = self.epoch.map_or_else(|| UNIX_EPOCH.elapsed().unwrap_or_default(), |epoch| epoch.elapsed());
        since.as_secs()
    }

    /// A fresh nonce, and the time of day to write beside it.
    pub fn nonce(&self) -> (Nonce, u64) {
        (Nonce(self.state.lock().random.u64(..)), self.time())
    }

    pub fn is_synced(&self) -> bool {
        *self.synced.borrow()
    }

    /// Wakes at each change of the index, and says whether it is synced.
    pub fn changes(&self) -> watch::Receiver<bool> {
        self.synced.subscribe()
    }

    pub fn read<R>(&self, reader: impl FnOnce(&Index) -> R) -> R {
        reader(&self.state.lock().index)
    }

    /// The holders whose entries have changed since the last call. The first call starts the record.
    pub fn touched(&self) -> BTreeSet<HolderKey> {
        self.state.lock().touched.replace(BTreeSet::new()).unwrap_or_default()
    }

    /// See [`Index::settle`].
    pub fn settle(&self, value: &Value, nonce: Nonce) {
        self.state.lock().index.settle(value, nonce);
    }

    /// See [`Index::note_ended`].
    pub fn note_ended(&self, object: &Observed, admission: Option<Nonce>) {
        self.state.lock().index.note_ended(object, admission);
    }

    /// Queues a change now, whether or not the result is awaited.
    pub fn submit(&self, id: BlockId, change: Change, deadline: Instant) -> impl Future<Output = Written> + use<> {
        let namespace = match &change {
            Change::Claim { entry, .. } | Change::Adopt { entry, .. } | Change::AdoptUnheld(entry) => {
                &*entry.holder.namespace
            }
            Change::Replace { old, .. } => &old.holder.namespace,
            _ => "",
        };
        self.enqueue(&mut self.state.lock(), (id, namespace.into()), change, Some(deadline))
    }

    fn enqueue(
        &self,
        state: &mut State,
        (id, namespace): (BlockId, Text),
        change: Change,
        deadline: Option<Instant>,
    ) -> impl Future<Output = Written> + use<> {
        let (reply, written) = oneshot::channel();
        let queued = Queued { change, namespace, deadline, reply };
        if let Some(entry) = queued.reservation() {
            state.index.reserve(&id.space, entry);
        }
        let queue = state.queues.entry(id.clone()).or_default();
        if !state.writing.contains_key(&id) && queue.iter().all(|other| other.namespace != queued.namespace) {
            state.waiting.push(&queued.namespace, id.clone());
            self.work.notify_one();
        }
        queue.push(queued);
        if state.is_due(&id) {
            self.hurry.notify_waiters();
        }
        async move {
            let written = match deadline {
                Some(deadline) => tokio::time::timeout_at(deadline, written).await.ok(),
                None => Some(written.await),
            };
            written.and_then(Result::ok).unwrap_or(Err(StoreError::TooSlow))
        }
    }
}
