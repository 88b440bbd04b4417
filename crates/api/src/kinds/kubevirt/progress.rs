//! How a VM is faring in its zone.

use berth_core::{Progress, Provisioning, Recovery, Text};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::kinds::kubevirt::launcher::owning_vmi;
use crate::kinds::kubevirt::{VM, VMI};
use crate::kinds::pod::POD;
use crate::kinds::provisioning::{changed, idle};
use crate::limits::small;
use crate::meta::{Condition, Head, Meta, names};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Vm {
    spec: Spec,
    status: Status,
}
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    running: Option<bool>,
    run_strategy: Text,
}
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    ready: bool,
    printable_status: Text,
    #[serde(deserialize_with = "small")]
    conditions: Vec<Condition>,
    state_change_requests: Option<Vec<serde::de::IgnoredAny>>,
}

pub fn read(meta: &Meta, json: &str) -> Option<Provisioning> {
    read_in(meta, json, VM.parse(json).ok()?.sighting?.placed?.zone)
}

/// The same, for a VM whose zone is known.
pub fn read_in(meta: &Meta, json: &str, zone: Text) -> Option<Provisioning> {
    let idle = idle(&VM, meta, zone, Recovery::Move)?;
    let idle = Some(idle).filter(|_| meta.deletion_timestamp.is_none())?;
    let Vm { spec, status } = serde_json::from_str(json).ok()?;
    let stopped = spec.running == Some(false) || spec.run_strategy == "Halted";
    let progress = match status.printable_status.as_str() {
        state if status.ready || ["Running", "Paused", "Migrating"].contains(&state) => {
            Progress::Done(changed(&status.conditions, &[("Ready", true)]).unwrap_or(idle.created))
        }
        // The conditions may be those of a VMI from before a move, so they give no time.
        "ErrorUnschedulable" if !stopped => Progress::Waiting(None),
        _ => Progress::Idle,
    };
    Some(Provisioning {
        id: format!("{}/{}", meta.uid, meta.generation).into(),
        progress,
        is_new: meta.annotation(names::MOVABLE).is_some(),
        comes_back: spec.running == Some(true) || spec.run_strategy == "Always",
        ..idle
    })
}

/// A VM's VMI that has yet to start.
pub struct Starting {
    pub meta: Meta,
    zone: Option<Text>,
}

/// How to have KubeVirt make a new VMI.
#[derive(Debug, PartialEq)]
pub enum Restart {
    DeleteVmi,
    /// With this merge patch, which is what `virtctl restart` writes. A VMI that is merely deleted would not come back.
    Ask(Value),
    /// Its run strategy allows no second start, or its user has asked for something else.
    No,
}

impl Starting {
    /// `None` if the VMI is not this VM's, or has started.
    pub fn read(vmi: &str, vm: &Provisioning) -> serde_json::Result<Option<Self>> {
        let (parsed, status) = (VMI.parse(vmi)?, Head::status(vmi)?);
        let is_starting = matches!(status["phase"].as_str(), None | Some("Pending" | "Scheduling"));
        let starting = parsed.sighting.filter(|vmi| vmi.holder == vm.holder && is_starting);
        Ok(starting.map(|vmi| Self { meta: parsed.meta, zone: vmi.placed.map(|placed| placed.zone) }))
    }

    pub fn is_in(&self, zone: &Text) -> bool {
        self.zone.as_ref() == Some(zone)
    }

    /// Whether a pod is its launcher, and has another zone. KubeVirt copies a new zone to the VMI, but not to its pod.
    pub fn has_left(&self, pod: &str, zone: &Text) -> bool {
        let Ok(pod) = POD.review(pod, None, &self.meta.namespace) else { return false };
        owning_vmi(&pod.meta).is_some_and(|owner| owner.uid == self.meta.uid)
            && pod.new.placement.zone.is_none_or(|pinned| pinned.name != *zone)
    }

    pub fn restart(&self, vm: &str) -> serde_json::Result<Restart> {
        let Vm { spec, status } = serde_json::from_str(vm)?;
        let requests = json!([{"action": "Stop", "uid": self.meta.uid}, {"action": "Start"}]);
        Ok(match spec.run_strategy.as_str() {
            strategy if strategy == "Always" || spec.running == Some(true) => Restart::DeleteVmi,
            "RerunOnFailure" | "Manual" if status.state_change_requests.as_ref().is_none_or(Vec::is_empty) => {
                Restart::Ask(json!({"status": {"stateChangeRequests": requests}}))
            }
            _ => Restart::No,
        })
    }
}
