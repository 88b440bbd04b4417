//! KubeVirt's VirtualMachineInstance. One that a VM owns counts as that VM.

use berth_core::limits::MAX_WORD;
use berth_core::{Assignment, Holder, Kind, Observed, Role, Text, Workload};
use serde::Deserialize;

use super::spec::GuestSpec;
use crate::kinds::Object;
use crate::kinds::kubevirt::VM;
use crate::kinds::pod::scheduling::placed;
use crate::meta::patch::Patch;
use crate::meta::{Meta, Owner};
use crate::{Resource, names};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Vmi {
    pub metadata: Meta,
    pub spec: Option<GuestSpec>,
    status: Option<Status>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    migration_state: Option<Migration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Migration {
    source_state: Option<End>,
    target_state: Option<End>,
    completed: Option<bool>,
    failed: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct End {
    #[serde(rename = "migrationUID")]
    migration_uid: Option<Text>,
}

/// The VM that a VMI belongs to. KubeVirt gives both one name.
pub fn owning_vm(vmi: &Meta) -> Option<&Owner> {
    vmi.controlled_by("kubevirt.io", "VirtualMachine").filter(|owner| owner.name == vmi.name)
}

impl Vmi {
    pub fn holder(meta: &Meta) -> Holder {
        match owning_vm(meta) {
            Some(vm) => Holder { uid: Some(vm.uid.clone()), ..meta.holder(VM.holder.clone()) },
            None => meta.holder(Self::HOLDER),
        }
    }
}

impl Object for Vmi {
    const RESOURCE: Resource = Resource::optional("kubevirt.io", "VirtualMachineInstance", "virtualmachineinstances");
    const HOLDER: Kind = Kind::new("VirtualMachineInstance");

    fn meta(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    fn check_size(&self) -> Result<(), String> {
        self.spec.as_ref().map_or(Ok(()), |guest| guest.check_size(self.metadata.annotations.as_ref()))
    }

    fn describe(&self, workload: &mut Workload) {
        if let Some(guest) = &self.spec {
            guest.describe(&self.metadata, self.metadata.annotations.as_ref(), workload);
            workload.placement.fixed = true;
        }
    }

    fn patch(&self, old: Option<&Self>, assignment: &Assignment, patch: &mut Patch) {
        let Some(guest) = &self.spec else { return };
        guest.patch(&["spec"], assignment, patch);
        let stored = old.and_then(|old| old.metadata.annotation(names::IPS));
        let record = guest.record(assignment, self.metadata.annotation(names::IPS), stored);
        let wanted = [&[(names::IPS, record.as_deref())][..], &placed(assignment.zone.as_ref())].concat();
        patch.entries(&["metadata"], "annotations", self.metadata.annotations.as_ref(), &wanted);
    }

    fn observe(&self, observed: Observed) -> Option<Observed> {
        let holder = Self::holder(&self.metadata);
        let state = self.status.as_ref().and_then(|status| status.migration_state.as_ref());
        let running = state.filter(|state| state.completed != Some(true) && state.failed != Some(true));
        let ends = running.into_iter().flat_map(|state| [&state.source_state, &state.target_state]).flatten();
        let uids = ends.filter_map(|end| end.migration_uid.clone());
        let migrations = uids.filter(|uid| (1..=MAX_WORD).contains(&uid.len())).collect();
        Some(Observed { holder, role: Role::Guest, migrations, ..observed })
    }
}
