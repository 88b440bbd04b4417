//! The objects of a large cluster, each of about the size that it has in a real one.

use berth_testbed::harness::*;
use futures::{StreamExt, TryStreamExt, stream};

use super::rig::CLIENTS;

/// What each tenant has, beside a namespace, a network and an IpPool.
const NODES: usize = 5;
pub const VMS: usize = 20;
const ORDINARY_PODS: usize = 130;
/// Half are for VMs that exist.
const RESERVATIONS: usize = 10;

const TIME: &str = "2026-01-02T03:04:05Z";

pub async fn each<T>(items: impl IntoIterator<Item = T>, work: impl AsyncFn(T) -> Result<()>) -> Result<()> {
    stream::iter(items).map(|item| work(item)).buffer_unordered(CLIENTS).try_collect().await
}

pub fn tenant(nth: usize) -> String {
    format!("tenant-{nth}")
}

/// A /24 for the tenant's own network.
pub fn tenant_pool(nth: usize) -> Value {
    let (name, net) = (tenant(nth), format!("10.{}.{}", 1 + nth / 256, nth % 256));
    ip_pool(&name, &format!("{net}.0/24"), json!({"networks": [format!("{name}/blue")], "gateway": format!("{net}.1")}))
}

/// The list that a kubelet reports.
pub fn images() -> Value {
    let names =
        |nth| [format!("registry.example/image-{nth}@sha256:{nth:064}"), format!("registry.example/image-{nth}:1")];
    Value::from_iter((0..30).map(|nth| json!({"names": names(nth), "sizeBytes": 1 << 27})))
}

/// KubeVirt labels a node with each feature of its processor.
fn large_node(nth: usize) -> Value {
    let name = format!("node-{nth}");
    let features = (0..150).map(|nth| (format!("cpu-feature.node.kubevirt.io/feature-{nth}"), "true"));
    let more = json!({"metadata": {"labels": Value::from_iter(features)}, "status": {"images": images()}});
    labelled(merge(ready_node(&name, ZONES[nth % ZONES.len()]), more), "kubernetes.io/hostname", &name)
}

/// Gives a pod a container with the usual settings, creates it, and reports it running as a kubelet does.
async fn run_pod(bed: &Testbed, author: &Api, pod: Value, node: usize) -> Result<()> {
    let (image, amounts) = ("registry.example/shop/web:1.2.3", json!({"cpu": "100m", "memory": "128Mi"}));
    let container = json!({
        "name": "main", "image": image, "ports": [{"name": "http", "containerPort": 8080}],
        "env": Value::from_iter((0..6).map(|nth| json!({"name": format!("SETTING_{nth}"), "value": "of the usual length"}))),
        "resources": {"requests": amounts, "limits": amounts},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
        "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets/token", "readOnly": true}],
    });
    let volume = json!({"name": "token", "projected": {"sources": [{"configMap": {"name": "kube-root-ca.crt"}}]}});
    let spec = json!({"nodeName": format!("node-{node}"), "containers": [container], "volumes": [volume]});
    let pod = author.create(&merge(pod, json!({"spec": spec}))).await?;
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|name| json!({"type": name, "status": "True", "lastTransitionTime": TIME}));
    let container = json!({
        "name": "main", "image": image, "imageID": format!("{image}@sha256:{node:064}"), "ready": true, "restartCount": 0,
        "containerID": format!("containerd://{node:064}"), "state": {"running": {"startedAt": TIME}},
    });
    let status = json!({
        "phase": "Running", "conditions": conditions, "containerStatuses": [container], "startTime": TIME,
        "hostIP": "198.18.0.1", "podIP": "198.19.0.1",
    });
    bed.api.set_status(&pod, status).await.map(drop)
}

/// The namespaces, networks, nodes and ordinary pods of so many tenants.
pub async fn add_ordinary(bed: &Testbed, tenants: usize) -> Result<()> {
    each(0..tenants, async |nth| {
        bed.api.create(&namespace(&tenant(nth), json!({}))).await?;
        bed.api.create(&within(&tenant(nth), static_network("blue"))).await.map(drop)
    })
    .await?;
    each(0..tenants * NODES, async |nth| bed.api.create(&large_node(nth)).await.map(drop)).await?;
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web-5d8f7c6b9", "uid": "1"}});
    each(0..tenants * ORDINARY_PODS, async |nth| {
        let pod = within(&tenant(nth % tenants), owned_by(&owner, plain_pod(&format!("web-5d8f7c6b9-{nth}"))));
        let pod = labelled(labelled(pod, "app.kubernetes.io/name", "web"), "pod-template-hash", "5d8f7c6b9");
        run_pod(bed, &bed.api, pod, nth % (tenants * NODES)).await
    })
    .await
}

/// Their reservations, and their running VMs. It returns once each VM shows its address.
pub async fn add_guests(bed: &Testbed, tenants: usize) -> Result<()> {
    each(0..tenants * RESERVATIONS, async |nth| {
        let name = format!("vm-{}", VMS - RESERVATIONS / 2 + nth / tenants);
        let spec = json!({"network": "blue", "for": {"kind": "VirtualMachine", "name": name}});
        bed.api.create(&within(&tenant(nth % tenants), reservation(&name, spec))).await.map(drop)
    })
    .await?;
    each(0..tenants * VMS, async |nth| {
        let new = within(&tenant(nth % tenants), vm(&format!("vm-{}", nth / tenants), &["default", "n1"]));
        let vm = bed.api.create(&merge(new, json!({"spec": {"runStrategy": "Always"}}))).await?;
        let address = ips_of(&vm).pop().context("a VM got no address")?;
        let vmi = bed.kubevirt().create(&vmi_of(&vm)).await?;
        run_pod(bed, &bed.kubevirt(), launcher(&vmi), nth % (tenants * NODES)).await?;
        bed.report(&vmi, &[("default", "198.19.0.1"), ("n1", address.trim_end_matches("/24"))]).await?;
        let status = json!({"created": true, "ready": true, "printableStatus": "Running"});
        bed.api.set_status(&vm, status).await.map(drop)
    })
    .await?;
    for nth in 0..tenants {
        let shown = async || {
            let vms = bed.api.list("virtualmachines", &tenant(nth)).await?;
            ensure!(
                vms.iter().all(|vm| vm["metadata"]["annotations"]["berth.dev/addresses"].is_string()),
                "not all do"
            );
            Ok(())
        };
        eventually_within(900, "the VMs show their addresses", shown).await?;
    }
    Ok(())
}
