//! What a guest is told of its network.

use crate::harness::*;
use crate::interop::scene::{Scene, pod_interface, same};
use crate::interop::wire::static_network;
use crate::interop::{dhcp, text};

async fn add_described_pool(scene: &Scene<'_>, more: Value) -> Result<Value> {
    let network = json!({"ranges": ["192.0.2.7-192.0.2.9"], "networks": [format!("{}/blue", scene.namespace)]});
    scene.bed.add_pool(&described_pool(merge(network, more))).await
}

/// KubeVirt takes each kind of volume that Berth has written to, and sees no reason in it to restart the VM.
pub async fn cloud_init(scene: &Scene<'_>) -> Result<()> {
    scene.add_network("default", "blue", &["2001:db8::/64"]).await?;
    add_described_pool(scene, json!({})).await?;
    let user_data = json!({"userData": "#cloud-config\n"});
    let root = json!({"volumes": [{"name": "root", "emptyDisk": {"capacity": "1Mi"}}]});
    for (vm, disks) in [
        (with_cloud_init(vm("no-cloud", &["n1"]), "cloudInitNoCloud", user_data.clone()), &["init"][..]),
        (with_cloud_init(vm("config-drive", &["default", "n1"]), "cloudInitConfigDrive", user_data), &["init"]),
        (with_guest(vm("bare", &["n1"]), root), &["root", "berth-network"]),
    ] {
        let vm = scene.create(vm).await?;
        scene.check_launcher(&vm, &scene.start(&vm).await?).await?;
        let vmi = scene.get("virtualmachineinstances", name_of(&vm)).await?;
        let data = network_data(&vmi).context("the VMI has no network data")?;
        ensure!(values_of([&vm]).iter().all(|value| data.contains(value)), "a value is missing from {data}");
        let attached = items_or_empty(&vmi["spec"]["domain"]["devices"]["disks"]).map(|disk| text(&disk["name"]));
        same("the VMI's disks", Vec::from_iter(attached), disks)?;

        // An edit has KubeVirt compare the VM with its running guest.
        scene.bed.api.patch(&vm, &json!({"spec": {"runStrategy": "RerunOnFailure"}})).await?;
        scene.check_launcher(&vm, &scene.migrate(&vm).await?).await?;
        let now = scene.get("virtualmachines", name_of(&vm)).await?;
        same("the VM's template", &now["spec"]["template"], &vm["spec"]["template"])?;
        let restart =
            items_or_empty(&now["status"]["conditions"]).find(|condition| condition["type"] == "RestartRequired");
        same("RestartRequired", restart, None)?;
    }
    Ok(())
}

/// On a network without IPAM only the guest has the address, so its launcher could not route through the gateway.
pub async fn no_ipam(scene: &Scene<'_>) -> Result<()> {
    let config = merge(static_network("default-blue"), json!({"ipam": null}));
    scene.add("networks", "blue", json!({"config": config.to_string()})).await?;
    let pool = add_described_pool(scene, json!({"defaultRoute": true})).await?;
    await_object(scene.bed, &pool, "it is Deliverable", |pool| deliverable(pool)["reason"] == "CloudInit").await?;
    let reply = scene.try_create(vm("web", &["default", "n1"])).await?;
    same("the warnings", &reply.warnings, &[""; 0])?;
    let launcher = scene.start(&reply.object()?).await?;
    same("the launcher's addresses", scene.link(&launcher, &pod_interface("n1")).await?.ips, [""; 0])?;
    let vmi = scene.get("virtualmachineinstances", "web").await?;
    ensure!(network_data(&vmi).is_some_and(|data| data.contains("0.0.0.0/0")), "the guest has no default route");
    Ok(())
}

/// Once the section that the pool shows is pasted, a guest gets the pool's network by DHCP, and a pod its routes.
pub async fn by_dhcp(scene: &Scene<'_>, default_route: bool) -> Result<()> {
    let config = merge(static_network("default-blue"), json!({"mtu": 1400}));
    let network = scene.add("networks", "blue", json!({"config": config.to_string()})).await?;
    let pool = add_described_pool(scene, json!({"cloudInit": false, "defaultRoute": default_route})).await?;
    let pool = await_object(scene.bed, &pool, "it shows a section", |pool| section_to_paste(pool).is_some()).await?;
    let pasted = merge(config, section_to_paste(&pool).unwrap_or_default());
    scene.bed.api.patch(&network, &json!({"spec": {"config": pasted.to_string()}})).await?;
    await_object(scene.bed, &pool, "it is Deliverable", |pool| deliverable(pool)["status"] == "True").await?;

    let web = scene.create(super::requesting(vm("web", &["n1"]), "192.0.2.7")).await?;
    let lease = dhcp::lease(scene, &scene.start(&web).await?, &pod_interface("n1")).await?;
    let expected = json!({
        "ip": "192.0.2.7", "mask": "24", "router": "192.0.2.1", "mtu": "1400", "dns": "192.0.2.53", "search": "corp.example",
        "staticroutes": "198.51.100.0/24 192.0.2.254 0.0.0.0/0 192.0.2.1",
    });
    same("the lease", json!(lease), expected)?;

    let job = scene.run_pod("job", "blue").await?;
    same("the pod's gateways", scene.wire.gateways(&job).await?, ["192.0.2.1"])?;
    let route = scene.wire.run(&job, "ip route get 198.51.100.9").await?;
    ensure!(route.contains("via 192.0.2.254 dev net1"), "the pod's route is {route}");
    Ok(())
}
