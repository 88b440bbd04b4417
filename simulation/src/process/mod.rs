//! A webhook or a reconciler: the production ledger and engine, with the model as their store and their world.

mod link;

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::ready;
use std::time::Duration;

use berth_cluster::{Event, Metrics};
use berth_core::{BlockId, Change, Kind, Namespace, Plan, Refusal, Workload};
use berth_ledger::{Admission, Ledger, LedgerMetrics};
use berth_reconciler::engine::Engine;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use self::link::{Evidence, Link};
use crate::server::{Object, Server, State};
use crate::{Fault, HOLD, Rule};

const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const RESYNC: Duration = Duration::from_secs(20);

/// The new object, the old one, and where the answer goes.
pub type Review = (Workload, Option<Workload>, oneshot::Sender<Result<Plan, Refusal>>);

pub struct Process {
    pub name: &'static str,
    server: Arc<Server>,
    pub reviews: mpsc::UnboundedSender<Review>,
    /// That of its present life.
    pub ledger: Mutex<Option<Arc<Ledger>>>,
    crashed: Notify,
    frozen_until: Mutex<Instant>,
}

impl Process {
    pub fn start(server: &Arc<Server>, name: &'static str, reconciles: bool) -> Arc<Self> {
        let (reviews, mut inbox) = mpsc::unbounded_channel();
        let (server, frozen_until) = (server.clone(), Mutex::new(Instant::now()));
        let process =
            Arc::new(Self { name, server, reviews, ledger: Mutex::default(), crashed: Notify::new(), frozen_until });
        let this = process.clone();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    biased;
                    () = this.crashed.notified() => sleep(this.server.pause(3000)).await,
                    never = this.unless_frozen(this.live(reconciles, &mut inbox)) => match never {},
                }
            }
        });
        process
    }

    /// `kill -9`. It starts again a little later, knowing nothing.
    pub fn crash(&self) {
        let (name, state) = (self.name, &mut *self.server.state.lock());
        state.counts.crashes += 1;
        state.note(move || format!("{name} crashes"));
        self.crashed.notify_one();
    }

    /// SIGSTOP, and SIGCONT after this long.
    pub fn freeze(&self, time: Duration) {
        let name = self.name;
        self.server.state.lock().note(move || format!("{name} freezes for {time:?}"));
        *self.frozen_until.lock() = Instant::now() + time;
    }

    async fn unless_frozen<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, mut thaw) = (pin!(work), pin!(sleep(Duration::ZERO)));
        poll_fn(|context| {
            let until = *self.frozen_until.lock();
            if Instant::now() < until {
                thaw.as_mut().reset(until);
                ready!(thaw.as_mut().poll(context));
            }
            Pin::new(&mut work).poll(context)
        })
        .await
    }

    async fn live(&self, reconciles: bool, inbox: &mut mpsc::UnboundedReceiver<Review>) -> Infallible {
        thread_local!(static METRICS: LedgerMetrics = LedgerMetrics::new(&Metrics::default()));
        let epoch = self.server.state.lock().started;
        let ledger = Arc::new(Ledger::new(self.server.draw(0..u64::MAX), METRICS.with(Clone::clone)).with_epoch(epoch));
        *self.ledger.lock() = Some(ledger.clone());
        let link = Link(self);
        let work = async {
            let _ = ledger.changes().wait_for(|synced| *synced).await;
            if reconciles { self.reconcile(&ledger).await } else { self.serve(&ledger, inbox).await }
        };
        let blocks = link.follow(
            |state| (state.blocks.values().cloned().collect(), state.block_watches.open()),
            |event| ledger.observe(event),
        );
        tokio::select! {
            biased;
            never = blocks => never,
            never = work => never,
            never = ledger.write(&link) => never,
        }
    }

    async fn serve(&self, ledger: &Ledger, inbox: &mut mpsc::UnboundedReceiver<Review>) -> Infallible {
        let admit = async |(mut new, old, reply): Review| {
            let keys = ledger.read(|index| Vec::from_iter(index.reservations_for(&new.holder.key())));
            if !keys.is_empty() {
                let named = move |object: &&Arc<Object>| keys.contains(&object.observed.key());
                let read = move |state: &mut State| {
                    state.objects.values().filter(named).map(|one| one.workload.clone()).collect()
                };
                let Ok(reservations) = Link(self).call(ANSWER_WITHIN, read).await else { return };
                new.reservations = reservations;
            }
            let (catalog, deadline) = (&*self.server.catalog(self.server.latency()), Instant::now() + ANSWER_WITHIN);
            let dry_run = self.server.lacks(Rule::WriteThenAnswer);
            let admission = Admission {
                new: &new,
                old: old.as_ref(),
                namespace: &Namespace::default(),
                catalog,
                dry_run,
                deadline,
                max_waiting: 8,
            };
            let answer = ledger.assign(admission).await;
            for claim in answer.iter().flat_map(|plan| plan.claims.clone()).filter(|_| dry_run) {
                drop(ledger.submit(
                    BlockId::of(&claim.value()),
                    Change::Claim { entry: claim.entry, terms: claim.terms },
                    deadline,
                ));
            }
            let _ = reply.send(answer);
        };
        let mut admissions = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(()) = admissions.next() => {}
                Some(review) = inbox.recv() => admissions.push(admit(review)),
            }
        }
    }

    /// No Lease is modelled: both reconcilers always think that they lead.
    async fn reconcile(&self, ledger: &Arc<Ledger>) -> Infallible {
        let (server, [wanted, listed, first_list]) = (&self.server, [(); 3].map(|()| Notify::new()));
        let engine = &Engine::new(ledger.clone(), if server.lacks(Rule::Hold) { Duration::ZERO } else { HOLD });
        let observe = |event: Event<Arc<Object>>| {
            // A lost event is made up for only by the next full pass.
            if matches!(event, Event::Applied(_) | Event::Deleted(_)) && server.mishap() {
                return;
            }
            if let Event::Deleted(object) = &event {
                let mark = server.state.lock().marks.get(&object.observed.uid).copied();
                let any = || ledger.read(|index| Some(index.lines_of(&object.observed.key()).next()?.entry.nonce));
                engine
                    .observe_end(&object.observed, if server.fault == Some(Fault::AnyPodsEnd) { any() } else { mark });
            }
            for kind in [Kind::VM, Kind::VMI, Kind::POD, Kind::STATEFUL_SET, Kind::RESERVATION] {
                let of_kind = event.view(|object| object).read(|object| {
                    (object.observed.kind == kind).then(|| (object.key(), Some(object.observed.clone())))
                });
                of_kind.into_iter().for_each(|event| engine.observe(&kind, event));
            }
            if matches!(event, Event::ListEnds(_)) {
                listed.notify_waiters();
            }
        };
        let sources = async {
            loop {
                let link = Link(self);
                let objects = link
                    .follow(|state| (state.objects.values().cloned().collect(), state.object_watches.open()), observe);
                tokio::select! {
                    biased;
                    () = wanted.notified() => {}
                    never = objects => return never,
                }
            }
        };
        let passes = async {
            loop {
                let list = async {
                    wanted.notify_one();
                    listed.notified().await;
                    first_list.notify_one();
                };
                // A pass that waits for a lost event is ended by the next list.
                let resync_at = Instant::now() + RESYNC;
                let pass = async {
                    engine.full_pass(list).await;
                    engine.closure_ends().await;
                };
                let _ = timeout_at(resync_at, pass).await;
            }
        };
        let run = async {
            first_list.notified().await;
            engine.run(&Evidence { link: Link(self), engine }).await
        };
        tokio::select! {
            biased;
            never = passes => never,
            never = sources => never,
            never = run => never,
        }
    }
}
