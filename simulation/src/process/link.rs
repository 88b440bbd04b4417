//! A process's calls to the model. Each can be slow, lose its request or its reply, or be the process's last.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_api::crds::block::Stored;
use berth_cluster::{ApiError, Event};
use berth_core::{
    Action, Block, BlockId, Catalog, HolderKey, Kind, Labels, Observed, Reason, Retention, Value, Version,
};
use berth_ledger::{Store, StoreError};
use berth_reconciler::engine::{Engine, World};
use tokio::time::{sleep, sleep_until, timeout};

use super::Process;
use crate::clients::{Answer, submit};
use crate::server::{State, Watch};
use crate::{Fault, HOLD, Rule, reservations};

const CALL_LIMIT: Duration = Duration::from_secs(5);

pub struct Link<'a>(pub &'a Process);

impl Link<'_> {
    fn may_crash(&self) {
        if self.0.server.mishap() && self.0.server.draw(0..12) == 0 {
            self.0.crash();
        }
    }

    /// The request travels on its own, so it lands whether or not its sender still waits, or lives.
    pub async fn call<T: Send + 'static>(
        &self,
        limit: Duration,
        request: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let server = self.0.server.clone();
        let exchange = tokio::spawn(async move {
            let lost = || server.mishap() && server.draw(0..3) == 0;
            sleep(server.latency()).await;
            let reply = (!lost()).then(|| request(&mut server.state.lock()));
            sleep(server.latency()).await;
            reply.filter(|_| !lost())
        });
        self.may_crash();
        let reply = timeout(limit, exchange).await.map_err(|_| ApiError::Timeout(limit))?;
        self.may_crash();
        reply.ok().flatten().ok_or_else(|| ApiError::Unreachable(String::new()))
    }

    /// Lists and watches. Events come late, and the watch can expire, which loses those that it had yet to bring.
    pub async fn follow<T: Send + 'static>(
        &self,
        open: fn(&mut State) -> (Vec<T>, Watch<T>),
        sink: impl Fn(Event<T>),
    ) -> Infallible {
        let server = &self.0.server;
        loop {
            sink(Event::ListBegins);
            let Ok((version, (items, mut events))) =
                self.call(CALL_LIMIT, move |state| (state.version, open(state))).await
            else {
                continue;
            };
            items.into_iter().for_each(|item| sink(Event::Listed(item)));
            sink(Event::ListEnds(version));
            while let Some((sent, event)) = events.recv().await {
                sleep_until(sent + server.latency()).await;
                if server.mishap() && server.draw(0..4) == 0 {
                    let name = self.0.name;
                    server.state.lock().note(move || format!("a watch of {name} expires"));
                    break;
                }
                sink(event);
            }
        }
    }
}

impl Store for Link<'_> {
    async fn read(&self, id: &BlockId, limit: Duration) -> Result<Option<Stored>, StoreError> {
        let id = id.clone();
        Ok(self.call(limit, move |state| state.blocks.get(&id).cloned()).await?)
    }

    async fn write(
        &self,
        id: &BlockId,
        block: &Block,
        version: Option<Version>,
        limit: Duration,
    ) -> Result<Version, StoreError> {
        let (by, id, block, checked) =
            (self.0.name, id.clone(), block.clone(), !self.0.server.lacks(Rule::ConditionalWrites));
        let write = move |state: &mut State| {
            if checked {
                state.is_at(&id, version)?;
            }
            Ok(state.write_block(by, id, block))
        };
        self.call(limit, write).await?
    }

    async fn delete(&self, id: &BlockId, version: Version) -> Result<(), StoreError> {
        let (by, id) = (self.0.name, id.clone());
        self.call(CALL_LIMIT, move |state| state.is_at(&id, Some(version)).map(|()| state.delete_block(by, id))).await?
    }
}

pub struct Evidence<'a> {
    pub link: Link<'a>,
    pub engine: &'a Engine,
}

impl World for Evidence<'_> {
    fn catalog(&self) -> Arc<Catalog> {
        self.link.0.server.catalog(Duration::from_millis(500))
    }

    fn namespace(&self, _: &str) -> Labels {
        Labels::default()
    }

    fn knows(&self, _: &Kind) -> bool {
        true
    }

    /// One read for each holder and kind, so they are of different moments.
    async fn read(&self, keys: &[HolderKey]) -> Vec<Result<Vec<Observed>, ApiError>> {
        let one = async |key: HolderKey| {
            if self.link.0.server.lacks(Rule::FreshEvidence) && key.name.exact().is_some() {
                return Ok(self.engine.observations(&key, |cached| cached.iter().copied().cloned().collect()));
            }
            // The objects are read in the order in which values pass from one to the next.
            let mut found = Vec::<Observed>::new();
            let kinds = match () {
                () if key.kind == Kind::VM => vec![Kind::VM, Kind::VMI, Kind::POD],
                () if key.kind == Kind::RESERVATION => vec![Kind::RESERVATION],
                () => vec![Kind::POD, Kind::VMI, Kind::STATEFUL_SET],
            };
            for kind in kinds {
                let set = key.keeper().map(|(set, _)| set);
                let keys = [Some(key.clone()), found.iter().find_map(Observed::counts_as), set];
                let bears = move |object: &&Observed| {
                    object.kind == kind
                        && keys.iter().flatten().any(|key| object.key() == *key || object.also_bears_on(key))
                };
                let read = move |state: &mut State| {
                    state.objects.values().map(|object| &object.observed).filter(bears).cloned().collect::<Vec<_>>()
                };
                found.extend(self.link.call(CALL_LIMIT, read).await?);
            }
            Ok(found)
        };
        futures::future::join_all(keys.iter().cloned().map(one)).await
    }

    /// Like any call, it goes on if this process crashes.
    async fn retain(&self, retention: &Retention) -> Result<(), ApiError> {
        let (server, retention) = (self.link.0.server.clone(), retention.clone());
        if server.fault == Some(Fault::RetentionAssumed) {
            return Ok(());
        }
        let webhooks = server.state.lock().webhooks.clone();
        let create = tokio::spawn(async move {
            let answer =
                submit(&server, &*server.any(&webhooks).upgrade()?, reservations::retaining(&retention), None).await;
            let (key, state) = (retention.kept_for.key(&retention.namespace), &mut *server.state.lock());
            state.counts.retained += u64::from(answer == Answer::Stored);
            let is_paid = |(holder, value): &(HolderKey, Value)| {
                *holder == key && retention.values.iter().any(|(retained, _)| retained == value)
            };
            (answer != Answer::Failed).then(|| state.owed.retain(|owed| !is_paid(owed)))
        });
        self.link.may_crash();
        create.await.ok().flatten().ok_or(ApiError::Timeout(CALL_LIMIT))
    }

    fn done(&self, action: &Action, after: Duration) {
        let state = &mut *self.link.0.server.state.lock();
        let is_marked = state.marks.values().any(|mark| *mark == action.entry.nonce);
        let counts = &mut state.counts;
        counts.passed_on += u64::from(action.reason == Reason::Release && is_marked && after < HOLD);
        counts.rolled_back += u64::from(action.reason == Reason::RollBack);
        counts.released += u64::from(action.reason == Reason::Release);
    }

    fn failed(&self, _: &HolderKey, _: &dyn std::error::Error) {}
}
