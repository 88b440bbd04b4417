//! How a Machine or a VM is faring in its domain.

use berth_core::limits::MAX_NAME;
use berth_core::{Holder, Kind, MAX_DOMAIN_LENGTH, Text, bounded, quote};
use serde::Deserialize;
use serde_json::Value;

use crate::kinds::capi::machine::Machine;
use crate::kinds::kubevirt::VM;
use crate::kinds::{capi, cloudstack};
use crate::limits::small;
use crate::meta::{Condition, Head, Meta, seconds};
use crate::names;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Timeout,
    Reason(Text),
    /// The provider says so in an annotation, and moves the machine itself.
    Moved,
    /// With the error's code, if it has one.
    CloudStack(Option<u32>),
    Unschedulable,
}

impl Failure {
    /// The word used in metrics.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Reason(_) => "failure_reason",
            Self::Moved => "vm_create_failed",
            Self::CloudStack(_) => "cloudstack",
            Self::Unschedulable => "unschedulable",
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Timeout => f.write_str("not provisioned within provisionTimeout"),
            Self::Reason(reason) => write!(f, "failureReason {}", quote(reason)),
            Self::Moved => write!(f, "the annotation {}", capi::VM_CREATE_FAILED),
            Self::CloudStack(Some(code)) => write!(f, "CloudStack error {code}"),
            Self::CloudStack(None) => f.write_str("the CloudStack instance is in the state Error"),
            Self::Unschedulable => f.write_str("unschedulable for provisionTimeout"),
        }
    }
}

/// Times are seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Stopped, paused or waiting for bootstrap data, none of which is the domain's doing.
    Idle,
    /// Waiting for the domain, since then if the object says.
    Waiting(Option<u64>),
    Failed(Failure),
    /// Provisioned or running, no earlier than this.
    Done(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// A Machine has one attempt. A VM has another after each edit, such as a move.
    pub id: Text,
    pub holder: Holder,
    /// As `namespace/name`. Empty for a VM.
    pub cluster: Text,
    pub domain: Text,
    /// The domain that Berth chose, which it may have been taken out of since.
    pub placed: Option<Text>,
    pub created: u64,
    pub progress: Progress,
    /// It is known never to have been provisioned, or never to have run.
    pub is_new: bool,
    /// A MachineSet would make another Machine, or KubeVirt another VMI.
    pub comes_back: bool,
    /// A MachineHealthCheck has been asked to replace it.
    pub remediating: bool,
    /// The name of its CloudStackMachine.
    pub cloud_stack: Option<Text>,
}

/// The latest time at which one of these conditions took on its status.
fn changed(conditions: &[Condition], wanted: &[(&str, bool)]) -> Option<u64> {
    let matching = conditions.iter().filter(|own| wanted.iter().any(|(name, status)| own.is(name, *status)));
    matching.filter_map(|own| own.last_transition_time.as_ref()).map(seconds).max()
}

impl Attempt {
    /// `None` for an object that is being deleted, or whose domain no pool counts.
    fn new(meta: &Meta, kind: Kind, domain: Text) -> Option<Self> {
        (meta.deletion_timestamp.is_none() && domain.len() <= MAX_DOMAIN_LENGTH).then(|| Self {
            id: meta.uid.clone(),
            holder: meta.holder(kind),
            cluster: Text::default(),
            domain,
            placed: meta.annotation(names::PLACED).map(|name| bounded(name, MAX_DOMAIN_LENGTH)),
            created: meta.creation_timestamp.as_ref().map_or(0, seconds),
            progress: Progress::Idle,
            is_new: false,
            comes_back: false,
            remediating: meta.annotation(capi::REMEDIATE).is_some(),
            cloud_stack: None,
        })
    }

    pub fn of_machine(meta: &Meta, json: &str) -> Option<Self> {
        let machine: Machine = serde_json::from_str(json).ok()?;
        let (attempt, conditions) =
            (Self::new(meta, Kind::MACHINE, machine.domain()?.clone())?, &machine.status.conditions);
        let progress = match machine.failure_reason() {
            _ if meta.annotation(capi::PAUSED).is_some() => Progress::Idle,
            _ if !machine.has_bootstrap_data() && !machine.was_provisioned() => Progress::Idle,
            _ if meta.annotation(capi::VM_CREATE_FAILED).is_some() && !machine.was_provisioned() => {
                Progress::Failed(Failure::Moved)
            }
            Some(reason) => Progress::Failed(Failure::Reason(bounded(reason, MAX_NAME))),
            None if machine.was_provisioned() => {
                Progress::Done(changed(conditions, &[("InfrastructureReady", true)]).unwrap_or(attempt.created))
            }
            None => {
                let given = machine.spec.bootstrap.config_ref.is_none().then_some(attempt.created);
                let since = changed(conditions, &[("BootstrapReady", true), ("BootstrapConfigReady", true)]).or(given);
                let newer = machine.status.v1beta2.as_ref().map_or(conditions, |status| &status.conditions);
                Progress::Waiting(since.map(|since| since.max(changed(newer, &[("Paused", false)]).unwrap_or(0))))
            }
        };
        let infrastructure = &machine.spec.infrastructure_ref;
        Some(Self {
            cluster: machine.cluster(),
            progress,
            is_new: !machine.was_provisioned(),
            comes_back: meta.controlled_by("cluster.x-k8s.io", "MachineSet").is_some(),
            cloud_stack: (infrastructure.kind == cloudstack::MACHINE.resource.kind)
                .then(|| bounded(&infrastructure.name, MAX_NAME)),
            ..attempt
        })
    }

    pub fn of_vm(meta: &Meta, json: &str) -> Option<Self> {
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
        }
        let attempt = Self::new(meta, Kind::VM, VM.parse(json).ok()?.sighting?.placed?.zone)?;
        let Vm { spec, status } = serde_json::from_str(json).ok()?;
        let stopped = spec.running == Some(false) || spec.run_strategy == "Halted";
        let progress = match status.printable_status.as_str() {
            state if status.ready || ["Running", "Paused", "Migrating"].contains(&state) => {
                Progress::Done(changed(&status.conditions, &[("Ready", true)]).unwrap_or(attempt.created))
            }
            // The conditions may be those of a VMI from before a move, so they give no time.
            "ErrorUnschedulable" if !stopped => Progress::Waiting(None),
            _ => Progress::Idle,
        };
        Some(Self {
            id: format!("{}/{}", meta.uid, meta.generation).into(),
            progress,
            is_new: meta.annotation(names::MOVABLE).is_some(),
            comes_back: spec.running == Some(true) || spec.run_strategy == "Always",
            ..attempt
        })
    }
}

/// The UID of a CloudStackMachine, and the failure that it shows itself.
pub fn cloud_stack_state(meta: &Meta, json: &str) -> Option<(Text, Option<Failure>)> {
    let broken = (Head::status(json).ok()?["instanceState"] == "Error").then_some(Failure::CloudStack(None));
    Some((meta.uid.clone(), meta.annotation(capi::VM_CREATE_FAILED).map(|_| Failure::Moved).or(broken)))
}

/// A refused deploy, which the CloudStack provider tells of only in an Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudStackError {
    pub machine: Text,
    /// Empty if the Event does not say.
    pub uid: Text,
    pub code: u32,
}

impl CloudStackError {
    pub fn read(_: &Meta, json: &str) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Event {
            message: String,
            involved_object: Value,
        }
        let event: Event = serde_json::from_str(json).ok()?;
        let (_, rest) = event.message.split_once("CSExceptionErrorCode:")?;
        let code = rest.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
        let subject = |field: &str| bounded(event.involved_object[field].as_str().unwrap_or_default(), MAX_NAME);
        Some(Self { machine: subject("name"), uid: subject("uid"), code })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_machines_clock_starts_with_its_bootstrap_data_or_the_end_of_a_pause() {
        let at = |name: &str, status: &str, second: u8| json!({"type": name, "status": status, "lastTransitionTime": format!("1970-01-01T00:00:{second}Z")});
        let (ready, unpaused) = (at("BootstrapReady", "True", 10), at("Paused", "False", 20));
        let moved =
            Meta { annotations: Some([(capi::VM_CREATE_FAILED.to_owned(), String::new())].into()), ..Meta::default() };
        for (meta, status, expected) in [
            (&Meta::default(), json!({"bootstrapReady": true}), Progress::Waiting(None)),
            (&Meta::default(), json!({"bootstrapReady": true, "conditions": [ready]}), Progress::Waiting(Some(10))),
            (
                &Meta::default(),
                json!({"bootstrapReady": true, "conditions": [ready, unpaused]}),
                Progress::Waiting(Some(20)),
            ),
            (
                &Meta::default(),
                json!({"bootstrapReady": true, "conditions": [ready], "v1beta2": {"conditions": [unpaused]}}),
                Progress::Waiting(Some(20)),
            ),
            (&moved, json!({}), Progress::Idle),
            (&moved, json!({"bootstrapReady": true}), Progress::Failed(Failure::Moved)),
            (&moved, json!({"infrastructureReady": true}), Progress::Done(0)),
        ] {
            let machine = json!({"spec": {"failureDomain": "a", "bootstrap": {"configRef": {}}}, "status": status});
            assert_eq!(Attempt::of_machine(meta, &machine.to_string()).unwrap().progress, expected, "{status}");
        }
    }
}
