//! What the watches show of how Machines and VMs are faring.

use std::convert::Infallible;
use std::sync::Arc;

use berth_api::Resource;
use berth_api::kinds::capi::WorkloadCluster;
use berth_api::kinds::cloudstack::failure::{CloudStackError, State};
use berth_api::kinds::kubevirt::VM;
use berth_api::kinds::{Adapter, capi, cloudstack, kubevirt};
use berth_cluster::{Cache, Cluster, Event, Scope};
use berth_core::{Failure, FailurePolicy, Provisioning, Surroundings};

use crate::controllers::entries::{WatchEvent, with_meta};

#[derive(Default)]
pub(crate) struct Workloads {
    pub(super) machines: Cache<Arc<Provisioning>>,
    pub(super) vms: Cache<Arc<Provisioning>>,
    pub(super) cloudstack: Cache<State>,
    pub(super) errors: Cache<CloudStackError>,
}

impl Workloads {
    pub fn observe(&self, adapter: &Adapter, event: WatchEvent<'_>) {
        if adapter.resource == VM.resource {
            // Most VMs have no zone, and need not be parsed again.
            let has_zone = event.view(|(vm, _)| vm.sighting.as_ref().is_some_and(|vm| vm.placed.is_some()));
            let has_zone = matches!(has_zone, Event::Listed(true) | Event::Applied(true));
            self.vms.observe(with_meta(event), |meta, json| {
                has_zone.then(|| kubevirt::progress::read(meta, json))?.map(Arc::new)
            });
        } else if adapter.resource == capi::MACHINE.resource {
            self.machines.observe(with_meta(event), |meta, json| capi::progress::read(meta, json).map(Arc::new));
        } else if adapter.resource == cloudstack::MACHINE.resource {
            self.cloudstack.observe(with_meta(event), State::read);
        }
    }

    /// A watch on Events costs the API server something for every Event, so it starts with the first CloudStackMachine.
    pub(super) async fn follow_errors(&self, cluster: &Cluster) -> Infallible {
        let _ = self.cloudstack.changes().wait_for(|machines| !machines.items.is_empty()).await;
        let scope = Scope::from(Resource::EVENT).field("involvedObject.kind", cloudstack::MACHINE.resource.kind);
        self.errors.follow(cluster, scope.field("type", "Warning"), CloudStackError::read).await
    }
}

pub(super) fn is_paused(clusters: &Cache<WorkloadCluster>, workload: &Provisioning) -> bool {
    let is_paused = |(namespace, name)| clusters.now().get(namespace, name).is_none_or(|cluster| cluster.paused);
    workload.cluster.split_once('/').is_some_and(is_paused)
}

impl Surroundings for super::DomainHealth<'_> {
    fn is_paused(&self, workload: &Provisioning) -> bool {
        is_paused(self.clusters, workload)
    }

    fn provider_failure(&self, workload: &Provisioning, policy: &FailurePolicy) -> Option<Failure> {
        let Workloads { cloudstack, errors, .. } = self.workloads;
        let (namespace, name) = (&workload.holder.namespace, workload.infrastructure.as_ref()?);
        cloudstack.now().get(namespace, name)?.failure(name, errors.now().within(namespace), &policy.terminal_codes)
    }
}
