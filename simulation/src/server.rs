//! The model of the API server: versioned objects, conditional writes, watches, and an unreliable way to reach them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use berth_api::crds::block::Stored;
use berth_cluster::Event;
use berth_core::{
    Block, BlockId, Catalog, Holder, HolderKey, Kind, Nonce, Observed, Role, Text, Value, Version, Workload,
};
use berth_ledger::StoreError;
use berth_reconciler::engine::ObjectKey;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use crate::pools::{Damage, Shape};
use crate::process::Process;
use crate::{Counts, Fault, Rule, check, fault, pools};

/// A line of history, which is put into words only if it is read.
pub type Line = (Duration, Box<dyn Fn() -> String + Send>);

#[derive(Clone)]
pub struct Object {
    /// What it really has.
    pub workload: Workload,
    /// What the reconciler makes of that.
    pub observed: Observed,
}

impl Object {
    pub fn key(&self) -> ObjectKey {
        ObjectKey { holder: self.observed.key(), kind: self.observed.kind.clone() }
    }

    /// Whether KubeVirt made this pod, which Berth cannot know.
    pub fn is_launcher(&self) -> bool {
        self.workload.holder.name.exact().is_some_and(|name| name.starts_with("launcher"))
    }

    /// Whose its values really are.
    pub fn owner(&self) -> HolderKey {
        self.observed.counts_as().filter(|_| self.is_launcher()).unwrap_or_else(|| self.observed.key())
    }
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
    pub objects: BTreeMap<ObjectKey, Arc<Object>>,
    /// The VMs that KubeVirt is working on.
    pub stepping: BTreeSet<HolderKey>,
    pub webhooks: Vec<Weak<Process>>,
    /// The nonce that each pod was marked with, by its UID.
    pub marks: BTreeMap<Text, Nonce>,
    /// The values of deleted VMs that have yet to be retained.
    pub owed: BTreeSet<(HolderKey, Value)>,
    fault: Option<Fault>,
    pub block_watches: Watches<Stored>,
    pub object_watches: Watches<Arc<Object>>,
    /// Each state that the pools have had, and since when.
    catalogs: Vec<(Instant, Arc<Catalog>)>,
    pub shape: Shape,
    random: Rng,
    /// The chance of each fault, in thousandths.
    pub trouble: u32,
    pub started: Instant,
    pub history: Vec<Line>,
    pub counts: Counts,
    pub failure: Option<String>,
}

pub struct Server {
    pub state: Mutex<State>,
    pub fault: Option<Fault>,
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
        let owed = std::mem::take(&mut self.owed);
        self.owed = owed.into_iter().filter(|(key, value)| !check::is_in_doubt(self, key, value)).collect();
        self.note(move || format!("{by} writes {}", check::show_block(&stored)));
        self.version
    }

    pub fn delete_block(&mut self, by: &'static str, id: BlockId) {
        if let Some(last) = self.blocks.remove(&id) {
            let version = self.advance();
            let forgotten = last.block.foreign && self.fault == Some(Fault::ForeignForgotten);
            let block = if forgotten { Block::default() } else { last.block };
            self.block_watches.tell(Event::Deleted(Stored { version, block, ..last }));
            self.note(move || format!("{by} deletes {} at {}", id.name(), version.0));
        }
    }

    pub fn get(&self, kind: &Kind, holder: &Holder) -> Option<Arc<Object>> {
        self.objects.get(&ObjectKey::new(kind.clone(), &holder.namespace, holder.name.exact()?)).cloned()
    }

    /// Stores a workload that has its name, and gives it a UID if it is new. A VMI's holder has the UID of its VM.
    pub fn store(
        &mut self,
        kind: Kind,
        role: Role,
        mut workload: Workload,
        more: impl FnOnce(&mut Observed),
    ) -> Arc<Object> {
        let version = self.advance();
        let uid = self
            .get(&kind, &workload.holder)
            .map_or_else(|| format!("u{}", version.0).into(), |old| old.observed.uid.clone());
        workload.holder.uid.get_or_insert(uid.clone());
        let mut observed =
            Observed { role, ..Observed::new(kind, uid, version, fault::read(self.fault, workload.clone())) };
        more(&mut observed);
        let object = Arc::new(Object { workload, observed: fault::observe(self.fault, observed) });
        self.objects.insert(object.key(), object.clone());
        self.object_watches.tell(Event::Applied(object.clone()));
        let shown = object.clone();
        self.note(move || {
            let Observed { kind, role, .. } = &shown.observed;
            format!("stored at {}: {kind} {role:?} {}", version.0, check::show_object(&shown.workload))
        });
        self.counts.stored += 1;
        self.owed.retain(|(key, _)| *key != object.observed.key() || object.observed.kind != Kind::VM);
        check::unique(self).unwrap_or_else(|why| self.fail(why));
        object
    }

    pub fn delete(&mut self, key: &ObjectKey) {
        if let Some(last) = self.objects.remove(key) {
            self.advance();
            let owed = check::to_retain(self, &last);
            let owed = Vec::from_iter(owed.into_iter().filter(|(key, value)| !check::is_in_doubt(self, key, value)));
            self.owed.extend(owed);
            self.object_watches.tell(Event::Deleted(last.clone()));
            self.note(move || format!("deleted: {} {}", last.observed.kind, last.observed.key()));
        }
    }

    /// Whether the pools have had the value all along.
    pub fn was_always_pooled(&self, value: &Value) -> bool {
        self.catalogs.iter().all(|(_, catalog)| catalog.covering(value).next().is_some())
    }

    /// Checks a write's condition.
    pub fn is_at(&self, id: &BlockId, version: Option<Version>) -> Result<(), StoreError> {
        (self.blocks.get(id).map(|stored| stored.version) == version).then_some(()).ok_or(StoreError::Conflict)
    }
}

impl Server {
    pub fn new(seed: u64, fault: Option<Fault>) -> Self {
        let (mut random, started) = (Rng::with_seed(seed), Instant::now());
        let shape = Shape::draw(&mut random);
        let state = State {
            version: Version(1),
            blocks: BTreeMap::new(),
            objects: BTreeMap::new(),
            stepping: BTreeSet::new(),
            webhooks: Vec::new(),
            marks: BTreeMap::new(),
            owed: BTreeSet::new(),
            fault,
            block_watches: Watches(Vec::new()),
            object_watches: Watches(Vec::new()),
            catalogs: vec![(started, Arc::new(pools::catalog(&mut random, shape)))],
            shape,
            trouble: if shape.damage == Some(Damage::Delete) { 0 } else { [5, 30, 80, 160][random.usize(..4)] },
            random,
            started,
            history: Vec::new(),
            counts: Counts::default(),
            failure: None,
        };
        Self { state: Mutex::new(state), fault }
    }

    pub fn lacks(&self, rule: Rule) -> bool {
        self.fault == Some(Fault::Without(rule))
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

    pub fn mishap(&self) -> bool {
        let state = &mut *self.state.lock();
        state.random.u32(..1000) < state.trouble
    }

    /// How long one message travels. With a fault, that can be longer than a hold.
    pub fn latency(&self) -> Duration {
        if self.mishap() { self.pause(7000) } else { Duration::from_millis(self.draw(0..3)) }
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
