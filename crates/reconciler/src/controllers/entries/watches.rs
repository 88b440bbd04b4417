//! The watches on workloads, which can be made to list afresh.

use std::collections::BTreeMap;
use std::convert::Infallible;

use berth_api::kinds::{ADAPTERS, Adapter, Parsed, pod};
use berth_api::{Meta, Resource};
use berth_cluster::{Cache, Event, Scope, Subject, follow};
use berth_core::{StoredEntry, Text, Version};
use tokio::sync::watch;

use super::Entries;
use crate::engine::ObjectKey;

/// An event about an object, with what its adapter has read and its JSON.
pub(crate) type WatchEvent<'a> = Event<(&'a Parsed, &'a str)>;

/// How far the lists of each kind have got.
#[derive(Default)]
pub(crate) struct Listings {
    /// Counts the requests for a fresh list. No watch starts before the first.
    wanted: watch::Sender<u64>,
    /// For each kind, the latest request that a finished list began after.
    served: watch::Sender<BTreeMap<Resource, u64>>,
    /// For each kind that is not being listed, the version up to which the engine has seen every change.
    reached: watch::Sender<BTreeMap<Resource, Version>>,
}

impl Listings {
    pub fn has_listed(&self, adapter: &Adapter) -> bool {
        self.served.borrow().contains_key(&adapter.resource)
    }

    pub fn has_listed_all(&self) -> bool {
        ADAPTERS.iter().all(|adapter| self.has_listed(adapter))
    }

    /// The kinds that the latest request is still waiting for.
    pub fn awaited(&self) -> Vec<&'static str> {
        let (wanted, served) = (*self.wanted.borrow(), self.served.borrow());
        let awaited = ADAPTERS.iter().filter(|adapter| served.get(&adapter.resource) != Some(&wanted));
        awaited.map(|adapter| adapter.holder.as_str()).collect()
    }

    pub(super) fn reached(&self, adapter: &Adapter) -> Option<Version> {
        self.reached.borrow().get(&adapter.resource).copied()
    }

    pub(super) async fn await_version(&self, adapter: &Adapter, version: Version) {
        let _ = self.reached.subscribe().wait_for(|reached| reached.get(&adapter.resource) >= Some(&version)).await;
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

impl Entries<'_> {
    /// Raises one Event for each object that may hide values. `told` has the UIDs of those that have had theirs.
    fn report_unreadable(&self, adapter: &Adapter, told: &Cache<Text>, event: Event<&Parsed>) {
        let (mut uid, key) = (None, event.view(|parsed| (&parsed.meta, "")));
        if let Event::Listed(Parsed { meta, unread: Some(why), .. })
        | Event::Applied(Parsed { meta, unread: Some(why), .. }) = event
        {
            uid = Some(&meta.uid);
            if told.now().get(&meta.namespace, &meta.name) != uid {
                let message = format!("{why}; Berth records no value from there, and frees none of this object's");
                self.report.events.warn(Subject::of(adapter.resource, meta), "Unreadable", "", message);
            }
        }
        told.observe(key, |_, _| uid.cloned());
    }

    /// Most pods are of no concern to Berth, and no selector tells them apart. So it asks for as little of each as it can.
    fn watched(&self, adapter: &Adapter) -> Scope {
        let scope = Scope::from(adapter.resource).without(adapter.finished);
        let is_placed =
            self.caches.pools().catalog.domains.iter().any(|pool| pool.gives.kinds.contains(&adapter.holder));
        let is_seat = |line: StoredEntry<'_>| {
            line.id.space.domain().is_some() && line.entry.holder.kind.shared() == adapter.holder
        };
        let has_seats = || self.ledger.read(|index| index.lines().any(is_seat));
        if adapter.is_in_metadata && !is_placed && !has_seats() { scope.metadata_only() } else { scope }
    }

    pub(super) async fn watch(
        &self,
        adapter: &'static Adapter,
        share: impl Fn(&Adapter, WatchEvent<'_>),
    ) -> Infallible {
        let kind = &adapter.holder;
        let warn = |error: &_| tracing::warn!(%kind, %error, "skipping an object whose metadata cannot be read");
        let (mut wanted, unread) = (self.listings.wanted.subscribe(), Cache::default());
        let _ = wanted.wait_for(|request| *request > 0).await;
        loop {
            // A pool that starts to place this kind asks for a fresh list.
            let (request, scope) = (*wanted.borrow_and_update(), self.watched(adapter));
            let sink = |event: Event<&str>| {
                let Some(parsed) = event.read(|json| Some((adapter.parse(json).inspect_err(warn).ok()?, json))) else {
                    return;
                };
                self.report_unreadable(adapter, &unread, parsed.view(|(parsed, _)| parsed));
                // To the watch, an object that finishes is deleted.
                if let Event::Deleted((Parsed { meta, sighting: Some(last), .. }, _)) = &parsed {
                    self.engine
                        .observe_end(last, pod::admission_of(meta).filter(|_| adapter.holder == pod::POD.holder));
                }
                share(adapter, parsed.view(|(parsed, json)| (parsed, *json)));
                let reached = match &parsed {
                    Event::ListBegins | Event::Listed(_) => None,
                    Event::ListEnds(version) => Some(*version),
                    Event::Applied((object, _)) | Event::Deleted((object, _)) => Some(object.meta.version()),
                };
                let keyed = |(Parsed { meta, sighting: observed, .. }, _)| {
                    Some((ObjectKey::new(kind.clone(), &meta.namespace, &meta.name), observed))
                };
                parsed.read(keyed).into_iter().for_each(|event| self.engine.observe(kind, event));
                self.listings.reached.send_modify(|all| {
                    let _ = match reached {
                        Some(version) => all.insert(adapter.resource, version),
                        None => all.remove(&adapter.resource),
                    };
                });
                if let Event::ListEnds(_) = event {
                    self.listings.served.send_modify(|served| {
                        served.insert(adapter.resource, request);
                    });
                }
            };
            tokio::select! {
                never = follow(self.cluster, &scope, sink) => return never,
                _ = wanted.changed() => {}
            }
        }
    }
}

/// The event as a [`Cache`] takes it.
pub(crate) fn with_meta<'a>(event: WatchEvent<'a>) -> Event<(&'a Meta, &'a str)> {
    event.view(|&(parsed, json)| (&parsed.meta, json))
}
