//! The watches on workloads, which can be made to list afresh.

use std::collections::BTreeMap;
use std::convert::Infallible;

use berth_api::Resource;
use berth_api::adapter::{ADAPTERS, Adapter, Seen};
use berth_cluster::{Event, follow};
use berth_core::Kind;
use tokio::sync::watch;

use crate::engine::ObjectKey;
use crate::{Term, run_all};

#[derive(Default)]
pub(crate) struct Sources {
    /// Counts the requests for a fresh list. No watch starts before the first.
    wanted: watch::Sender<u64>,
    /// For each kind, the latest request that a finished list began after.
    served: watch::Sender<BTreeMap<Resource, u64>>,
}

impl Sources {
    pub fn has_listed(&self, adapter: &Adapter) -> bool {
        self.served.borrow().contains_key(&adapter.resource)
    }

    /// The kinds that the latest request is still waiting for.
    pub fn awaited(&self) -> Vec<&'static str> {
        let (wanted, served) = (*self.wanted.borrow(), self.served.borrow());
        let resources = ADAPTERS.iter().map(|adapter| adapter.resource);
        resources.filter(|resource| served.get(resource) != Some(&wanted)).map(|resource| resource.kind).collect()
    }

    /// Returns once the engine has seen every object that exists now.
    pub async fn list_afresh(&self) {
        let mut served = self.served.subscribe();
        self.wanted.send_modify(|wanted| *wanted += 1);
        while !self.awaited().is_empty() {
            let _ = served.changed().await;
        }
    }
}

pub(crate) async fn run(term: &Term<'_>) -> Infallible {
    run_all(ADAPTERS.map(|adapter| feed(term, adapter))).await
}

async fn feed(term: &Term<'_>, adapter: &'static Adapter) -> Infallible {
    let (kind, scope) = (Kind::new(adapter.resource.kind), adapter.resource.into());
    let read = |json: &str| {
        let warn = |error: &_| tracing::warn!(%kind, %error, "skipping an object whose metadata cannot be read");
        let Seen { meta, sighting } = adapter.sight(json).inspect_err(warn).ok()?;
        Some((ObjectKey::new(&adapter.holder, kind.clone(), &meta.namespace, &meta.name), sighting))
    };
    let mut wanted = term.sources.wanted.subscribe();
    let _ = wanted.wait_for(|request| *request > 0).await;
    loop {
        let request = *wanted.borrow_and_update();
        let sink = |event: Event<&str>| {
            event.read(read).into_iter().for_each(|event| term.engine.observe(&kind, event));
            if let Event::ListEnds(_) = event {
                term.sources.served.send_modify(|served| {
                    served.insert(adapter.resource, request);
                });
            }
        };
        tokio::select! {
            never = follow(term.cluster, &scope, sink) => return never,
            _ = wanted.changed() => {}
        }
    }
}
