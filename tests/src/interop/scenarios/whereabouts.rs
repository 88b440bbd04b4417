//! The move from Whereabouts, as the manual gives it.

use crate::harness::*;
use crate::interop::install;
use crate::interop::scene::{Scene, pod_interface, same};

pub async fn switch(scene: &Scene<'_>) -> Result<()> {
    let (bed, kubeconfig) = (scene.bed, install::kubeconfig(scene.bed, "kube-system", "whereabouts", None).await?);
    // Whereabouts does not start without a file of its own.
    let file = bed.directory().join("whereabouts.conf");
    std::fs::write(&file, json!({"datastore": "kubernetes", "kubernetes": {"kubeconfig": kubeconfig}}).to_string())?;
    let ipam = json!({
        "type": "whereabouts", "configuration_path": file,
        "gateway": "192.0.2.1", "routes": [{"dst": "198.51.100.0/24"}],
        "range": "192.0.2.10-192.0.2.15/24", "exclude": ["192.0.2.10/31"], "ipRanges": [{"range": "2001:db8::/64"}],
    });
    let config =
        json!({"cniVersion": "1.0.0", "name": "blue", "type": "bridge", "bridge": "default-blue", "ipam": ipam});
    scene.create(definition("blue", &config)).await?;
    let (job, web) = (scene.run_pod("job", "blue").await?, scene.create(vm("web", &["n1"])).await?);
    let addresses = async |pod: &Value, name: &str| anyhow::Ok(scene.link(pod, name).await?.ips);
    let before = addresses(&scene.start(&web).await?, &pod_interface("n1")).await?;
    same("what Whereabouts gave", &before, &["192.0.2.13/24", "2001:db8::2/64"])?;
    let reported = async || {
        let status = scene.get("virtualmachineinstances", "web").await?["status"].take();
        same("the guest's address", &status["interfaces"][0]["ipAddress"], "192.0.2.13")
    };
    eventually("the guest reports its address", reported).await?;

    bed.follow("whereabouts.md").await?;
    let mut new = Vec::new();
    for name in ["one", "two"] {
        let pod = scene.run_pod(name, "blue").await?;
        same("the addresses", addresses(&pod, "net1").await?, sorted(ips_of(&pod)))?;
        let routes = scene.wire.run(&pod, "ip route").await?;
        ensure!(routes.contains("198.51.100.0/24 via 192.0.2.1"), "its routes are {routes}");
        scene.wire.reach(&pod, &job, "192.0.2.12").await?;
        new.push(addresses(&pod, "net1").await?.remove(0));
    }
    same("the new pods' addresses", sorted(new), ["192.0.2.14/24", "192.0.2.15/24"])?;
    scene.try_create(pod("three", "blue")).await?.refused(403, "is full")?;
    same(
        "the guest's after a migration",
        addresses(&scene.migrate(&web).await?, &pod_interface("n1")).await?,
        before.clone(),
    )?;
    scene.stop(&web).await?;
    same("the guest's after a restart", addresses(&scene.start(&web).await?, &pod_interface("n1")).await?, before)
}
