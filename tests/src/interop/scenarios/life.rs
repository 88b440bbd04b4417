//! A VM that starts, stops and migrates.

use super::BLUE;
use crate::harness::*;
use crate::interop::scene::{Scene, pod_interface, same};

/// A launcher has its VM's values of both families, and an ordinary pod reaches them.
pub async fn start(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &[BLUE, "2001:db8::/64"]).await?;
    let web = scene.create(vm("web", &["default", "n1"])).await?;
    same("the VM's MACs and addresses", (macs_of(&web).len(), ips_of(&web).len()), (2, 2))?;
    let launcher = scene.start(&web).await?;
    scene.check_launcher(&web, &launcher).await?;
    let client = scene.run_pod("client", "blue").await?;
    same("the pod's addresses", scene.link(&client, "net1").await?.ips, sorted(ips_of(&client)))?;
    for ip in scene.link(&launcher, &pod_interface("n1")).await?.bare_ips() {
        eventually("the launcher answers", async || scene.wire.reach(&client, &launcher, ip).await).await?;
    }
    scene.bed.await_bound(&values_of([&web, &client])).await
}

/// A stopped VM keeps its values, and starts with them again.
pub async fn stop(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &["192.0.2.7"]).await?;
    let web = scene.create(vm("web", &["default", "n1"])).await?;
    scene.check_launcher(&web, &scene.start(&web).await?).await?;
    scene.stop(&web).await?;
    stays_bound(scene.bed, &values_of([&web])).await?;
    scene.try_create(pod("next", "blue")).await?.refused(403, "is full")?;
    scene.check_launcher(&web, &scene.start(&web).await?).await
}

/// Each target has the VM's values, and the end of a source frees none.
pub async fn migration(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &[BLUE, "2001:db8::/64"]).await?;
    let web = scene.create(vm("web", &["default", "n1", "n2"])).await?;
    scene.start(&web).await?;
    for _ in ["there", "back"] {
        scene.check_launcher(&web, &scene.migrate(&web).await?).await?;
    }
    stays_bound(scene.bed, &values_of([&web])).await
}

/// An interface gets a MAC although only a preference, which Berth never sees, names its binding.
pub async fn preference(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &[BLUE]).await?;
    scene.add("instancetypes", "small", json!({"cpu": {"guest": 1}, "memory": {"guest": "128Mi"}})).await?;
    scene.add("preferences", "nat", json!({"devices": {"preferredInterfaceMasquerade": {}}})).await?;
    let devices = json!({"interfaces": [{"name": "default"}, {"name": "n1", "bridge": {}}]});
    let mut web = with_guest(vm("web", &["default", "n1"]), json!({"domain": {"devices": devices, "memory": null}}));
    web["spec"]["instancetype"] = json!({"kind": "VirtualMachineInstancetype", "name": "small"});
    web["spec"]["preference"] = json!({"kind": "VirtualMachinePreference", "name": "nat"});
    let web = scene.create(web).await?;
    scene.check_launcher(&web, &scene.start(&web).await?).await?;
    let vmi = scene.get("virtualmachineinstances", "web").await?;
    same("the VMI's binding", &vmi["spec"]["domain"]["devices"]["interfaces"][0]["masquerade"], &json!({}))?;
    same("the number of the VM's MACs", macs_of(&web).len(), 2)?;
    same("the VMI's MACs", macs_of(&vmi), macs_of(&web))?;
    scene.bed.await_bound(&values_of([&web])).await
}
