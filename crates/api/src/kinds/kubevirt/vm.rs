//! KubeVirt's VirtualMachine.

use berth_core::{Assignment, Kind, Lineage, Observed, Role, Text, Workload};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::instancetype::Matcher;
use super::spec::GuestSpec;
use crate::kinds::pod::scheduling::placed;
use crate::kinds::{Object, kubevirt};
use crate::meta::patch::Patch;
use crate::meta::{Map, Meta, loose_map};
use crate::{Resource, names};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Vm {
    pub metadata: Meta,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    template: Option<Template>,
    instancetype: Option<Matcher>,
    running: Option<bool>,
    run_strategy: Option<Text>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Option<TemplateMeta>,
    spec: Option<GuestSpec>,
}

/// The VM's schema lets anything into a template's metadata, so no more of it is read than is needed.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct TemplateMeta {
    #[serde(deserialize_with = "loose_map")]
    annotations: Option<Map>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    created: Option<bool>,
    state_change_requests: Option<Vec<IgnoredAny>>,
}

impl Vm {
    fn template(&self) -> Option<(Option<&TemplateMeta>, &GuestSpec)> {
        let template = self.spec.as_ref()?.template.as_ref()?;
        Some((template.metadata.as_ref(), template.spec.as_ref()?))
    }

    /// Whether it has a VMI, or KubeVirt may be making one from this version of it. That create may write no entry.
    fn may_run(&self) -> bool {
        let starts = |spec: &Spec| {
            spec.running == Some(true) || !matches!(spec.run_strategy.as_deref(), None | Some("Halted" | "Manual"))
        };
        let started =
            |status: &Status| status.created == Some(true) || status.state_change_requests.iter().flatten().count() > 0;
        self.spec.as_ref().is_some_and(starts) || self.status.as_ref().is_some_and(started)
    }

    fn recorded(&self) -> Option<&str> {
        self.template()?.0?.annotations.as_ref()?.get(names::IPS).map(String::as_str)
    }

    fn lineage(&self) -> Lineage {
        match (self.metadata.annotation(kubevirt::LAST_RESTORE), self.metadata.label(kubevirt::VELERO_RESTORE)) {
            (Some(restore), _) if restore.starts_with("tmp-restore-") => Lineage::Clone,
            (None, None) => Lineage::Unknown,
            _ => Lineage::Restore,
        }
    }
}

impl Object for Vm {
    const RESOURCE: Resource = Resource::optional("kubevirt.io", "VirtualMachine", "virtualmachines");
    const HOLDER: Kind = Kind::new("VirtualMachine");

    fn meta(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    fn check_size(&self) -> Result<(), String> {
        self.template()
            .map_or(Ok(()), |(meta, guest)| guest.check_size(meta.and_then(|meta| meta.annotations.as_ref())))
    }

    fn describe(&self, workload: &mut Workload) {
        if let Some((meta, guest)) = self.template() {
            guest.describe(&self.metadata, meta.and_then(|meta| meta.annotations.as_ref()), workload);
        }
        workload.placement.instancetype = self.spec.as_ref().and_then(|spec| spec.instancetype.as_ref()?.source());
        workload.lineage = self.lineage();
    }

    fn order(&self, old: &Workload, workload: &mut Workload) {
        kubevirt::orders::read(&self.metadata, old, workload);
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
        // A request that stayed on a clone, or on a renumbered VM, would come into force when that is restored.
        let may_differ = old.is_none() || self.metadata.annotation(names::RENUMBER).is_some();
        let requests = guest.requests(assignment, self.metadata.annotation(names::REQUEST_IPS).filter(|_| may_differ));
        let requests = requests.as_ref().map(|text| (names::REQUEST_IPS, text.as_deref()));
        let wanted =
            [&placed(zone)[..], &[movable, (names::RENUMBER, None), (names::ADOPT, None)], requests.as_slice()]
                .concat();
        patch.entries(&["metadata"], "annotations", self.metadata.annotations.as_ref(), &wanted);
    }

    fn observe(&self, observed: Observed) -> Option<Observed> {
        let role = if self.may_run() { Role::Guest } else { Role::Spec };
        // Each start takes its prefix lengths from the pools.
        Some(Observed { role, ..observed.without_prefixes() })
    }
}
