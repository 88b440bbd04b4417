//! `berth.dev/addresses` on each VM.

use std::convert::Infallible;
use std::time::Duration;

use berth_api::kinds::kubevirt::report::VmAddresses;
use berth_api::kinds::kubevirt::{VM, VMI, report};
use berth_api::{Head, Meta};
use berth_cluster::{ApiError, Scope, Triggers};
use berth_core::{Kind, Record, is_dns_subdomain};

use super::shared;
use crate::Term;
use crate::looks::{Key, Looks};

/// What the VM should show, going by the watches.
pub(super) fn expected(term: &Term<'_>, (namespace, name): &Key, vm: &VmAddresses) -> Record {
    let report =
        term.guests.reports.now().get(namespace, name).filter(|report| report.holder.kind == Kind::VM).cloned();
    report.map(|report| vm.record().next(Some(&report), shared(term, namespace))).unwrap_or_default()
}

/// The VM as it is now, and what it should show.
pub(super) async fn read(
    term: &Term<'_>,
    (namespace, name): &Key,
) -> Result<Option<(Meta, VmAddresses, Record)>, ApiError> {
    if !is_dns_subdomain(name) {
        return Ok(None);
    }
    let Some(json) = term.cluster.get(Scope::within(VM.resource, namespace), name).await? else { return Ok(None) };
    let meta = serde_json::from_str::<Head>(&json)?.metadata;
    let vmi = term.cluster.get(Scope::within(VMI.resource, namespace), name).await?;
    let report = vmi.and_then(|vmi| report::read(&vmi)).filter(|report| report.holder == meta.holder(Kind::VM));
    let shown = VmAddresses::read(&meta, &json);
    let record = shown.record().next(report.as_ref(), shared(term, namespace));
    Ok(Some((meta, shown, record)))
}

async fn look(term: &Term<'_>, key: &Key) -> Result<(), ApiError> {
    match read(term, key).await? {
        Some((meta, shown, record)) if !shown.shows(&record) => {
            term.cluster.edit(VM.resource, &meta, report::patch(&record)).await.map(drop)
        }
        _ => Ok(()),
    }
}

pub(super) async fn run(term: &Term<'_>) -> Infallible {
    let triggers =
        Triggers::paced(Duration::from_millis(250)).on(term.guests.vms.changes()).on(term.guests.reports.changes());
    let (mut triggers, mut looks) = (triggers.on(term.clusters.changes()), Looks::new());
    let mut clusters = term.clusters.changes();
    loop {
        let unsettled = |(key, vm): (&Key, &VmAddresses)| {
            let record = expected(term, key, vm);
            (record.waiting || !vm.shows(&record)).then(|| (key.clone(), (vm.shows(&record), record), true))
        };
        // A Cluster's endpoint bears on VMs that have had no event.
        let touched = term.guests.touched.take().filter(|_| !clusters.borrow_and_update().has_changed());
        let vms = match touched {
            Some(mut keys) => {
                keys.extend(looks.keys().cloned());
                keys.iter().filter_map(|key| unsettled((key, term.guests.vms.now().items.get(key)?))).collect()
            }
            None => term.guests.vms.now().items.iter().filter_map(unsettled).collect(),
        };
        let next = looks.take(term, "show a guest's addresses", vms, async |key| look(term, key).await).await;
        triggers.wait(false, next).await;
    }
}
