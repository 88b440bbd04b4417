//! The largest cluster that Kubernetes supports, and a tenth of it.

use berth_testbed::harness::*;
use futures::FutureExt;

use super::population::{add_guests, add_ordinary, each, tenant, tenant_pool};
use super::rig::{Rig, peak, wide_macs, zones};
use super::{Target, most, row};

const TENANTS: usize = 1000;
const IDLE: Duration = Duration::from_secs(60);
/// So many changes are made one after another, with this pause after each.
const CHANGES: usize = 200;
const PAUSE: Duration = Duration::from_millis(100);

type Figure = (&'static str, f64, Target);

/// The share of a core, in percent, that the leader and that the busier webhook use while `work` runs.
async fn load(bed: &Testbed, work: impl Future<Output = Result<()>>) -> Result<[f64; 2]> {
    let pods = [vec![bed.leader().await?], bed.pods("webhook")].concat();
    let cpu = || pods.iter().map(|pod| pod.process.cpu()).collect::<Result<Vec<_>>>();
    let (before, started) = (cpu()?, Instant::now());
    work.await?;
    let share = |(after, before): (Duration, Duration)| 100.0 * (after - before).div_duration_f64(started.elapsed());
    let shares = Vec::from_iter(cpu()?.into_iter().zip(before).map(share));
    Ok([shares[0], most(shares[1..].to_vec())])
}

async fn one_by_one(change: impl AsyncFn(usize) -> Result<Value>) -> Result<()> {
    for nth in 0..CHANGES {
        tokio::join!(change(nth), tokio::time::sleep(PAUSE)).0?;
    }
    Ok(())
}

async fn populate(tenants: usize) -> Result<Rig> {
    let crds = &["virtualmachines", "virtualmachineinstances", "networks"];
    let bed = Testbed::start(Setup { crds, durable: true, ..Setup::default() }).await?;
    add_ordinary(&bed, tenants).await?;
    bed.release("install", &json!({})).await?;
    bed.start_webhook().await?;
    let pools = Vec::from_iter((0..tenants).map(tenant_pool).chain([wide_macs(), zones()]));
    each(&pools, async |pool| bed.api.create(pool).await.map(drop)).await?;
    bed.start_pods().await?;
    for pool in &pools {
        eventually_within(600, "a pool is Ready", async || bed.await_ready(pool).await).await?;
    }
    add_guests(&bed, tenants).await?;
    Ok(Rig::of(bed))
}

async fn measure(rig: &Rig, tenants: usize) -> Result<Vec<Figure>> {
    let bed = &rig.bed;
    let (first, started) = (bed.leader().await?, Instant::now());
    let mut reconcilers = vec![peak(&first)?];
    first.process.terminate().await?;
    // A new pool is Ready only after a fresh list and a full pass.
    let pool = bed.api.create(&tenant_pool(tenants)).await?;
    eventually_within(600, "the new pool is Ready", async || bed.await_ready(&pool).await).await?;
    let leading = started.elapsed().as_secs_f64();

    let started = Instant::now();
    bed.start_pod("webhook").await?;
    let serving = started.elapsed().as_secs_f64();
    tokio::time::sleep(IDLE / 4).await;

    let idle = load(bed, tokio::time::sleep(IDLE).map(Ok)).await?;
    let relabel = async |nth: usize| {
        let pod = within(&tenant(nth % tenants), plain_pod(&format!("web-5d8f7c6b9-{nth}")));
        bed.api.patch(&pod, &labelled(json!({}), "changed", "true")).await
    };
    let pods = load(bed, one_by_one(relabel)).await?;
    let create =
        async |nth: usize| bed.api.create(&within(&tenant(nth % tenants), vm("new-", &["default", "n1"]))).await;
    let vms = load(bed, one_by_one(create)).await?;

    reconcilers.push(peak(&bed.leader().await?)?);
    let webhooks = bed.pods("webhook").iter().map(peak).collect::<Result<Vec<_>>>()?;
    Ok(vec![
        ("Until a new leader has made its first full pass, s", leading, Target::AtMost(30.0)),
        ("Until a new webhook is ready, s", serving, Target::None),
        ("The reconciler's peak memory, MiB", most(reconcilers), Target::AtMost(256.0)),
        ("A webhook's peak memory, MiB", most(webhooks), Target::AtMost(96.0)),
        ("The leader when idle, % of a core", idle[0], Target::AtMost(2.0)),
        ("A webhook when idle, % of a core", idle[1], Target::AtMost(2.0)),
        ("The leader while 10 ordinary pods change each second, % of a core", pods[0], Target::None),
        ("The leader while 10 VMs are created each second, % of a core", vms[0], Target::None),
        ("A webhook meanwhile, % of a core", vms[1], Target::None),
    ])
}

pub async fn run() -> Result<()> {
    let tenth = measure(&populate(TENANTS / 10).await?, TENANTS / 10).await?;
    let whole = measure(&populate(TENANTS).await?, TENANTS).await?;
    for ((measure, value, target), (_, small, _)) in whole.into_iter().zip(tenth) {
        row(measure, value, target, &format!("once; {small:.2} at a tenth of the size"));
    }
    Ok(())
}
