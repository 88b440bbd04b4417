//! Values that are older than their VM, or outlast it.

use super::BLUE;
use crate::harness::*;
use crate::interop::scene::{Scene, pod_interface, same};

impl Scene<'_> {
    async fn berth(&self, arguments: &[&str], vm: &Value) -> Result<String> {
        let namespace = text(&vm["metadata"]["namespace"])?;
        self.bed.berth(&[arguments, &["vm/web", "-n", namespace, "--apply"]].concat()).await
    }

    async fn addresses(&self, launcher: &Value) -> Result<Vec<String>> {
        Ok(self.link(launcher, &pod_interface("n1")).await?.ips)
    }
}

/// The reserved values are on the wire, and stay there when the reservation goes.
pub async fn reserve(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &[BLUE]).await?;
    let spec = json!({"network": "blue", "for": {"kind": "VirtualMachine", "name": "web"}});
    let reserved = scene.create(reservation("web", spec)).await?;
    let web = scene.create(vm("web", &["n1"])).await?;
    same("the VM's values", values_of([&web]), values_of([&reserved]))?;
    scene.check_launcher(&web, &scene.start(&web).await?).await?;
    scene.await_status(&reserved, "inUse", true).await?;
    scene.bed.api.delete(&reserved).await?;
    stays_bound(scene.bed, &values_of([&web])).await
}

/// A running VM is deleted and made again, as by a Terraform replace.
pub async fn retain(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &[]).await?;
    scene.add_pool("blue", BLUE, json!({"retain": "1h"})).await?;
    let first = scene.create(vm("web", &["n1"])).await?;
    let before = scene.start(&first).await?;
    scene.bed.api.call("DELETE", &crate::api::path_of(&first)?, None).await?.object()?;
    await_gone(scene.bed, &first).await?;
    let second = scene.create(vm("web", &["n1"])).await?;
    await_gone(scene.bed, &before).await?;
    same("the address", scene.addresses(&scene.start(&second).await?).await?, ips_of(&first))?;
    // Nothing is to be retained of this scenario.
    for pool in scene.bed.api.list("ippools", "").await? {
        scene.bed.edit_pool(&pool, json!({"retain": null})).await?;
    }
    scene.bed.await_bound(&values_of([&second])).await
}

/// A guest that runs from before there was any pool is adopted without a restart or a migration.
pub async fn adopt(scene: &Scene<'_>) -> Result<()> {
    let ipam = json!({"type": "static", "addresses": [{"address": "192.0.2.77/24"}]});
    let config = json!({"cniVersion": "1.0.0", "name": "blue", "type": "bridge", "bridge": "default-blue", "capabilities": {"ips": true}, "ipam": ipam});
    scene.create(definition("blue", &config)).await?;
    let web = scene.create(annotated(vm("web", &["n1"]), "berth.dev/mac-pool", "none")).await?;
    let launcher = scene.start(&web).await?;
    let link = scene.link(&launcher, &pod_interface("n1")).await?;
    scene.add_pool("blue", BLUE, json!({})).await?;
    let adopted = async || {
        scene.berth(&["adopt"], &web).await?;
        let now = scene.get("virtualmachines", "web").await?;
        same("the VM's values", (macs_of(&now), ips_of(&now)), (vec![link.mac.clone()], link.ips.clone())).map(|()| now)
    };
    let web = eventually("the guest's values are adopted", adopted).await?;
    stays_bound(scene.bed, &values_of([&web])).await?;
    same("the launchers", Vec::from_iter(scene.list("pods").await?.iter().map(name_of)), [name_of(&launcher)])?;
    same("the interface", &scene.link(&launcher, &pod_interface("n1")).await?, &link)
}

/// A running guest keeps its address and prefix through a migration, and has the new ones from its next start.
pub async fn renumber(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &[]).await?;
    let pool = scene.add_pool("blue", "192.0.2.0/25", json!({"prefix": 25})).await?;
    let web = scene.create(vm("web", &["n1"])).await?;
    scene.start(&web).await?;
    scene.bed.edit_pool(&pool, json!({"ranges": [BLUE], "prefix": 24})).await?;
    same("after a migration", scene.addresses(&scene.migrate(&web).await?).await?, ips_of(&web))?;
    scene.bed.await_status(&pool, json!({"withheld": ["192.0.2.127"]})).await?;
    scene.stop(&web).await?;
    let grown = [ips_of(&web).concat().replace("/25", "/24")];
    same("after a restart", scene.addresses(&scene.start(&web).await?).await?, grown.clone())?;
    await_object(scene.bed, &pool, "nothing is withheld", |pool| pool["status"]["withheld"].is_null()).await?;

    scene.berth(&["renumber"], &web).await?;
    let now = scene.get("virtualmachines", "web").await?;
    ensure!(ips_of(&now) != grown, "the VM still has {grown:?}");
    same("after the next migration", scene.addresses(&scene.migrate(&now).await?).await?, grown)?;
    scene.stop(&now).await?;
    scene.check_launcher(&now, &scene.start(&now).await?).await?;
    scene.bed.await_bound(&values_of([&now])).await
}
