//! The watches on workloads, which can be made to list afresh.

use std::collections::BTreeMap;
use std::convert::Infallible;

use berth_api::kinds::{ADAPTERS, Adapter, Parsed, pod};
use berth_api::{Meta, Resource};
use berth_cluster::{Cache, Event, Subject, follow};
use berth_core::{Observed, Text, Workload};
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

    /// For an object that is deleted, or that holds nothing any longer.
    fn note_end(&self, adapter: &Adapter, Parsed { meta, sighting, .. }: &Parsed) {
        let admission = pod::admission_of(meta).filter(|_| adapter.resource == pod::POD.resource);
        let finished = || {
            let bare = Observed::new(
                adapter.holder.clone(),
                meta.uid.clone(),
                meta.version(),
                Workload::new(meta.holder(adapter.holder.clone())),
            );
            Observed { generate_name: Some(meta.generate_name.clone()), ..bare }
        };
        match sighting {
            Some(last) => self.engine.observe_end(last, admission),
            None if admission.is_some() => self.engine.observe_end(&finished(), admission),
            None => {}
        }
    }

    pub(super) async fn watch(
        &self,
        adapter: &'static Adapter,
        share: impl Fn(&Adapter, WatchEvent<'_>),
    ) -> Infallible {
        let (kind, scope) = (&adapter.holder, adapter.resource.into());
        let warn = |error: &_| tracing::warn!(%kind, %error, "skipping an object whose metadata cannot be read");
        let (mut wanted, unread) = (self.listings.wanted.subscribe(), Cache::default());
        let _ = wanted.wait_for(|request| *request > 0).await;
        loop {
            let request = *wanted.borrow_and_update();
            let sink = |event: Event<&str>| {
                let Some(parsed) = event.read(|json| Some((adapter.parse(json).inspect_err(warn).ok()?, json))) else {
                    return;
                };
                self.report_unreadable(adapter, &unread, parsed.view(|(parsed, _)| parsed));
                if let Event::Deleted((last, _)) | Event::Applied((last @ Parsed { sighting: None, .. }, _)) = &parsed {
                    self.note_end(adapter, last);
                }
                share(adapter, parsed.view(|(parsed, json)| (parsed, *json)));
                let keyed = |(Parsed { meta, sighting: observed, .. }, _)| {
                    Some((ObjectKey::new(kind.clone(), &meta.namespace, &meta.name), observed))
                };
                parsed.read(keyed).into_iter().for_each(|event| self.engine.observe(kind, event));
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
