//! VMs that KubeVirt's controllers write: clones, restores and the members of a VirtualMachinePool.

use super::{BLUE, requesting};
use crate::harness::*;
use crate::interop::scene::{Scene, same};

fn reference(name: &str) -> Value {
    json!({"apiGroup": "kubevirt.io", "kind": "VirtualMachine", "name": name})
}

/// A clone runs beside its source with values of its own, although it copies the source's request for an address.
pub async fn clone(scene: &Scene<'_>, mac: Option<&str>) -> Result<()> {
    scene.add_network("default", "blue", &[BLUE]).await?;
    let source = scene.create(requesting(vm("source", &["n1"]), "192.0.2.7")).await?;
    let launcher = scene.start(&source).await?;
    let macs = mac.map(|mac| json!({"n1": mac}));
    let spec = json!({"source": reference("source"), "target": reference("copy"), "newMacAddresses": macs});
    scene.await_status(&scene.add("clones", "copy", spec).await?, "phase", "Succeeded").await?;
    let copy = scene.get("virtualmachines", "copy").await?;
    if let Some(mac) = mac {
        same("the clone's MAC", macs_of(&copy), [mac])?;
    }
    scene.check_launcher(&copy, &scene.start(&copy).await?).await?;
    scene.check_launcher(&source, &launcher).await?;
    let values = values_of([&source, &copy]).into_iter().map(|value| value.replace('-', ":"));
    scene.bed.await_bound(&Vec::from_iter(values)).await
}

/// A stopped VM `web`, and its snapshot `saved`.
async fn saved_vm(scene: &Scene<'_>) -> Result<Value> {
    scene.add_network("default", "blue", &[BLUE]).await?;
    let web = scene.create(vm("web", &["default", "n1"])).await?;
    let snapshot = scene.add("snapshots", "saved", json!({"source": reference("web")})).await?;
    scene.await_status(&snapshot, "readyToUse", true).await?;
    scene.await_status(&web, "snapshotInProgress", Value::Null).await
}

/// Restores `web`, and checks that it runs with the values that it was saved with.
async fn restore(scene: &Scene<'_>, saved: &Value) -> Result<()> {
    let spec = json!({"target": reference("web"), "virtualMachineSnapshotName": "saved"});
    scene.await_status(&scene.add("restores", "back", spec).await?, "complete", true).await?;
    let web = scene.await_status(saved, "restoreInProgress", Value::Null).await?;
    same("the restored values", values_of([&web]), values_of([saved]))?;
    scene.check_launcher(saved, &scene.start(&web).await?).await?;
    scene.bed.await_bound(&values_of([saved])).await
}

/// A restore takes back the values that an edit has freed, and frees those that it gave.
pub async fn restore_in_place(scene: &Scene<'_>) -> Result<()> {
    let saved = saved_vm(scene).await?;
    let edited = scene.bed.api.patch(&saved, &with_guest(json!({}), guest(&["default", "n2"]))).await?;
    scene.bed.await_bound(&values_of([&edited])).await?;
    restore(scene, &saved).await
}

pub async fn restore_deleted(scene: &Scene<'_>) -> Result<()> {
    let saved = saved_vm(scene).await?;
    scene.bed.api.delete(&saved).await?;
    scene.bed.await_empty().await?;
    restore(scene, &saved).await
}

/// Waits until there are this many VMs and all run with their values. Returns each with its launcher.
async fn await_members(scene: &Scene<'_>, count: usize) -> Result<Vec<(Value, Value)>> {
    let counted = async || {
        let vms = scene.list("virtualmachines").await?;
        same("their number", vms.len(), count).map(|()| vms)
    };
    let (vms, mut members) = (eventually("the pool has its VMs", counted).await?, Vec::new());
    for vm in &vms {
        let launcher = scene.await_launcher(vm, None).await?;
        scene.check_launcher(vm, &launcher).await?;
        members.push((vm.clone(), launcher));
    }
    scene.bed.await_bound(&values_of(&vms)).await.map(|()| members)
}

/// A rollout overwrites each VM's spec and annotations, and each keeps its values all the same.
pub async fn vm_pool(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &[BLUE]).await?;
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": guest(&["default", "n1"])});
    let template = json!({"metadata": {"labels": labels}, "spec": {"runStrategy": "Always", "template": template}});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "virtualMachineTemplate": template});
    let pool = scene.add("virtualmachinepools", "web", spec).await?;
    let edit = async |spec| scene.bed.api.patch(&pool, &json!({"spec": spec})).await;
    await_members(scene, 1).await?;
    edit(json!({"replicas": 3})).await?;
    let members = await_members(scene, 3).await?;

    edit(json!({"virtualMachineTemplate": with_guest(json!({}), json!({"hostname": "renamed"}))})).await?;
    for (before, former) in &members {
        scene.check_launcher(before, &scene.await_launcher(before, Some(former)).await?).await?;
        let now = scene.get("virtualmachines", name_of(before)).await?;
        same("the host name after the rollout", &now["spec"]["template"]["spec"]["hostname"], "renamed")?;
        same("the values after the rollout", values_of([&now]), values_of([before]))?;
    }
    edit(json!({"replicas": 1})).await?;
    await_members(scene, 1).await.map(drop)
}
