//! KubeVirt's VirtualMachine.

use berth_core::{Assignment, Kind, Role, Sighting, Workload};
use serde::Deserialize;
use serde_json::json;

use super::Object;
use super::guest::GuestSpec;
use super::scheduling::placed;
use crate::meta::Meta;
use crate::names;
use crate::patch::Patch;
use crate::resource::Resource;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Vm {
    pub metadata: Meta,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    template: Option<Template>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Option<Meta>,
    spec: Option<GuestSpec>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    created: Option<bool>,
}

impl Vm {
    fn template(&self) -> Option<(Option<&Meta>, &GuestSpec)> {
        let template = self.spec.as_ref()?.template.as_ref()?;
        Some((template.metadata.as_ref(), template.spec.as_ref()?))
    }

    fn recorded(&self) -> Option<&str> {
        self.template()?.0?.annotation(names::IPS)
    }
}

impl Object for Vm {
    const RESOURCE: Resource = Resource::optional("kubevirt.io", "VirtualMachine", "virtualmachines");
    const HOLDER: Kind = Kind::VM;

    fn meta(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    fn describe(&self, workload: &mut Workload) {
        if let Some((record, guest)) = self.template() {
            guest.describe(&self.metadata, record, workload);
        }
    }

    fn patch(&self, old: Option<&Self>, assignment: &Assignment, patch: &mut Patch) {
        let Some((meta, guest)) = self.template() else { return };
        guest.patch(&["spec", "template", "spec"], assignment, patch);
        let record = guest.record(assignment, self.recorded(), old.and_then(Self::recorded));
        if meta.is_none() && record.is_some() {
            patch.set(&["spec", "template"], "metadata", json!({}));
        }
        let annotations = meta.and_then(|meta| meta.annotations.as_ref());
        patch.entries(
            &["spec", "template", "metadata"],
            "annotations",
            annotations,
            &[(names::IPS, record.as_deref())],
        );
        let zone = assignment.zone.as_ref();
        let movable = (names::MOVABLE, zone.filter(|zone| zone.placed && zone.movable).map(|_| "true"));
        patch.entries(
            &["metadata"],
            "annotations",
            self.metadata.annotations.as_ref(),
            &[&placed(zone)[..], &[movable]].concat(),
        );
    }

    fn sight(&self, sighting: Sighting) -> Option<Sighting> {
        let running = self.status.as_ref().is_some_and(|status| status.created == Some(true));
        Some(Sighting { role: if running { Role::Guest } else { Role::Spec }, ..sighting })
    }
}
