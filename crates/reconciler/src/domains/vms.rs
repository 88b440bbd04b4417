//! What moving a VM takes: a mark that goes once it has run, and a new VMI after the move.

use berth_api::adapter::{VM, VMI};
use berth_api::attempt::{Attempt, Progress};
use berth_api::{Meta, names};
use berth_cluster::{ApiError, PatchKind, Scope};
use berth_core::{Kind, Text};
use serde_json::{Value, json};

use crate::Term;

/// Takes the mark off each VM that is running. Returns whether to try again.
pub(super) async fn unmark(term: &Term<'_>) -> bool {
    let mut failed = false;
    for vm in term.attempts.vms.all().iter().filter(|vm| vm.is_new && matches!(vm.progress, Progress::Done(_))) {
        let meta =
            Meta { namespace: vm.holder.namespace.clone(), name: vm.holder.name.to_string().into(), ..Meta::default() };
        let (scope, patch) =
            (Scope::within(VM.resource, &meta.namespace), json!({"metadata": {"annotations": {names::MOVABLE: null}}}));
        let patched = term.cluster.patch(scope.metadata_only(), &[&meta.name], PatchKind::Merge, &patch).await;
        failed |= term.went_wrong("note that a VM has run", &meta, patched);
    }
    failed
}

/// The VM's VMI, if that has another zone than `zone`, and whether it has yet to start.
async fn stale_vmi(term: &Term<'_>, vm: &Attempt, zone: &Text) -> Result<Option<(Meta, bool)>, ApiError> {
    let scope = Scope::within(VMI.resource, &vm.holder.namespace);
    let Some(json) = term.cluster.get(scope, &vm.holder.name.to_string()).await? else { return Ok(None) };
    let (seen, object) = (VMI.sight(&json)?, serde_json::from_str::<Value>(&json)?);
    let stale =
        seen.sighting.is_some_and(|vmi| vmi.holder == vm.holder && vmi.placed.is_none_or(|own| own.zone != *zone));
    let unstarted = matches!(object["status"]["phase"].as_str(), None | Some("Pending" | "Scheduling"));
    Ok(stale.then_some((seen.meta, unstarted)))
}

/// Deletes the VMI that a move to `zone` has left behind, if KubeVirt would make another. Returns whether it will.
pub(super) async fn restart(term: &Term<'_>, vm: &Attempt, zone: &Text) -> Result<bool, ApiError> {
    if let Some((vmi, true)) = stale_vmi(term, vm, zone).await?.filter(|_| vm.comes_back && vm.is_new) {
        term.cluster.remove(VMI.resource, &vmi).await?;
    }
    Ok(vm.comes_back)
}

/// Whether a VM's failure is that of a VMI from before its zone changed, and so says nothing about the new one.
pub(super) async fn is_behind(term: &Term<'_>, attempt: &Attempt) -> Result<bool, ApiError> {
    Ok(attempt.holder.kind == Kind::VM && stale_vmi(term, attempt, &attempt.domain).await?.is_some())
}
