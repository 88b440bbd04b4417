//! The watches on workloads, which can be made to list afresh.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use berth_api::attempt::Attempt;
use berth_api::kinds::capi::MACHINE;
use berth_api::kinds::capi::linked_machine::LinkedMachine;
use berth_api::kinds::kubevirt::report::VmAddresses;
use berth_api::kinds::kubevirt::{VM, VMI, report};
use berth_api::kinds::{ADAPTERS, Adapter, Parsed, cloudstack};
use berth_api::{Meta, Resource, attempt};
use berth_cluster::{Cache, Event, Subject, follow};
use berth_core::Text;
use tokio::sync::watch;

use crate::engine::ObjectKey;
use crate::{Term, kubemacpool, run_all};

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

pub(crate) async fn run(term: &Term<'_>) -> Infallible {
    run_all(ADAPTERS.map(|adapter| feed(term, adapter))).await
}

/// Gives other loops the events of a kind, which saves each a watch of its own.
fn share(term: &Term<'_>, adapter: &Adapter, event: Event<(&Meta, &str)>, zoned: bool) {
    if adapter.resource == VM.resource {
        term.stranded.observe(event, kubemacpool::stranded);
        term.attempts.vms.observe(event, |meta, json| zoned.then(|| Attempt::of_vm(meta, json))?.map(Arc::new));
        term.guests.vms.observe(event, |meta, json| Some(VmAddresses::read(meta, json)));
        term.guests.touched.observe(event);
    } else if adapter.resource == VMI.resource {
        term.guests.reports.observe(event, |_, json| report::read(json).map(Arc::new));
        term.guests.touched.observe(event);
    } else if adapter.resource == MACHINE.resource {
        term.guests.linked_machines.observe(event, |meta, json| LinkedMachine::read(meta, json).map(Arc::new));
        term.attempts.machines.observe(event, |meta, json| Attempt::of_machine(meta, json).map(Arc::new));
    } else if adapter.resource == cloudstack::MACHINE.resource {
        term.attempts.cloud_stack.observe(event, attempt::cloud_stack_state);
    }
}

/// Raises one Event for each object that may hide values. `told` has the UIDs of those that have had theirs.
fn tell_unread(term: &Term<'_>, adapter: &Adapter, told: &Cache<Text>, event: Event<&Parsed>) {
    let (mut uid, key) = (None, event.view(|seen| (&seen.meta, "")));
    if let Event::Listed(Parsed { meta, unread: Some(why), .. })
    | Event::Applied(Parsed { meta, unread: Some(why), .. }) = event
    {
        uid = Some(&meta.uid);
        if told.now().get(&meta.namespace, &meta.name) != uid {
            let message = format!("{why}; Berth records no value from there, and frees none of this object's");
            term.events.warn(Subject::of(adapter.resource, meta), "Unreadable", "", message);
        }
    }
    told.observe(key, |_, _| uid.cloned());
}

async fn feed(term: &Term<'_>, adapter: &'static Adapter) -> Infallible {
    let (kind, scope) = (&adapter.holder, adapter.resource.into());
    let warn = |error: &_| tracing::warn!(%kind, %error, "skipping an object whose metadata cannot be read");
    let (mut wanted, unread) = (term.sources.wanted.subscribe(), Cache::default());
    let _ = wanted.wait_for(|request| *request > 0).await;
    loop {
        let request = *wanted.borrow_and_update();
        let sink = |event: Event<&str>| {
            let Some(seen) = event.read(|json| Some((adapter.sight(json).inspect_err(warn).ok()?, json))) else {
                return;
            };
            tell_unread(term, adapter, &unread, seen.view(|(seen, _)| seen));
            let has_zone = |(seen, _): &(Parsed, &str)| seen.sighting.as_ref().is_some_and(|own| own.placed.is_some());
            let zoned = matches!(seen.view(has_zone), Event::Listed(true) | Event::Applied(true));
            share(term, adapter, seen.view(|(seen, json)| (&seen.meta, *json)), zoned);
            let keyed = |(Parsed { meta, sighting: observed, .. }, _)| {
                Some((ObjectKey::new(kind.clone(), &meta.namespace, &meta.name), observed))
            };
            seen.read(keyed).into_iter().for_each(|event| term.engine.observe(kind, event));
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
