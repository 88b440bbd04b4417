//! What moving a VM takes: a mark that goes once it has run, and a new VMI after the move.

use std::convert::Infallible;

use berth_api::kinds::kubevirt::progress::Leftover;
use berth_api::kinds::kubevirt::{VM, VMI, progress};
use berth_api::names;
use berth_cluster::{ApiError, Backoff, Cluster, Controller, PatchKind, Requeue, Scope, Triggers};
use berth_core::{Progress, Provisioning, Text};
use serde_json::json;

use super::{DomainHealth, PACE};
use crate::controllers::Name;

const WORKERS: usize = 8;

impl DomainHealth<'_> {
    pub(super) async fn unmark_running_vms(&self) -> Infallible {
        let (vms, controller) = (&self.workloads.vms, Controller::new(WORKERS, Backoff { failures: 4 }));
        let scan = || {
            let vms = vms.now();
            let marked = vms.items.iter().filter(|(_, vm)| vm.is_new && matches!(vm.progress, Progress::Done(_)));
            controller.sync(marked.map(|(key, _)| (key.clone(), ())));
        };
        let patch = json!({"metadata": {"annotations": {names::MOVABLE: null}}});
        let unmark = async |key @ (namespace, name): &Name, ()| {
            let scope = Scope::within(VM.resource, namespace).metadata_only();
            let result = self.cluster.patch(scope, &[name], PatchKind::Merge, &patch).await;
            self.report.requeue("note that a VM has run", key, result, Requeue::BackOff(self.resync))
        };
        tokio::select! {
            never = Triggers::paced(PACE).on(vms.changes()).each(scan) => never,
            never = controller.run(unmark) => never,
        }
    }
}

/// The VM's VMI, if that has another zone than `zone`.
pub(super) async fn leftover(cluster: &Cluster, vm: &Provisioning, zone: &Text) -> Result<Option<Leftover>, ApiError> {
    let vmi = cluster.get(Scope::within(VMI.resource, &vm.holder.namespace), &vm.holder.name.to_string()).await?;
    Ok(vmi.map(|vmi| progress::leftover(&vmi, vm, zone)).transpose()?.flatten())
}

/// Deletes the VMI that a move to `zone` has left behind, if KubeVirt would make another. Returns whether it will.
pub(super) async fn restart(cluster: &Cluster, vm: &Provisioning, zone: &Text) -> Result<bool, ApiError> {
    if let Some(vmi) = leftover(cluster, vm, zone).await?.filter(|vmi| !vmi.has_started && vm.comes_back && vm.is_new) {
        cluster.remove(VMI.resource, &vmi.meta).await?;
    }
    Ok(vm.comes_back)
}
