//! The addresses of each Machine that names its VM.

use std::convert::Infallible;
use std::sync::Arc;

use berth_api::kinds::capi::MACHINE;
use berth_api::kinds::capi::linked_machine::LinkedMachine;
use berth_api::{Head, Resource};
use berth_cluster::{ApiError, Cache, Controller, Requeue, Scope, Subject, Triggers};
use berth_core::{Record, Text, quote};

use super::{Addresses, FIRST_BACKOFF, PACE, STEP, WORKERS};
use crate::controllers::Name;

impl Addresses<'_> {
    pub(super) async fn show_on_machines(&self) -> Infallible {
        let (guests, nodes, controller) =
            (self.guests, Cache::<Text>::default(), Controller::new(WORKERS, FIRST_BACKOFF));
        let _ = guests.linked_machines.changes().wait_for(|machines| !machines.items.is_empty()).await;
        let triggers = Triggers::paced(PACE).on(guests.linked_machines.changes()).on(guests.vms.changes());
        let triggers = triggers.on(guests.reports.changes()).on(self.clusters.changes()).on(nodes.changes());
        let cause = |(key, machine): (&Name, &Arc<LinkedMachine>)| {
            let paused = self.clusters.now().get(&key.0, &machine.cluster).is_some_and(|cluster| cluster.paused);
            let vm_key = (key.0.clone(), machine.vm.clone());
            let vm = guests.vms.now().items.get(&vm_key).cloned();
            let record = vm.as_ref().map(|vm| self.expected(&vm_key, vm)).unwrap_or_default();
            let wanted = machine.wanted(vm.as_ref().map(|vm| &vm.state), &record);
            let node = machine.node.as_ref().and_then(|name| nodes.now().get("", name).cloned());
            (!paused).then(|| (key.clone(), (wanted == machine.fields, wanted, node)))
        };
        let update = async |key: &Name, (is_settled, ..): (bool, _, _)| {
            let requeue = self.report.requeue(STEP, key, self.update_machine(key).await, Requeue::BackOff(self.resync));
            if is_settled { Requeue::OnChange } else { requeue }
        };
        let scope = Scope::from(Resource::NODE).metadata_only();
        tokio::select! {
            never = nodes.follow(self.cluster, scope, |meta, _| Some(meta.resource_version.clone())) => never,
            never = triggers.each(|| controller.sync(guests.linked_machines.now().items.iter().filter_map(cause))) => never,
            never = controller.run(update) => never,
        }
    }

    async fn update_machine(&self, (namespace, name): &Name) -> Result<(), ApiError> {
        let Some(json) = self.cluster.get(Scope::within(MACHINE.resource, namespace), name).await? else {
            return Ok(());
        };
        let mut meta = serde_json::from_str::<Head>(&json)?.metadata;
        let Some(machine) = LinkedMachine::read(&meta, &json) else { return Ok(()) };
        let infrastructure = self.cluster.get_referenced(namespace, &machine.infrastructure).await?;
        // Cluster API copies that field whenever it is there, even empty.
        if infrastructure.as_deref().map(Head::status).transpose()?.is_some_and(|status| status["addresses"].is_array())
        {
            let [_, kind, name] = &machine.infrastructure;
            let message =
                format!("{kind} {} reports addresses itself, so Berth leaves this Machine alone", quote(name));
            self.report.events.warn(Subject::of(MACHINE.resource, &meta), "AddressesReportedElsewhere", "", message);
            return Ok(());
        }
        let wanted = match self.read_vm(&(namespace.clone(), machine.vm.clone())).await? {
            Some((_, vm, record)) => machine.wanted(Some(&vm.state), &record),
            None => machine.wanted(None, &Record::default()),
        };
        for patch in wanted.patches(&machine.fields) {
            meta = self.cluster.edit(MACHINE.resource, &meta, patch).await?;
        }
        Ok(())
    }
}
