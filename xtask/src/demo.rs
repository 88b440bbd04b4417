//! The whole story on a real control plane, with KubeVirt played. Every value printed is read back from the API server.

use anyhow::{Context, Result};
use berth_testbed::capi::{ZONES, machine};
use berth_testbed::fixtures::{doomed, ips_of, macs_of, values_of, vm, zone_of};
use berth_testbed::harness::{await_event, await_gone, example, network_data};
use berth_testbed::{Setup, Testbed, root, tools};
use serde_json::json;

const HOLD: &str = "5s";

async fn show_ledger(bed: &Testbed) -> Result<()> {
    let lines = bed.lines().await?;
    for line in &lines {
        println!("     {:<18} {:<8} {}", line.value, line.state, line.holder);
    }
    if lines.is_empty() {
        println!("     (no entries)");
    }
    Ok(())
}

async fn install(bed: &Testbed) -> Result<()> {
    println!("Installing the chart: two webhooks and two reconcilers, with a hold of {HOLD} in place of 60s.");
    bed.install(&json!({"reconciler": {"hold": HOLD}, "rights": {"replace": true}})).await?;
    for example in ["examples/network.yaml", "examples/pools.yaml"] {
        bed.kubectl(&["apply", "-f", &root().join(example).to_string_lossy()], "").await?;
    }
    for kind in ["macpools", "ippools", "domainpools"] {
        for pool in bed.api.list(kind, "").await? {
            bed.await_ready(&pool).await?;
        }
    }
    println!("Applied examples/pools.yaml.");
    Ok(())
}

async fn story(bed: &Testbed) -> Result<()> {
    // Pending lasts a fraction of a second. Holding the VM at a later admission step makes it visible.
    let gate = bed.gate().await?;
    let web = berth_testbed::fixtures::labelled(vm("web", &["default", "n1"]), "gate", "");
    let watch = async {
        let (admitted, outcome) = gate.next().await?;
        println!("\n1. The VM \"web\" is created without a MAC, an address or a zone. It leaves admission with");
        println!(
            "     MACs {}, address {}, zone {}",
            macs_of(&admitted).join(" and "),
            ips_of(&admitted).join(" "),
            zone_of(&admitted).unwrap_or_default()
        );
        println!("   Until it is stored, its entries are pending:");
        show_ledger(bed).await?;
        outcome.send(true).ok().context("the create was abandoned")
    };
    let (web, ()) = tokio::try_join!(bed.api.create(&web), watch)?;
    bed.api.delete(&bed.api.get("validators", "", "gate").await?).await?;
    bed.await_bound(&values_of([&web])).await?;
    println!("\n2. The reconciler sees it stored, and confirms them:");
    show_ledger(bed).await?;

    let (vmi, launcher) = bed.start_guest(&web).await?;
    println!("\n3. \"web\" starts. Berth writes its cloud-init network data, from the pool, into the VMI:");
    network_data(&vmi).context("the VMI has no network data")?.lines().for_each(|line| println!("     {line}"));

    let refused = bed.api.try_create(&doomed(vm("typo", &["default"]))).await?;
    refused.refused(422, "metadata.labels")?;
    println!(
        "\n4. The VM \"typo\" passes Berth, and then the API server refuses it for a bad label. Nobody tells Berth:"
    );
    show_ledger(bed).await?;
    bed.await_bound(&values_of([&web])).await?;
    let event = await_event(bed, "RolledBack", "typo").await?;
    println!("   When the hold ends, its entries are rolled back:\n     Event: {event}");

    for object in [&launcher, &vmi, &web] {
        bed.api.delete(object).await?;
    }
    bed.await_empty().await?;
    println!("\n5. \"web\" is stopped and deleted, which frees its values:");
    show_ledger(bed).await
}

/// The demo plays the MachineSet and the provider.
async fn failed_zone(bed: &Testbed) -> Result<()> {
    bed.kubectl(&["apply", "-f", "-"], &example("machines.yaml")?).await?;
    bed.await_ready(&bed.api.get("domainpools", "", "workers").await?).await?;
    let cluster = bed.add_cluster("v1beta2", "prod", &ZONES).await?;
    println!("\n6. With examples/machines.yaml applied, a MachineSet makes three Cluster API Machines:");
    let mut lost = None;
    for name in ["worker-1", "worker-2", "worker-3"] {
        let worker = bed.api.create(&machine(&cluster, "workers", name)).await?;
        println!("     {name} goes to {}", zone_of(&worker).unwrap_or_default());
        lost = lost.or(Some((name, worker)));
    }
    let (name, worker) = lost.context("no Machine")?;
    bed.break_machine(&worker).await?;
    println!("   The provider cannot make {name}:\n     Event: {}", await_event(bed, "DomainFailed", name).await?);
    await_gone(bed, &worker).await?;
    println!("     Event: {}", await_event(bed, "Deleted", name).await?);
    bed.api.create(&machine(&cluster, "workers", "worker-4")).await?;
    println!("   The MachineSet makes worker-4:\n     Event: {}", await_event(bed, "Placed", "worker-4").await?);
    Ok(())
}

pub async fn run(keep: bool) -> Result<()> {
    println!("Starting etcd and kube-apiserver on loopback.");
    let bed = Testbed::start(Setup {
        crds: &["virtualmachines", "virtualmachineinstances", "networks", "clusters", "machines"],
        ..Setup::default()
    })
    .await?;
    install(&bed).await.with_context(|| bed.logs())?;
    story(&bed).await.with_context(|| bed.logs())?;
    failed_zone(&bed).await.with_context(|| bed.logs())?;
    if !keep {
        println!("\nDone. With --keep, the cluster stays up to play with.");
        return Ok(());
    }
    let directory =
        |program: &std::path::Path| program.parent().map(|path| path.display().to_string()).unwrap_or_default();
    println!("\nThe cluster stays up until Ctrl-C. In another terminal:\n");
    println!("  export KUBECONFIG={}", bed.kubeconfig().display());
    println!("  export PATH={}:{}:$PATH", directory(&tools::path("kubectl")?), directory(&bed.binary));
    println!("  kubectl apply -f examples/vm.yaml -o yaml\n  kubectl get berth");
    std::future::pending().await
}
