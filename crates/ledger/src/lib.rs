//! The only writer of Blocks.
//!
//! The [`Ledger`] is an index that a watch feeds through [`Ledger::observe`], and a queue of changes for each Block.
//! [`Ledger::write`] drains the queues into a [`Store`]: whatever gathers for a Block shares its next write.
//! [`Ledger::assign`] is a whole admission: plan, store the claims, plan again around those lost, take back the unused.

mod assign;
mod commit;
pub mod history;
mod linger;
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
    /// When its admission began to wait. A claim that replaces a lost one is thus of an earlier round, and waits no more.
    since: Instant,
    /// Its Block is in `waiting` for its namespace.
    offered: bool,
    /// `None` for a change that is tried until it is stored.
    deadline: Option<Instant>,
    reply: oneshot::Sender<Written>,
}

/// The entry that a change adds, which counts as stored while the change waits.
fn added_by(change: &Change) -> Option<&Entry> {
    match change {
        Change::Claim { entry, .. } | Change::Adopt { entry, .. } | Change::AdoptUnheld(entry) => Some(entry),
        _ => None,
    }
}

struct State {
    index: Index,
    cursors: Cursors,
    /// A Block has a queue, perhaps empty, exactly while it is lingering, waiting or being written.
    queues: BTreeMap<BlockId, Vec<Queued>>,
    /// When to look again at a Block whose changes all wait for company.
    lingering: BTreeSet<(Instant, BlockId)>,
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
    bursts: BTreeMap<Text, linger::Burst>,
    /// How long the last few writes took, on average.
    write_time: Duration,
    random: fastrand::Rng,
}

pub struct Ledger {
    state: Mutex<State>,
    work: Notify,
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
            lingering: BTreeSet::new(),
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

    pub fn instant(&self, uptime: Uptime) -> Instant {
        self.started + Duration::from_millis(uptime.0)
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
        let entry = if let Change::Replace { old, .. } = &change { Some(old) } else { added_by(&change) };
        let namespace = entry.map(|entry| entry.holder.namespace.clone()).unwrap_or_default();
        self.enqueue(&mut self.state.lock(), (id, namespace), change, (Instant::now(), Some(deadline)))
    }

    fn enqueue(
        &self,
        state: &mut State,
        (id, namespace): (BlockId, Text),
        change: Change,
        (since, deadline): (Instant, Option<Instant>),
    ) -> impl Future<Output = Written> + use<> {
        let (reply, written) = oneshot::channel();
        let queued = Queued { change, namespace, since, offered: false, deadline, reply };
        if let Some(entry) = added_by(&queued.change) {
            state.index.reserve(&id.space, entry);
        }
        state.queues.entry(id.clone()).or_default().push(queued);
        self.schedule(state, &id);
        async move {
            let written = match deadline {
                Some(deadline) => tokio::time::timeout_at(deadline, written).await.ok(),
                None => Some(written.await),
            };
            written.and_then(Result::ok).unwrap_or(Err(StoreError::TooSlow))
        }
    }
}
