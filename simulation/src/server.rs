//! The model of the API server: versioned objects, conditional writes, watches, and an unreliable way to reach them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use berth_api::block::Stored;
use berth_cluster::Event;
use berth_core::{Block, BlockId, Catalog, HolderKey, Kind, Role, Sighting, Text, Version, Workload};
use berth_ledger::StoreError;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use crate::pools::{self, Shape};
use crate::{Counts, Rule, check};

/// A line of history, which is put into words only if it is read.
pub type Line = (Duration, Box<dyn Fn() -> String + Send>);

#[derive(Clone)]
pub struct Object {
    pub workload: Workload,
    pub sighting: Sighting,
}

/// Events, each with the time when it happened.
pub type Watch<T> = UnboundedReceiver<(Instant, Event<T>)>;

/// The watches on one kind.
pub struct Watches<T>(Vec<UnboundedSender<(Instant, Event<T>)>>);

impl<T: Clone> Watches<T> {
    pub fn open(&mut self) -> Watch<T> {
        let (sender, receiver) = unbounded_channel();
        self.0.push(sender);
        receiver
    }

    fn tell(&mut self, event: Event<T>) {
        self.0.retain(|watch| watch.send((Instant::now(), event.clone())).is_ok());
    }
}

pub struct State {
    pub version: Version,
    pub blocks: BTreeMap<BlockId, Stored>,
    pub objects: BTreeMap<HolderKey, Arc<Object>>,
    pub block_watches: Watches<Stored>,
    pub object_watches: Watches<Arc<Object>>,
    /// Each state that the pools have had, and since when.
    catalogs: Vec<(Instant, Arc<Catalog>)>,
    pub shape: Shape,
    random: Rng,
    /// The chance of each fault, in thousandths.
    pub trouble: u32,
    started: Instant,
    pub history: Vec<Line>,
    pub counts: Counts,
    pub failure: Option<String>,
}

pub struct Server {
    pub state: Mutex<State>,
    pub without: Option<Rule>,
}

impl State {
    pub fn note(&mut self, line: impl Fn() -> String + Send + 'static) {
        if self.failure.is_none() {
            self.history.push((self.started.elapsed(), Box::new(line)));
        }
    }

    pub fn fail(&mut self, why: String) {
        self.failure.get_or_insert(why);
    }

    fn advance(&mut self) -> Version {
        self.version.0 += 1;
        self.version
    }

    pub fn write_block(&mut self, by: &'static str, id: BlockId, block: Block) -> Version {
        let stored = Stored { id, version: self.advance(), block };
        self.block_watches.tell(Event::Applied(stored.clone()));
        self.blocks.insert(stored.id.clone(), stored.clone());
        self.note(move || format!("{by} writes {}", check::show_block(&stored)));
        self.version
    }

    pub fn delete_block(&mut self, by: &'static str, id: BlockId) {
        if let Some(last) = self.blocks.remove(&id) {
            let version = self.advance();
            self.block_watches.tell(Event::Deleted(Stored { version, ..last }));
            self.note(move || format!("{by} deletes {} at {}", id.name(), version.0));
        }
    }

    /// Stores a workload that has its name, and gives it a UID if it is new.
    pub fn store(&mut self, mut workload: Workload, generate_name: Option<Text>) {
        let version = self.advance();
        let (kind, uid) = (
            workload.holder.kind.clone(),
            workload.holder.uid.get_or_insert_with(|| format!("u{}", version.0).into()).clone(),
        );
        let role = if kind == Kind::POD { Role::Pod } else { Role::Spec };
        let sighting = Sighting { generate_name, role, ..Sighting::new(kind, uid, version, workload.clone()) };
        let object = Arc::new(Object { workload, sighting });
        self.objects.insert(object.sighting.key(), object.clone());
        self.object_watches.tell(Event::Applied(object.clone()));
        self.note(move || format!("stored at {}: {}", version.0, check::show_object(&object.workload)));
        self.counts.stored += 1;
        check::unique(self).unwrap_or_else(|why| self.fail(why));
    }

    pub fn delete(&mut self, key: HolderKey) {
        if let Some(last) = self.objects.remove(&key) {
            self.advance();
            self.object_watches.tell(Event::Deleted(last));
            self.note(move || format!("deleted: {key}"));
        }
    }

    /// Checks a write's condition.
    pub fn is_at(&self, id: &BlockId, version: Option<Version>) -> Result<(), StoreError> {
        (self.blocks.get(id).map(|stored| stored.version) == version).then_some(()).ok_or(StoreError::Conflict)
    }
}

impl Server {
    pub fn new(seed: u64, without: Option<Rule>) -> Self {
        let (mut random, started) = (Rng::with_seed(seed), Instant::now());
        let shape =
            Shape { ips: random.u8(..4) == 0, capacity: Some(random.u32(1..=2)).filter(|_| random.u8(..3) == 0) };
        let state = State {
            version: Version(1),
            blocks: BTreeMap::new(),
            objects: BTreeMap::new(),
            block_watches: Watches(Vec::new()),
            object_watches: Watches(Vec::new()),
            catalogs: vec![(started, Arc::new(pools::catalog(&mut random, shape)))],
            shape,
            trouble: [5, 30, 80, 160][random.usize(..4)],
            random,
            started,
            history: Vec::new(),
            counts: Counts::default(),
            failure: None,
        };
        Self { state: Mutex::new(state), without }
    }

    pub fn draw(&self, range: Range<u64>) -> u64 {
        self.state.lock().random.u64(range)
    }

    pub fn any<'a, T>(&self, items: &'a [T]) -> &'a T {
        &items[self.draw(0..items.len() as u64) as usize]
    }

    /// Up to this many milliseconds, with short times as likely as long ones are.
    pub fn pause(&self, limit: u64) -> Duration {
        let scale = limit >> (3 * self.draw(0..3));
        Duration::from_millis(self.draw(0..scale + 1))
    }

    pub fn fault(&self) -> bool {
        let state = &mut *self.state.lock();
        state.random.u32(..1000) < state.trouble
    }

    /// How long one message travels. With a fault, that can be longer than a hold.
    pub fn latency(&self) -> Duration {
        if self.fault() { self.pause(7000) } else { Duration::from_millis(self.draw(0..3)) }
    }

    pub fn calm(&self) {
        let state = &mut *self.state.lock();
        state.trouble = 0;
        state.note(|| "faults stop".to_owned());
    }

    pub fn has_failed(&self) -> bool {
        self.state.lock().failure.is_some()
    }

    pub fn edit_pools(&self) {
        let state = &mut *self.state.lock();
        state.catalogs.push((Instant::now(), Arc::new(pools::catalog(&mut state.random, state.shape))));
        state.note(|| "the pools are edited".to_owned());
    }

    /// The pools as a cache that is this far behind has them.
    pub fn catalog(&self, lag: Duration) -> Arc<Catalog> {
        let catalogs = &self.state.lock().catalogs;
        catalogs.iter().rfind(|(since, _)| since.elapsed() >= lag).unwrap_or(&catalogs[0]).1.clone()
    }
}
