//! Whether a full ledger costs more than an empty one.

use berth_testbed::harness::*;

use super::rig::{CLIENTS, Rig, peak, two_macs, wide_macs};
use super::{RUNS, Target, figure, most, ratio, row};

const HELD: usize = 50_000;

pub async fn held() -> Result<()> {
    let (full, empty) = (Rig::berth(&[wide_macs()]).await?, Rig::berth(&[wide_macs()]).await?);
    let bed = &full.bed;
    full.fill((0..HELD).map(|nth| within("held", vm(&format!("held-{nth}"), &["default", "n1"]))), CLIENTS).await?;
    let pairs = full.against(&empty, &two_macs(1500), CLIENTS).await?;
    ratio(
        "Creates/s with 100,000 values held, to an empty pool's",
        &pairs,
        |burst| burst.per_second,
        Target::AtLeast(0.9),
    );
    for (at, part) in ["API server", "etcd", "webhooks and reconcilers"].into_iter().enumerate() {
        ratio(&format!("- CPU ms per VM, {part}"), &pairs, |burst| burst.cpu[at], Target::None);
    }

    let mut peaks = bed.pods("webhook").iter().map(peak).collect::<Result<Vec<_>>>()?;
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        let pod = bed.start_pod("webhook").await?;
        times.push(started.elapsed().as_secs_f64());
        peaks.push(peak(&pod)?);
        bed.kill_pod(&pod);
    }
    figure("Webhook ready with 100,000 values, s", &times, Target::AtMost(3.0));
    row("Its peak memory, MiB", most(peaks.clone()), Target::AtMost(64.0), &format!("the most of {peaks:.0?}"));

    // A new pool is Ready only after a fresh list and a full pass.
    let (first, mut peaks) = (bed.leader().await?, Vec::new());
    bed.add_pool(&ip_pool("one", "10.1.0.0/24", json!({}))).await?;
    peaks.push(peak(&first)?);
    first.process.terminate().await?;
    let started = Instant::now();
    bed.add_pool(&ip_pool("two", "10.2.0.0/24", json!({}))).await?;
    row("A new leader's first full pass over 50,000 VMs, s", started.elapsed().as_secs_f64(), Target::None, "once");
    peaks.push(peak(&bed.leader().await?)?);
    row(
        "The reconciler's peak memory, MiB",
        peaks[0].max(peaks[1]),
        Target::AtMost(128.0),
        &format!("the most of {peaks:.0?}"),
    );
    Ok(())
}

/// VMs with many interfaces that ask for all addresses of 10.0.0.0/16 but those that are `spared`.
fn hoarders(spared: impl Fn(&u32) -> bool) -> Vec<Value> {
    let addresses: Vec<_> =
        (1..0xffff).filter(|nth| !spared(nth)).map(|nth| format!("10.0.{}.{}", nth >> 8, nth & 0xff)).collect();
    let hoarder = |(nth, addresses): (usize, &[String])| {
        let slots: Vec<_> = (0..addresses.len()).map(|at| format!("n{at}")).collect();
        let asked = Value::from_iter(slots.iter().cloned().zip(addresses.iter().cloned()));
        let vm = vm(&format!("held-{nth}"), &Vec::from_iter(slots.iter().map(String::as_str)));
        within("held", annotated(vm, "berth.dev/request-ips", &asked.to_string()))
    };
    addresses.chunks(64).enumerate().map(hoarder).collect()
}

pub async fn crowded() -> Result<()> {
    let pools = [ip_pool("blue", "10.0.0.0/16", json!({}))];
    let empty = Rig::berth(&pools).await?;
    let layouts = [
        ("side by side", hoarders(|nth| *nth >= 0xffff - 655), 0.9),
        ("one in every hundred", hoarders(|nth| nth % 100 == 0), 0.7),
    ];
    for (layout, hoarders, least) in layouts {
        let full = Rig::berth(&pools).await?;
        full.fill(hoarders, 4).await?;
        let pairs = full.against(&empty, &vms("vm", 650, &["n1"]), CLIENTS).await?;
        ratio(
            &format!("Creates/s in the last 1% of a /16, {layout}, to an empty pool's"),
            &pairs,
            |burst| burst.per_second,
            Target::AtLeast(least),
        );
        ratio("- ledger writes per VM", &pairs, |burst| burst.writes_per_vm, Target::None);
    }
    Ok(())
}
