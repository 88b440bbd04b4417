//! How a Machine is faring in its domain.

use berth_core::limits::MAX_NAME;
use berth_core::{Failure, Progress, Provisioning, Recovery, Text, bounded, quote};
use serde_json::{Value, json};

use super::machine::Machine;
use super::{MACHINE, PAUSED, REMEDIATE, VM_CREATE_FAILED};
use crate::Meta;
use crate::kinds::cloudstack;
use crate::kinds::provisioning::{changed, idle};

const OWNER: &str = "MachineSet";
pub(crate) const MOVED: Failure = Failure {
    cause: "vm_create_failed",
    message: Text::new_static("the annotation cluster.x-k8s.io/vm-create-failed"),
    provider_moves: true,
};

/// The merge patch that has a MachineHealthCheck replace a Machine.
pub fn remediate() -> Value {
    json!({"metadata": {"annotations": {REMEDIATE: ""}}})
}

pub fn read(meta: &Meta, json: &str) -> Option<Provisioning> {
    let machine: Machine = serde_json::from_str(json).ok()?;
    let (idle, conditions) =
        (idle(&MACHINE, meta, machine.domain()?.clone(), Recovery::Recreate(OWNER))?, &machine.status.conditions);
    let progress = match machine.failure_reason() {
        _ if meta.annotation(PAUSED).is_some() => Progress::Idle,
        _ if !machine.has_bootstrap_data() && !machine.was_provisioned() => Progress::Idle,
        _ if meta.annotation(VM_CREATE_FAILED).is_some() && !machine.was_provisioned() => Progress::Failed(MOVED),
        Some(reason) => Progress::Failed(Failure {
            message: format!("failureReason {}", quote(reason)).into(),
            ..Failure::new("failure_reason", "")
        }),
        None if machine.was_provisioned() => {
            Progress::Done(changed(conditions, &[("InfrastructureReady", true)]).unwrap_or(idle.created))
        }
        None => {
            let given = machine.spec.bootstrap.config_ref.is_none().then_some(idle.created);
            let since = changed(conditions, &[("BootstrapReady", true), ("BootstrapConfigReady", true)]).or(given);
            let newer = machine.status.v1beta2.as_ref().map_or(conditions, |status| &status.conditions);
            Progress::Waiting(since.map(|since| since.max(changed(newer, &[("Paused", false)]).unwrap_or(0))))
        }
    };
    let infrastructure = &machine.spec.infrastructure_ref;
    Some(Provisioning {
        cluster: machine.cluster(),
        progress,
        is_new: !machine.was_provisioned(),
        comes_back: meta.controlled_by("cluster.x-k8s.io", OWNER).is_some(),
        remediating: meta.annotation(REMEDIATE).is_some(),
        infrastructure: (infrastructure.kind == cloudstack::MACHINE.resource.kind)
            .then(|| bounded(&infrastructure.name, MAX_NAME)),
        ..idle
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machines_clock_starts_with_its_bootstrap_data_or_the_end_of_a_pause() {
        let at = |name: &str, status: &str, second: u8| json!({"type": name, "status": status, "lastTransitionTime": format!("1970-01-01T00:00:{second}Z")});
        let (ready, unpaused) = (at("BootstrapReady", "True", 10), at("Paused", "False", 20));
        let moved =
            Meta { annotations: Some([(VM_CREATE_FAILED.to_owned(), String::new())].into()), ..Meta::default() };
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
            (&moved, json!({"bootstrapReady": true}), Progress::Failed(MOVED)),
            (&moved, json!({"infrastructureReady": true}), Progress::Done(0)),
        ] {
            let machine = json!({"spec": {"failureDomain": "a", "bootstrap": {"configRef": {}}}, "status": status});
            assert_eq!(read(meta, &machine.to_string()).unwrap().progress, expected, "{status}");
        }
    }
}
