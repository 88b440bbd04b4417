//! VMs that a DomainPool places.

use crate::harness::*;
use crate::interop::NODES;
use crate::interop::kubelet::{FULL, HARDWARE};
use crate::interop::scene::{Scene, same};

async fn add_zones(scene: &Scene<'_>, more: Value) -> Result<Value> {
    let spec = json!({"kinds": ["VirtualMachine"], "onFailure": "Replace", "provisionTimeout": "3s"});
    scene.bed.add_pool(&pool("DomainPool", "zones", merge(spec, more))).await
}

fn node_of(launcher: &Value) -> &Value {
    &launcher["spec"]["nodeName"]
}

/// Each VM goes to the one zone that has its hardware, and starts there.
pub async fn selector(scene: &Scene<'_>) -> Result<()> {
    add_zones(scene, json!({})).await?;
    for guest in vms("gpu", 3, &["default"]) {
        let guest = scene.create(with_guest(guest, json!({"nodeSelector": {HARDWARE: NODES[1]}}))).await?;
        same("its zone", zone_of(&guest).as_deref(), Some("zone-b"))?;
        same("its node", node_of(&scene.start(&guest).await?), NODES[1])?;
    }
    Ok(())
}

/// KubeVirt admits and starts a VM whose instancetype selects nodes, also if it is given that instancetype later.
pub async fn instancetype(scene: &Scene<'_>) -> Result<()> {
    add_zones(scene, json!({})).await?;
    let size = json!({"cpu": {"guest": 1}, "memory": {"guest": "128Mi"}});
    scene.add("instancetypes", "plain", size.clone()).await?;
    scene.add("instancetypes", "gpu", merge(size, json!({"nodeSelector": {HARDWARE: NODES[1]}}))).await?;
    let of = |name| json!({"spec": {"instancetype": {"kind": "VirtualMachineInstancetype", "name": name}}});
    let sized = |name, instancetype| {
        merge(with_guest(vm(name, &["default"]), json!({"domain": {"memory": null}})), of(instancetype))
    };
    let first = scene.try_create(sized("first", "gpu")).await?.warned("its instancetype has a nodeSelector")?;
    let second = scene.create(sized("second", "plain")).await?;
    ensure!(zone_of(&second).is_some(), "a VM with a plain instancetype has no zone");
    scene.bed.api.try_patch(&second, &of("gpu")).await?.warned("it now has no zone")?;
    for guest in [first, second] {
        same("its node", node_of(&scene.start(&guest).await?), NODES[1])?;
    }
    Ok(())
}

/// A VM that finds no room in its zone starts in the other, and only the first cools down.
pub async fn moves(scene: &Scene<'_>, run_strategy: &str) -> Result<()> {
    let zones = add_zones(scene, json!({"domains": [{"name": "zone-a"}]})).await?;
    let (api, web) = (&scene.bed.api, scene.create(vm("web", &["default"])).await?);
    scene.bed.edit_pool(&zones, json!({"domains": null})).await?;
    api.patch(&node(NODES[0]), &labelled(json!({}), FULL, "")).await?;
    api.patch(&web, &json!({"spec": {"runStrategy": run_strategy}})).await?;
    let launcher = scene.await_launcher(&web, None).await;
    api.patch(&node(NODES[0]), &json!({"metadata": {"labels": {FULL: null}}})).await?;
    same("its node", node_of(&launcher?), NODES[1])?;
    same("its pods", scene.list("pods").await?.len(), 1)?;
    stays_cooling(scene.bed, &[" zone-a 1"]).await
}

pub async fn unbound_claim(scene: &Scene<'_>) -> Result<()> {
    add_zones(scene, json!({})).await?;
    scene.create(volume_claim("disk", json!({}))).await?;
    let volumes = json!([{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]);
    let web = with_guest(vm("web", &["default"]), json!({"volumes": volumes}));
    let web = scene.create(merge(web, json!({"spec": {"runStrategy": "Always"}}))).await?;
    scene.await_status(&web, "printableStatus", "ErrorUnschedulable").await?;
    for _ in 0..3 {
        stays_cooling(scene.bed, &[]).await?;
    }
    same("its zone", zone_of(&scene.get("virtualmachines", "web").await?), zone_of(&web))
}

/// Running VMs that ask for a zone get the one that they run in, however uneven that is, and do not migrate.
pub async fn by_update(scene: &Scene<'_>) -> Result<()> {
    let mut running = Vec::new();
    for guest in vms("web", 2, &["default"]) {
        let guest = scene.create(guest).await?;
        running.push((scene.start(&guest).await?, guest));
    }
    add_zones(scene, json!({})).await?;
    for (launcher, guest) in &running {
        let asked = scene.bed.api.patch(guest, &annotated(json!({}), "berth.dev/domain-pool", "zones")).await?;
        same("its zone", zone_of(&asked).as_deref(), Some("zone-a"))?;
        let vmi = scene.get("virtualmachineinstances", name_of(guest)).await?;
        await_object(scene.bed, &vmi, "the VMI has the zone", |now| zone_of(now).is_some()).await?;
        same("its launcher", name_of(&scene.await_launcher(guest, None).await?), name_of(launcher))?;
    }
    same("the migrations", scene.list("migrations").await?.len(), 0)
}
