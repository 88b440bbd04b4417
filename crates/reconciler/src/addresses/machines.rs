//! The addresses of each Machine that names its VM.

use std::convert::Infallible;
use std::time::Duration;

use berth_api::kinds::capi::MACHINE;
use berth_api::kinds::capi::linked_machine::LinkedMachine;
use berth_api::{Head, Resource};
use berth_cluster::{ApiError, Cache, Scope, Subject, Triggers};
use berth_core::{Record, Text, quote};

use super::vms;
use crate::Term;
use crate::looks::{Key, Looks};

pub(super) async fn run(term: &Term<'_>) -> Infallible {
    let _ = term.guests.linked_machines.changes().wait_for(|linked_machines| !linked_machines.items.is_empty()).await;
    let nodes = Cache::default();
    let scope = Scope::from(Resource::NODE).metadata_only();
    tokio::select! {
        never = nodes.follow(term.cluster, scope, |meta, _| Some(meta.resource_version.clone())) => never,
        never = passes(term, &nodes) => never,
    }
}

async fn passes(term: &Term<'_>, nodes: &Cache<Text>) -> Infallible {
    let guests = &term.guests;
    let triggers =
        Triggers::paced(Duration::from_millis(250)).on(guests.linked_machines.changes()).on(guests.vms.changes());
    let mut triggers = triggers.on(guests.reports.changes()).on(term.clusters.changes()).on(nodes.changes());
    let mut looks = Looks::new();
    loop {
        let state = |(key, machine): (&Key, &std::sync::Arc<LinkedMachine>)| {
            let paused = term.clusters.now().get(&key.0, &machine.cluster).is_some_and(|cluster| cluster.paused);
            let vm_key = (key.0.clone(), machine.vm.clone());
            let vm = guests.vms.now().items.get(&vm_key).cloned();
            let record = vm.as_ref().map(|vm| vms::expected(term, &vm_key, vm)).unwrap_or_default();
            let wanted = machine.wanted(vm.as_ref().map(|vm| &vm.state), &record);
            let node = machine.node.as_ref().and_then(|name| nodes.now().get("", name).cloned());
            let unsettled = wanted != machine.fields;
            (!paused).then(|| (key.clone(), (wanted, node), unsettled))
        };
        let machines = guests.linked_machines.now().items.iter().filter_map(state).collect();
        let next = looks.take(term, "show a guest's addresses", machines, async |key| look(term, key).await).await;
        triggers.wait(false, next).await;
    }
}

async fn look(term: &Term<'_>, (namespace, name): &Key) -> Result<(), ApiError> {
    let Some(json) = term.cluster.get(Scope::within(MACHINE.resource, namespace), name).await? else { return Ok(()) };
    let mut meta = serde_json::from_str::<Head>(&json)?.metadata;
    let Some(machine) = LinkedMachine::read(&meta, &json) else { return Ok(()) };
    let infrastructure = term.cluster.get_referenced(namespace, &machine.infrastructure).await?;
    // Cluster API copies that field whenever it is there, even empty.
    if infrastructure.as_deref().map(Head::status).transpose()?.is_some_and(|status| status["addresses"].is_array()) {
        let [_, kind, name] = &machine.infrastructure;
        let message = format!("{kind} {} reports addresses itself, so Berth leaves this Machine alone", quote(name));
        term.events.warn(Subject::of(MACHINE.resource, &meta), "AddressesReportedElsewhere", "", message);
        return Ok(());
    }
    let wanted = match vms::read(term, &(namespace.clone(), machine.vm.clone())).await? {
        Some((_, vm, record)) => machine.wanted(Some(&vm.state), &record),
        None => machine.wanted(None, &Record::default()),
    };
    for patch in wanted.patches(&machine.fields) {
        meta = term.cluster.edit(MACHINE.resource, &meta, patch).await?;
    }
    Ok(())
}
