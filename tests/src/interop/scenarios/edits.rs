//! Edits of a running VM.

use super::{BLUE, GREEN, requesting};
use crate::harness::*;
use crate::interop::scene::{Scene, pod_interface, same};

fn move_to(network: &str) -> Value {
    json!([{"op": "replace", "path": "/spec/template/spec/networks/0/multus/networkName", "value": network}])
}

/// The migration that plugs an interface in brings its values, and keeps the others'.
pub async fn hot_plug(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &[BLUE]).await?;
    let before = scene.create(vm("web", &["default", "n1"])).await?;
    let source = scene.start(&before).await?;
    let web = scene.bed.api.patch(&before, &with_guest(json!({}), guest(&["default", "n1", "n2"]))).await?;
    same(
        "the first interfaces' values",
        (&macs_of(&web)[..2], &ips_of(&web)[..1]),
        (&macs_of(&before), &ips_of(&before)),
    )?;
    scene.check_launcher(&web, &scene.await_launcher(&web, Some(&source)).await?).await?;
    scene.bed.await_bound(&values_of([&web])).await
}

/// An unplugged interface's values are held while a launcher has them, and freed afterwards.
pub async fn unplug(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &[BLUE]).await?;
    let before = scene.create(vm("web", &["default", "n1", "n2"])).await?;
    let source = scene.start(&before).await?;
    let kept = scene.link(&source, &pod_interface("n2")).await?;
    let absent =
        json!([{"op": "add", "path": "/spec/template/spec/domain/devices/interfaces/1/state", "value": "absent"}]);
    scene.bed.api.patch(&before, &absent).await?;
    // KubeVirt waits longer than this before it migrates.
    stays_bound(scene.bed, &values_of([&before])).await?;
    let target = scene.await_launcher(&before, Some(&source)).await?;
    let web = await_object(scene.bed, &before, "KubeVirt removes the interface", |vm| macs_of(vm).len() == 2).await?;
    scene.check_launcher(&web, &target).await?;
    same("the other interface", scene.link(&target, &pod_interface("n2")).await?, kept)?;
    scene.bed.await_bound(&values_of([&web])).await
}

/// The target pod has an address of the new network, and the old one is freed.
pub async fn change_network(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &[BLUE]).await?;
    scene.add_network("default", "green", &[GREEN]).await?;
    let web = scene.create(vm("web", &["n1"])).await?;
    let source = scene.start(&web).await?;
    let web = scene.bed.api.patch(&web, &move_to("green")).await?;
    ensure!(ips_of(&web).concat().starts_with("198.51.100."), "the VM has {:?} on green", ips_of(&web));
    scene.check_launcher(&web, &scene.await_launcher(&web, Some(&source)).await?).await?;
    scene.bed.await_bound(&values_of([&web])).await
}

/// The same number in another space is another value.
pub async fn change_space(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("east", "blue", &["192.0.2.7"]).await?;
    scene.add_network("west", "green", &["192.0.2.7"]).await?;
    let web = scene.create(vm("web", &["n1"])).await?;
    let source = scene.start(&web).await?;
    let web = scene.bed.api.patch(&web, &move_to("green")).await?;
    scene.check_launcher(&web, &scene.await_launcher(&web, Some(&source)).await?).await?;
    let only_west = async || {
        scene.bed.check_ledger("bound", &values_of([&web])).await?;
        let blocks = scene.bed.api.list("blocks", "").await?;
        let of_addresses = blocks.iter().filter_map(|block| name_of(block).strip_prefix("ipv4."));
        same("the Blocks of addresses", Vec::from_iter(of_addresses), ["west.192.0.2.0"])
    };
    eventually("the ledger has only the new space's entry", only_west).await?;
    scene.try_create(pod("late", "green")).await?.refused(403, "is full")?;
    same(
        "the next address on blue",
        scene.link(&scene.run_pod("next", "blue").await?, "net1").await?.ips,
        ["192.0.2.7/24"],
    )
}

/// A running guest keeps its address through a migration, and gets the one asked for at its next start.
pub async fn change_request(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &[BLUE]).await?;
    let web = scene.create(requesting(vm("web", &["n1"]), "192.0.2.7")).await?;
    scene.start(&web).await?;
    let reply = scene.bed.api.try_patch(&web, &requesting(json!({}), "192.0.2.8")).await?;
    let (warnings, web) = (reply.warnings.clone(), reply.object()?);
    let addresses = async |launcher| anyhow::Ok(scene.link(&launcher, &pod_interface("n1")).await?.ips);
    same("after a migration", addresses(scene.migrate(&web).await?).await?, ["192.0.2.7/24"])?;
    stays_bound(scene.bed, &[values_of([&web]), vec!["192.0.2.7".into()]].concat()).await?;
    scene.stop(&web).await?;
    same("after a restart", addresses(scene.start(&web).await?).await?, ["192.0.2.8/24"])?;
    scene.bed.await_bound(&values_of([&web])).await?;
    ensure!(warnings.concat().contains("next start"), "no warning speaks of the next start: {warnings:?}");
    Ok(())
}
