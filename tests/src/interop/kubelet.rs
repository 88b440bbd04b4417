//! Plays the scheduler and the kubelet of every node.

use super::wire::Wire;
use super::{NODES, is_deleted, uid_of, vmi_of};
use crate::api::path_of;
use crate::harness::*;

/// A label that each node has with its own name.
pub const HARDWARE: &str = "berth.test/hardware";
/// A label on a node that has no room for another pod.
pub const FULL: &str = "berth.test/full";

pub struct Kubelet<'a> {
    api: &'a Api,
    wire: &'a Wire,
}

/// Whether a launcher's guest has migrated away, which ends its process.
fn is_vacated(pod: &Value, vmis: &[Value]) -> bool {
    let owner = vmis.iter().find(|vmi| vmi_of(pod) == Some(uid_of(vmi)));
    owner
        .map(|vmi| &vmi["status"]["migrationState"])
        .is_some_and(|migration| migration["completed"] == true && migration["sourcePod"] == name_of(pod))
}

impl<'a> Kubelet<'a> {
    pub async fn start(bed: &'a Testbed, wire: &'a Wire) -> Result<Self> {
        for (name, zone) in NODES.into_iter().zip(ZONES) {
            // KubeVirt migrates a guest only from a node whose CPU model it knows.
            let node = labelled(ready_node(name, zone), "host-model-cpu.node.kubevirt.io/played", "true");
            bed.api.create(&labelled(labelled(node, "kubevirt.io/schedulable", "true"), HARDWARE, name)).await?;
        }
        Ok(Self { api: &bed.api, wire })
    }

    /// Takes the interfaces from pods that were deleted by force.
    pub async fn remove_orphans(&self, pods: &[Value]) -> Result<()> {
        for attached in self.wire.pods().await {
            if !pods.iter().any(|pod| uid_of(pod) == uid_of(&attached)) {
                self.wire.detach(&attached).await?;
            }
        }
        Ok(())
    }

    /// Takes a pod one step further.
    pub async fn sync(&self, pod: &Value, pods: &[Value], vmis: &[Value]) -> Result<()> {
        match pod["status"]["phase"].as_str() {
            _ if is_deleted(pod) => {
                self.wire.detach(pod).await?;
                self.api.delete(pod).await
            }
            Some("Pending") if pod["spec"]["nodeName"].is_null() => self.schedule(pod, pods).await,
            Some("Pending") => {
                self.wire.attach(pod).await?;
                self.wire.look_for_duplicates().await?;
                self.report(pod, "Running", json!({"running": {}})).await
            }
            Some("Running") if is_vacated(pod, vmis) => {
                self.wire.detach(pod).await?;
                self.report(pod, "Succeeded", json!({"terminated": {"exitCode": 0}})).await
            }
            _ => Ok(()),
        }
    }

    /// Any node with room, and with the zone and the hardware that the pod selects, but not one that a migration leaves.
    /// No claim is ever bound here.
    async fn schedule(&self, pod: &Value, pods: &[Value]) -> Result<()> {
        let sibling = |other: &&Value| vmi_of(pod).is_some() && vmi_of(other) == vmi_of(pod);
        let source = pods.iter().filter(sibling).find(|other| other["status"]["phase"] == "Running");
        let fits = |node: &&Value| {
            let (labels, selector) = (&node["metadata"]["labels"], &pod["spec"]["nodeSelector"]);
            [ZONE, HARDWARE].iter().all(|key| selector[key].is_null() || selector[key] == labels[key])
                && labels[FULL].is_null()
                && source.is_none_or(|source| source["spec"]["nodeName"] != name_of(node))
                && items_or_empty(&pod["spec"]["volumes"]).all(|volume| volume["persistentVolumeClaim"].is_null())
        };
        let nodes = self.api.list("nodes", "").await?;
        let Some(node) = nodes.iter().find(fits).map(name_of) else {
            let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
            return self.api.set_status(pod, json!({"conditions": [unschedulable]})).await.map(drop);
        };
        let binding = json!({"metadata": {"name": name_of(pod)}, "target": {"name": node}});
        self.api.call("POST", &format!("{}/binding", path_of(pod)?), Some(&binding)).await?.object().map(drop)
    }

    async fn report(&self, pod: &Value, phase: &str, state: Value) -> Result<()> {
        let ready = phase == "Running";
        let container = |container: &Value| json!({"name": container["name"], "image": container["image"], "ready": ready, "state": state});
        let status = json!({
            "phase": phase,
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
            "containerStatuses": Value::from_iter(items_or_empty(&pod["spec"]["containers"]).map(container)),
        });
        self.api.set_status(pod, status).await.map(drop)
    }
}
