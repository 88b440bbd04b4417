//! Plays virt-handler on every node, under its own ServiceAccount. Guests start, migrate and stop at once.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::install::{self, KUBEVIRT};
use super::wire::{Links, Wire};
use super::{NODES, is_deleted, text, uid_of, vmi_of};
use crate::api::path_of;
use crate::harness::*;

/// The pod in which a VMI's guest runs.
pub fn launcher_of<'a>(vmi: &Value, pods: &'a [Value]) -> Option<&'a Value> {
    let mut launchers =
        pods.iter().filter(|pod| vmi_of(pod) == Some(uid_of(vmi)) && pod["status"]["phase"] == "Running");
    launchers.find(|pod| pod["spec"]["nodeName"] == vmi["status"]["nodeName"])
}

fn boot(vmi: &mut Value) {
    // virt-controller's patches test the whole list against its own spelling, which has these nulls.
    let migratable =
        json!({"type": "LiveMigratable", "status": "True", "lastProbeTime": null, "lastTransitionTime": null});
    let conditions = Value::from_iter(items_or_empty(&vmi["status"]["conditions"]).cloned().chain([migratable]));
    let status = json!({"phase": "Running", "conditions": conditions, "selinuxContext": "none", "migrationMethod": "LiveMigration"});
    vmi["status"] = merge(vmi["status"].take(), status);
}

/// The next step of a migration whose target pod is ready.
fn migrate(vmi: &mut Value) {
    let (state, now) = (&vmi["status"]["migrationState"], Time(Timestamp::now()));
    let step = if state["targetNodeAddress"].is_null() {
        json!({"targetNodeAddress": "127.0.0.1"})
    } else if state["startTimestamp"].is_null() {
        json!({"startTimestamp": now})
    } else {
        let target = state["targetNode"].clone();
        (vmi["status"]["nodeName"], vmi["metadata"]["labels"]["kubevirt.io/nodeName"]) = (target.clone(), target);
        let others =
            items_or_empty(&vmi["status"]["conditions"]).filter(|condition| condition["type"] != "MigrationRequired");
        vmi["status"]["conditions"] = Value::from_iter(others.cloned());
        vmi["metadata"]["labels"].as_object_mut().map(|labels| labels.remove("kubevirt.io/migrationTargetNodeName"));
        json!({"targetNodeDomainDetected": true, "targetNodeDomainReadyTimestamp": now, "endTimestamp": now, "completed": true})
    };
    vmi["status"]["migrationState"] = merge(vmi["status"]["migrationState"].take(), step);
}

/// An entry of `status.interfaces`, brought up to date. An unplugged interface leaves the guest first, then the pod.
fn reported(vmi: &Value, entry: &Value, links: &Links) -> Option<Value> {
    let spec = items_or_empty(&vmi["spec"]["domain"]["devices"]["interfaces"])
        .find(|interface| interface["name"] == entry["name"])?;
    let (name, pod_name) = (&entry["name"], &entry["podInterfaceName"]);
    let in_multus = text(&entry["infoSource"]).contains("multus-status");
    if spec["state"] == "absent" {
        return in_multus.then(|| json!({"name": name, "podInterfaceName": pod_name, "infoSource": "multus-status"}));
    }
    let Some(link) = links.get(text(pod_name)) else { return Some(entry.clone()) };
    let (mac, ips) = (spec["macAddress"].as_str().unwrap_or(&link.mac), Vec::from_iter(link.bare_ips()));
    let source = if in_multus { "domain, multus-status" } else { "domain" };
    let entry = json!({"name": name, "podInterfaceName": pod_name, "infoSource": source, "mac": mac});
    Some(merge(entry, ips.first().map_or(json!({}), |first| json!({"ipAddress": first, "ipAddresses": ips}))))
}

pub struct Handler<'a> {
    /// By node: virt-api lets a handler write only the VMIs of the node that its token is bound to.
    apis: BTreeMap<&'static str, Api>,
    /// By the launcher's UID. Like the real one, it reads a pod's interfaces once.
    links: BTreeMap<String, Links>,
    wire: &'a Wire,
}

impl<'a> Handler<'a> {
    pub async fn start(bed: &Testbed, wire: &'a Wire) -> Result<Self> {
        let mut apis = BTreeMap::new();
        for node in NODES {
            apis.insert(
                node,
                Api::new(&install::kubeconfig(bed, KUBEVIRT, "kubevirt-handler", Some(node)).await?).await?,
            );
        }
        Ok(Self { apis, links: BTreeMap::new(), wire })
    }

    /// Takes a VMI one step further.
    pub async fn sync(&mut self, vmi: &Value, pods: &[Value]) -> Result<()> {
        let (mut next, migration) = (vmi.clone(), &vmi["status"]["migrationState"]);
        match text(&vmi["status"]["phase"]) {
            "Scheduled" | "Running" if is_deleted(vmi) => next["status"]["phase"] = "Succeeded".into(),
            "Scheduled" => boot(&mut next),
            "Running" if migration["targetNode"].is_string() && migration["completed"] != true => migrate(&mut next),
            "Running" => {
                let Some(pod) = launcher_of(vmi, pods).filter(|pod| !is_deleted(pod)) else { return Ok(()) };
                if !self.links.contains_key(uid_of(pod)) {
                    self.links.insert(uid_of(pod).to_owned(), self.wire.links(pod).await?);
                }
                if let Some(entries) = next["status"].get_mut("interfaces") {
                    *entries = items_or_empty(entries)
                        .filter_map(|entry| reported(vmi, entry, &self.links[uid_of(pod)]))
                        .collect();
                }
            }
            _ => {}
        }
        if next == *vmi {
            return Ok(());
        }
        let api = self.apis.get(text(&vmi["status"]["nodeName"])).context("it is on no node")?;
        match api.call("PUT", &path_of(vmi)?, Some(&next)).await? {
            Reply { code: 409, .. } => Ok(()),
            reply => reply.object().map(drop),
        }
    }
}
