//! What happens to a Cluster. Each scenario starts with one whose control plane is up, and that has three domains.

use futures::future::LocalBoxFuture;

use super::manager::Manager;
use super::scene::{CLUSTER_NAME, Scene, has_node};
use crate::cloudstack::Fault;
use crate::harness::*;
use crate::interop::scene::same;

pub type Scenario = for<'a> fn(&'a Scene<'a>) -> LocalBoxFuture<'a, Result<()>>;

pub const SCENARIOS: &[(&str, Scenario)] = &[
    ("capi-health-check", |scene| Box::pin(broken(scene, Fault::Hangs, Remover::HealthCheck))),
    ("capi-error", |scene| Box::pin(broken(scene, Fault::Errs, Remover::Provider))),
    ("capi-no-node", |scene| Box::pin(broken(scene, Fault::NoNode, Remover::Berth))),
    ("capi-no-node-health-check", |scene| Box::pin(broken(scene, Fault::NoNode, Remover::HealthCheck))),
    ("capi-no-free-ips", |scene| Box::pin(broken(scene, Fault::NoFreeIps, Remover::Berth))),
    ("capi-no-free-ips-health-check", |scene| Box::pin(broken(scene, Fault::NoFreeIps, Remover::HealthCheck))),
    ("capi-scale-down", |scene| Box::pin(scale_down(scene))),
    ("capi-rollout", |scene| Box::pin(rollout(scene))),
    ("capi-forced-claim", |scene| Box::pin(forced_claim(scene))),
    ("capi-move", |scene| Box::pin(clusterctl_move(scene))),
];

/// Who deletes a Machine that has failed.
#[derive(PartialEq)]
enum Remover {
    HealthCheck,
    Provider,
    Berth,
}

/// Nine workers come up although a domain is broken. The times are the defaults' twentieth.
async fn broken(scene: &Scene<'_>, fault: Fault, remover: Remover) -> Result<()> {
    scene.provider.set_broken(&["zone-a"], fault);
    if remover == Remover::HealthCheck {
        scene.add_health_check(30).await?;
    }
    let on_failure = if remover == Remover::Berth { "Replace" } else { "Report" };
    scene
        .deploy(json!({"provisionTimeout": "30s", "coolDown": "15s", "onFailure": on_failure}), json!({"replicas": 9}))
        .await?;
    same("the workers in the broken domain", per_zone(&scene.await_workers(9, has_node).await?, ZONES)[0], 0)?;
    let failures = scene.provider.failures();
    println!("       Machines that failed: {failures}");
    ensure!((1..=6).contains(&failures), "the first three and three more may fail");
    same("the failures that Berth counted", scene.counted().await?, failures)
}

/// Workers that are scaled away or rolled over before they are up do not count. Deleting the oldest keeps the rest even.
async fn scale_down(scene: &Scene<'_>) -> Result<()> {
    let (api, pool) = (&scene.bed.api, machine_pool(json!({})));
    let workers = scene.deploy(json!({}), json!({"replicas": 0, "deletion": {"order": "Oldest"}})).await?;
    let scale = async |replicas: usize| api.patch(&workers, &json!({"spec": {"replicas": replicas}})).await;
    for (fault, phase) in [(Fault::Hangs, "Pending"), (Fault::NoNode, "Provisioned")] {
        scene.provider.set_broken(&ZONES, fault);
        for replicas in [6, 0] {
            scale(replicas).await?;
            scene.await_workers(replicas, |machine| machine["status"]["phase"] == phase).await?;
        }
    }
    scale(3).await?;
    scene.await_workers(3, |machine| machine["status"]["phase"] == "Provisioned").await?;
    scene.provider.set_broken(&[], Fault::Hangs);
    api.patch(&workers, &scene.add_template("second").await?).await?;
    scene.await_workers(3, has_node).await?;
    for replicas in [6, 3] {
        scale(replicas).await?;
        let even = [replicas / 3; 3];
        same("the workers in each domain", per_zone(&scene.await_workers(replicas, has_node).await?, ZONES), even)?;
    }
    scene.bed.await_status(&pool, json!({"skew": 0})).await?;
    same("the failures", (scene.counted().await?, cooling(scene.bed).await?.len()), (0, 0))
}

/// A rollout into full domains says what to raise, and then ends even. Every worker keeps Berth's mark, also when
/// its template loses an annotation.
async fn rollout(scene: &Scene<'_>) -> Result<()> {
    let capacities = |count: u32| json!({"domains": ZONES.map(|name| json!({"name": name, "capacity": count}))});
    // The control plane has a seat too.
    let mut full = capacities(2);
    full["domains"][2]["capacity"] = 3.into();
    let workers = scene.deploy(full, json!({"replicas": 6})).await?;
    let mut old = Vec::new();
    for team in [json!("shop"), Value::Null] {
        let edit = json!({"spec": {"template": {"metadata": {"annotations": {"team": team}}}}});
        scene.bed.api.patch(&workers, &edit).await?;
        old = scene
            .await_workers(6, |worker| has_node(worker) && worker["metadata"]["annotations"]["team"] == team)
            .await?;
    }
    scene.bed.api.patch(&workers, &scene.add_template("second").await?).await?;
    let told = async || {
        let events = scene.bed.api.list("events", scene.namespace).await?;
        let mut refusals = events
            .iter()
            .filter(|event| event["reason"] == "Refused" && event["involvedObject"]["kind"] == "MachineSet");
        refusals.next().map(|event| event["message"].to_string()).context("there is no Event")
    };
    let (told, raise) = (
        eventually("the MachineSet is told", told).await?,
        "spec.domains[1].capacity to 3, spec.domains[2].capacity to 4",
    );
    ensure!(told.contains(raise), "it is told {told}");
    let mut raised = capacities(3);
    raised["domains"][2]["capacity"] = 4.into();
    scene.bed.edit_pool(&machine_pool(json!({})), raised).await?;
    let is_new = |machine: &Value| old.iter().all(|other| name_of(other) != name_of(machine));
    let new = scene.await_workers(6, |machine| is_new(machine) && has_node(machine)).await?;
    println!("       the rollout ends with {:?}", per_zone(&new, ZONES));
    for machine in old.iter().chain(&new) {
        same("its mark", machine["metadata"]["annotations"]["berth.dev/placed"].as_str(), zone_of(machine).as_deref())?;
    }
    same("the failures", scene.counted().await?, 0)
}

/// Makes a claim for a Machine's CloudStackMachine, as a provider would. Returns the claim and its address.
async fn add_claim(scene: &Scene<'_>, machine: &Value) -> Result<(Value, Value)> {
    let (api, name) = (&scene.bed.api, text(&machine["spec"]["infrastructureRef"]["name"])?);
    let ip_claim =
        merge(labelled(claim(name, "nodes"), CLUSTER_NAME, "prod"), json!({"spec": {"clusterName": "prod"}}));
    let ip_claim =
        scene.create(owned_by(&api.get("cloudstackmachines", scene.namespace, name).await?, ip_claim)).await?;
    Ok((ip_claim, eventually("it has an address", async || api.get("ipaddresses", scene.namespace, name).await).await?))
}

fn node_pool() -> Value {
    pool("IpPool", "nodes", json!({"ranges": ["192.0.2.0/24"], "gateway": "192.0.2.1"}))
}

/// The real garbage collector spares the address, and Berth deletes it.
async fn forced_claim(scene: &Scene<'_>) -> Result<()> {
    let (bed, plane) = (scene.bed, scene.bed.api.get("machines", scene.namespace, "plane").await?);
    bed.add_pool(&node_pool()).await?;
    let (ip_claim, address) = add_claim(scene, &plane).await?;
    bed.stop_leader().await?;
    bed.api.patch(&ip_claim, &json!({"metadata": {"finalizers": null}})).await?;
    bed.api.delete(&ip_claim).await?;
    let is_orphan = |now: &Value| now["metadata"]["ownerReferences"][0]["kind"] == "IpPool";
    await_object(bed, &address, "only its pool owns it", is_orphan).await?;
    bed.start_pods().await?;
    await_gone(bed, &address).await?;
    bed.await_empty().await
}

/// After a move each claim has the address that it had, the Blocks are rebuilt, and the pools go on serving.
async fn clusterctl_move(scene: &Scene<'_>) -> Result<()> {
    let (source, target) = (scene.bed, &Testbed::start(super::setup()).await?);
    let _manager = Manager::install(target, scene.directory, source).await?;
    source.add_pools([node_pool(), ip_pool("unused", "198.51.100.0/24", json!({}))]).await?;
    scene.deploy(json!({"onFailure": "Replace"}), json!({"replicas": 3})).await?;
    let mut claims = Vec::new();
    for machine in scene.await_workers(3, has_node).await? {
        claims.push(add_claim(scene, &machine).await?);
    }
    let held = Vec::from_iter(source.lines().await?.into_iter().map(|line| line.value));
    let (clusterctl, to) = (scene.directory.path.join("clusterctl"), target.kubeconfig());
    let mut command =
        source.command(&clusterctl, &["move", "-n", scene.namespace, "--to-kubeconfig", &to.to_string_lossy()]);
    command.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
    output(command, "").await?;

    Scene::make_ready(&target.api, &target.api.get("cloudstackclusters", scene.namespace, "prod").await?).await?;
    for (ip_claim, address) in &claims {
        await_object(target, ip_claim, "it is served", |now| now["status"]["addressRef"]["name"] == name_of(ip_claim))
            .await?;
        same("its address", &target.api.reread(address).await?.object()?["spec"], &address["spec"])?;
    }
    same(
        "the values in the new ledger",
        eventually("they are adopted", async || {
            let lines = target.lines().await?;
            ensure!(lines.len() == held.len(), "there are {lines:?}");
            Ok(sorted(lines.into_iter().map(|line| line.value)))
        })
        .await?,
        sorted(held.clone()),
    )?;
    same(
        "the IpPools that moved",
        Vec::from_iter(target.api.list("ippools", "").await?.iter().map(name_of)),
        ["nodes"],
    )?;
    let next = target.api.create(&within(scene.namespace, claim("next", "nodes"))).await?;
    await_object(target, &next, "a new claim is served", |now| now["status"]["addressRef"].is_object()).await?;
    same("what cools there", cooling(target).await?.len(), 0)?;
    await_event(source, "AddressesMoved", "nodes").await?;
    audit(target).await
}
