//! What moving a VM takes: a mark that goes once it has run, and a new VMI after the move.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_api::attempt::{Attempt, Progress};
use berth_api::kinds::kubevirt::{VM, VMI};
use berth_api::{Head, Meta, names};
use berth_cluster::{ApiError, PatchKind, Scope, Triggers};
use berth_core::{Kind, Text};
use serde_json::json;

use crate::Term;
use crate::looks::{Key, Looks};

/// Takes the mark off each VM that is running.
pub(super) async fn unmark(term: &Term<'_>) -> Infallible {
    let (mut triggers, mut looks) =
        (Triggers::paced(Duration::from_millis(250)).on(term.attempts.vms.changes()), Looks::new());
    let patch = json!({"metadata": {"annotations": {names::MOVABLE: null}}});
    let unmark = async |(namespace, name): &Key| {
        term.cluster
            .patch(Scope::within(VM.resource, namespace).metadata_only(), &[name], PatchKind::Merge, &patch)
            .await
            .map(drop)
    };
    loop {
        let marked = |(key, vm): (&Key, &Arc<Attempt>)| {
            (vm.is_new && matches!(vm.progress, Progress::Done(_))).then(|| (key.clone(), (), true))
        };
        let marked = term.attempts.vms.now().items.iter().filter_map(marked).collect();
        triggers.wait(false, looks.take(term, "note that a VM has run", marked, &unmark).await).await;
    }
}

/// The VM's VMI, if that has another zone than `zone`, and whether it has yet to start.
async fn stale_vmi(term: &Term<'_>, vm: &Attempt, zone: &Text) -> Result<Option<(Meta, bool)>, ApiError> {
    let scope = Scope::within(VMI.resource, &vm.holder.namespace);
    let Some(json) = term.cluster.get(scope, &vm.holder.name.to_string()).await? else { return Ok(None) };
    let seen = VMI.sight(&json)?;
    let stale =
        seen.sighting.is_some_and(|vmi| vmi.holder == vm.holder && vmi.placed.is_none_or(|own| own.zone != *zone));
    let unstarted = matches!(Head::status(&json)?["phase"].as_str(), None | Some("Pending" | "Scheduling"));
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
