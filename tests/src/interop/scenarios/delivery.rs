//! The ways in which Multus takes a value to an interface.

use super::BLUE;
use crate::harness::*;
use crate::interop::scene::{Scene, same};
use crate::interop::wire::static_network;

/// A VM without Multus networks passes its template's annotation on to its launchers, so it holds the address in it.
pub async fn template_annotation(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &["192.0.2.7"]).await?;
    let template = annotated(json!({}), MULTUS, r#"[{"name": "blue", "ips": ["192.0.2.7/24"]}]"#);
    let router = scene.create(merge(vm("router", &["default"]), json!({"spec": {"template": template}}))).await?;
    same("the launcher's addresses", scene.link(&scene.start(&router).await?, "net1").await?.ips, ["192.0.2.7/24"])?;
    scene.try_create(pod("next", "blue")).await?.refused(403, "is full")?;
    same("the target's addresses", scene.link(&scene.migrate(&router).await?, "net1").await?.ips, ["192.0.2.7/24"])?;

    // KubeVirt empties a running launcher's annotation, so after this edit only the VMI still states the address.
    let removal = json!({"spec": {"template": {"metadata": {"annotations": {MULTUS: null}}}}});
    scene.bed.api.patch(&router, &removal).await?;
    stays_bound(scene.bed, &[macs_of(&router), vec!["192.0.2.7".into()]].concat()).await?;
    scene.stop(&router).await?;
    scene.bed.await_bound(&macs_of(&router)).await
}

/// A preference's annotations reach the launcher too, and the VM shows nothing of them.
pub async fn preference_annotation(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &["192.0.2.7"]).await?;
    let annotations = json!({MULTUS: r#"[{"name": "blue", "ips": ["192.0.2.7/24"]}]"#});
    scene.add("preferences", "pinned", json!({"annotations": annotations})).await?;
    let preferring = json!({"spec": {"preference": {"kind": "VirtualMachinePreference", "name": "pinned"}}});
    let first = scene.create(merge(vm("first", &["default"]), preferring.clone())).await?;
    same("the launcher's addresses", scene.link(&scene.start(&first).await?, "net1").await?.ips, ["192.0.2.7/24"])?;
    let second = merge(merge(vm("second", &["default"]), preferring), json!({"spec": {"runStrategy": "Always"}}));
    scene.create(second).await?;
    // The VM's condition keeps the message of its first failure, which can be a passing one of KubeVirt's own.
    let refused = async || {
        let failures = scene.bed.api.events("FailedCreate", "second").await?;
        ensure!(failures.iter().any(|why| why.contains("192.0.2.7 is held by")), "it failed with {failures:?}");
        Ok(())
    };
    eventually("the second VM's start is refused", refused).await?;
    same("the number of VMIs", scene.list("virtualmachineinstances").await?.len(), 1)
}

/// Multus looks a default network's bare name up in kube-system, and not in the VM's namespace.
pub async fn default_network(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &["192.0.2.7"]).await?;
    let system = Scene::new(scene.bed, scene.wire, "kube-system");
    system.add_network("system", "blue", &["198.51.100.7"]).await?;
    let networks = json!([{"name": "n1", "multus": {"default": true, "networkName": "blue"}}]);
    let web = scene.create(with_guest(vm("web", &["n1"]), json!({"networks": networks}))).await?;
    let eth0 = scene.link(&scene.start(&web).await?, "eth0").await?;
    same("the network of eth0", eth0.bridge, "system-blue")?;
    same("the addresses of eth0", eth0.ips, ["198.51.100.7/24"])?;
    scene.bed.await_bound(&[macs_of(&web), vec!["198.51.100.7".into()]].concat()).await
}

/// The static plugin takes addresses even where the network does not declare that it can, and the pool says so.
pub async fn no_capability(scene: &Scene<'_>) -> Result<()> {
    scene.add("networks", "blue", json!({"config": static_network("default-blue").to_string()})).await?;
    let pools = [
        scene.add_pool("blue", "192.0.2.7", json!({})).await?,
        scene.add_pool("blue", "2001:db8::7", json!({})).await?,
    ];
    let link = scene.link(&scene.run_pod("job", "blue").await?, "net1").await?;
    same("the pod's addresses", link.ips, ["192.0.2.7/24", "2001:db8::7/64"])?;
    for pool in &pools {
        await_object(scene.bed, pool, "the pool is Deliverable", |pool| deliverable(pool)["status"] == "True").await?;
    }
    Ok(())
}

/// A pod and a launcher get the default routes of both families: IPv4's on the first network, IPv6's on the last.
pub async fn default_routes(scene: &Scene<'_>, networks: &[&str]) -> Result<()> {
    for network in networks {
        scene.add_network("default", network, &[]).await?;
    }
    let (ranges, gateways) = ([BLUE, "2001:db8::/64"], ["192.0.2.1", "2001:db8::1"]);
    for ((network, range), gateway) in networks.iter().cycle().zip(ranges).zip(gateways) {
        scene.add_pool(network, range, json!({"gateway": gateway, "defaultRoute": true})).await?;
    }
    same(
        "the pod's gateways",
        scene.wire.gateways(&scene.run_pod("job", &networks.join(",")).await?).await?,
        gateways,
    )?;
    let attached = networks.iter().map(|name| json!({"name": name, "multus": {"networkName": name}}));
    let web = scene.create(with_guest(vm("web", networks), json!({"networks": Value::from_iter(attached)}))).await?;
    same("the launcher's gateways", scene.wire.gateways(&scene.start(&web).await?).await?, gateways)
}
