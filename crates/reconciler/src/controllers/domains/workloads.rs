//! What the watches show of how Machines and VMs are faring.

use std::convert::Infallible;
use std::sync::Arc;

use berth_api::kinds::capi::WorkloadCluster;
use berth_api::kinds::cloudstack::failure::{Complaint, State};
use berth_api::kinds::kubevirt::VM;
use berth_api::kinds::{Adapter, capi, cloudstack, kubevirt};
use berth_api::{Meta, Resource};
use berth_cluster::{Cache, Cluster, Event, Scope};
use berth_core::{Failure, FailurePolicy, Fate, Progress, Provisioning, Surroundings};

use super::departed::Departed;
use super::unplaced::Unplaced;
use crate::controllers::entries::{WatchEvent, with_meta};

#[derive(Default)]
pub(crate) struct Workloads {
    pub(super) machines: Cache<Arc<Provisioning>>,
    pub(super) unplaced: Cache<Arc<Unplaced>>,
    pub(super) vms: Cache<Arc<Provisioning>>,
    pub(super) cloudstack: Cache<State>,
    pub(super) errors: Cache<Complaint>,
    /// The Machines that went before they were up.
    departed: Departed<Arc<Provisioning>>,
    departed_cloudstack: Departed<State>,
}

impl Workloads {
    pub fn observe(&self, adapter: &Adapter, event: WatchEvent<'_>, now: u64) {
        if adapter.resource == VM.resource {
            let zone = match event.view(|(vm, _)| vm.sighting.as_ref()?.placed.as_ref()) {
                Event::Listed(placed) | Event::Applied(placed) => placed.map(|placed| &placed.zone),
                _ => None,
            };
            let read = |meta: &Meta, json: &str| kubevirt::progress::read_in(meta, json, zone?.clone()).map(Arc::new);
            self.vms.observe(with_meta(event), read);
        } else if adapter.resource == capi::MACHINE.resource {
            self.observe_machine(with_meta(event), now);
            let lacks_domain =
                event.view(|(machine, _)| machine.sighting.as_ref().is_some_and(|one| one.placed.is_none()));
            let lacks_domain = matches!(lacks_domain, Event::Listed(true) | Event::Applied(true));
            self.unplaced.observe(with_meta(event), |meta, json| lacks_domain.then(|| Unplaced::read(meta, json))?);
        } else if adapter.resource == cloudstack::MACHINE.resource {
            self.observe_cloudstack(with_meta(event), now);
        }
    }

    fn observe_machine(&self, event: Event<(&Meta, &str)>, now: u64) {
        if let Event::Deleted((meta, json)) = event
            && let Some(last) = capi::progress::read(meta, json)
            && matches!(last.progress, Progress::Waiting(_) | Progress::Failed(_))
        {
            let fate = Fate::Deleted(last.assessed_at(now), Some(now));
            self.departed.keep(meta, Arc::new(Provisioning { fate, ..last }), now);
        }
        self.machines.observe(event, |meta, json| capi::progress::read(meta, json).map(Arc::new));
    }

    fn observe_cloudstack(&self, event: Event<(&Meta, &str)>, now: u64) {
        let (Event::Listed((meta, json)) | Event::Applied((meta, json)) | Event::Deleted((meta, json))) = event else {
            return self.cloudstack.observe(event, |_, _| None);
        };
        let is_gone = matches!(event, Event::Deleted(_));
        let earlier = self.cloudstack.now().get(&meta.namespace, &meta.name).cloned();
        let earlier = earlier.filter(|_| is_gone || meta.deletion_timestamp.is_some());
        let state = State::read(meta, json).map(|state| state.after(earlier.as_ref()));
        if let Some(state) = state.clone().filter(|_| is_gone) {
            self.departed_cloudstack.keep(meta, state, now);
        }
        self.cloudstack.observe(event, |_, _| state.clone());
    }

    /// All Machines and VMs, with the Machines that have just gone.
    pub(super) fn all(&self, now: u64) -> Vec<Arc<Provisioning>> {
        self.departed.expire(now);
        self.departed_cloudstack.expire(now);
        [self.machines.all(), self.departed.all(), self.vms.all()].concat()
    }

    /// A watch on Events costs the API server something for every Event, so it starts with the first CloudStackMachine.
    pub(super) async fn follow_errors(&self, cluster: &Cluster) -> Infallible {
        let _ = self.cloudstack.changes().wait_for(|machines| !machines.items.is_empty()).await;
        let scope = Scope::from(Resource::EVENT).field("involvedObject.kind", cloudstack::MACHINE.resource.kind);
        self.errors.follow(cluster, scope.field("type", "Warning"), Complaint::read).await
    }
}

pub(super) fn is_paused(clusters: &Cache<WorkloadCluster>, workload: &Provisioning) -> bool {
    let stands_still = |cluster: &WorkloadCluster| cluster.paused || cluster.is_unreachable && workload.is_joining;
    let is_paused = |(namespace, name)| clusters.now().get(namespace, name).is_none_or(stands_still);
    workload.cluster.split_once('/').is_some_and(is_paused)
}

impl Surroundings for super::DomainHealth<'_> {
    fn is_paused(&self, workload: &Provisioning) -> bool {
        is_paused(self.clusters, workload)
    }

    fn provider_failure(&self, workload: &Provisioning, policy: &FailurePolicy) -> Option<Failure> {
        let Workloads { cloudstack, departed_cloudstack, errors, .. } = self.workloads;
        let (namespace, name) = (&workload.holder.namespace, workload.infrastructure.as_ref()?);
        let departed = || departed_cloudstack.get(namespace, name).filter(|_| workload.fate != Fate::Stays);
        let state = cloudstack.now().get(namespace, name).cloned().or_else(departed)?;
        state.failure(workload, errors.now().within(namespace), &policy.terminal_codes)
    }
}
