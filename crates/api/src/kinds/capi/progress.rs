//! How a Machine is faring in its domain.

use berth_core::{Failure, Fate, Progress, Provisioning, Recovery, Text, quote};
use serde_json::{Value, json};

use super::machine::Machine;
use super::{MACHINE, PAUSED, REMEDIATE, VM_CREATE_FAILED};
use crate::kinds::provisioning::{changed, idle};
use crate::{Meta, names};

const OWNER: &str = "MachineSet";
const HEALTH_CHECK: &str = "HealthCheckSucceeded";
pub(crate) const MOVED: Failure = Failure {
    cause: "vm_create_failed",
    message: Text::new_static("the annotation cluster.x-k8s.io/vm-create-failed"),
    provider_moves: true,
};
const UNHEALTHY: Failure = Failure::new("health_check", "a MachineHealthCheck gave up on it before it had a Node");

/// The merge patch that has a MachineHealthCheck replace a Machine.
pub fn remediate() -> Value {
    json!({"metadata": {"annotations": {REMEDIATE: ""}}})
}

/// `None` for a Machine without a domain, and for one that came up and is being deleted.
pub fn read(meta: &Meta, json: &str) -> Option<Provisioning> {
    let machine: Machine = serde_json::from_str(json).ok()?;
    let (idle, conditions) =
        (idle(&MACHINE, meta, machine.domain()?.clone(), Recovery::Recreate(OWNER))?, &machine.status.conditions);
    let (has_node, remediating) = (machine.status.node_ref.is_some(), meta.annotation(REMEDIATE).is_some());
    // A health check goes on judging a Machine that a scale-down has deleted.
    let is_unhealthy = conditions.iter().any(|condition| condition.is(HEALTH_CHECK, false));
    let condemned = is_unhealthy.then(|| changed(conditions, &[(HEALTH_CHECK, false)]).unwrap_or(idle.created));
    let condemned = condemned.filter(|at| idle.assessed_at(*at) == *at);
    let provisioned = changed(conditions, &[("InfrastructureReady", true)]);
    let newer = machine.status.v1beta2.as_ref().map_or(conditions, |status| &status.conditions);
    let waiting = |since: Option<u64>| {
        Progress::Waiting(since.map(|since| since.max(changed(newer, &[("Paused", false)]).unwrap_or(0))))
    };
    let progress = match machine.failure_reason() {
        _ if has_node && idle.fate != Fate::Stays => return None,
        _ if meta.annotation(PAUSED).is_some() => Progress::Idle,
        _ if !machine.has_bootstrap_data() && !machine.was_provisioned() => Progress::Idle,
        _ if meta.annotation(VM_CREATE_FAILED).is_some() && !machine.was_provisioned() => Progress::Failed(MOVED),
        Some(reason) => Progress::Failed(Failure {
            message: format!("failureReason {}", quote(reason)).into(),
            ..Failure::new("failure_reason", "")
        }),
        None if has_node => Progress::Done(provisioned.unwrap_or(idle.created)),
        // A health check also fails a Machine that someone has asked it to replace.
        None if condemned.is_some() && !remediating => Progress::Failed(UNHEALTHY),
        None if machine.was_provisioned() => waiting(provisioned),
        None => {
            let given = machine.spec.bootstrap.config_ref.is_none().then_some(idle.created);
            waiting(changed(conditions, &[("BootstrapReady", true), ("BootstrapConfigReady", true)]).or(given))
        }
    };
    let is_joining = machine.was_provisioned() && !has_node;
    // A moved or restored Machine has lost the status that named its Node. As a copy, it has no explanation either.
    let never_joined =
        is_joining && meta.annotation(names::PLACED_BECAUSE).is_some() && machine.failure_reason().is_none();
    Some(Provisioning {
        id: if is_joining { format!("{}/node", idle.id).into() } else { idle.id },
        cluster: machine.cluster(),
        progress,
        is_joining,
        fate: condemned.filter(|_| idle.fate == Fate::Stays).map_or(idle.fate, Fate::Condemned),
        is_new: !machine.was_provisioned() || never_joined,
        comes_back: meta.controlled_by("cluster.x-k8s.io", OWNER).is_some(),
        remediating,
        infrastructure: machine.on_cloudstack(),
        ..idle
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(key: &str) -> Meta {
        Meta { annotations: Some([(key.to_owned(), String::new())].into()), ..Meta::default() }
    }

    #[test]
    fn a_provisioned_machine_may_be_deleted_only_if_it_is_known_never_to_have_had_a_node() {
        for (case, mark, status, is_new) in [
            ("no Node", names::PLACED_BECAUSE, json!({}), true),
            ("a Node", names::PLACED_BECAUSE, json!({"nodeRef": {"name": "n"}}), false),
            ("moved or restored", names::PLACED, json!({}), false),
        ] {
            let machine = json!({"spec": {"failureDomain": "a", "providerID": "cloud://1"}, "status": status});
            assert_eq!(read(&marked(mark), &machine.to_string()).unwrap().is_new, is_new, "{case}");
        }
    }

    #[test]
    fn a_machines_clock_starts_with_its_bootstrap_data_or_the_end_of_a_pause() {
        let at = |name: &str, status: &str, second: u8| json!({"type": name, "status": status, "lastTransitionTime": format!("1970-01-01T00:00:{second}Z")});
        let (ready, unpaused) = (at("BootstrapReady", "True", 10), at("Paused", "False", 20));
        let (provisioned, unhealthy) = (at("InfrastructureReady", "True", 30), at("HealthCheckSucceeded", "False", 40));
        let deleted = |at| Meta { deletion_timestamp: Some(crate::crds::pools::time(at)), ..Meta::default() };
        let (plain, moved, asked) = (Meta::default(), marked(VM_CREATE_FAILED), marked(REMEDIATE));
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
            (&moved, json!({"infrastructureReady": true}), Progress::Waiting(None)),
            (
                &plain,
                json!({"infrastructureReady": true, "conditions": [ready, provisioned]}),
                Progress::Waiting(Some(30)),
            ),
            (&plain, json!({"nodeRef": {"name": "n"}, "conditions": [provisioned, unhealthy]}), Progress::Done(30)),
            (&plain, json!({"bootstrapReady": true, "conditions": [unhealthy]}), Progress::Failed(UNHEALTHY)),
            (&plain, json!({"conditions": [unhealthy]}), Progress::Idle),
            (&deleted(40), json!({"bootstrapReady": true, "conditions": [unhealthy]}), Progress::Failed(UNHEALTHY)),
            (&deleted(39), json!({"bootstrapReady": true, "conditions": [unhealthy]}), Progress::Waiting(None)),
            (&asked, json!({"bootstrapReady": true, "conditions": [unhealthy]}), Progress::Waiting(None)),
        ] {
            let machine = json!({"spec": {"failureDomain": "a", "bootstrap": {"configRef": {}}}, "status": status});
            assert_eq!(read(meta, &machine.to_string()).unwrap().progress, expected, "{status}");
        }
    }
}
