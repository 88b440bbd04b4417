//! What Berth adds to a create.

use std::cell::RefCell;
use std::collections::BTreeMap;

use berth_api::Resource;
use berth_cluster::{Cluster, Event, follow};
use berth_testbed::harness::*;

use super::rig::{Burst, CLIENTS, Rig, two_macs, wide_macs, zones};
use super::{RUNS, Target, figure, median, quantile, ratio, row};

const VMS: usize = 1500;

/// The 99th percentile, in seconds, from a create's answer to the last of its entries being seen bound.
async fn until_bound(berth: &Rig) -> Result<f64> {
    let (cluster, scope) = (Cluster::connect_to(Some(&berth.bed.kubeconfig()), None).await?, Resource::BLOCK.into());
    let (bound, vms) = (RefCell::new(BTreeMap::new()), two_macs(VMS));
    let note = |event: Event<&str>| {
        let Some(Event::Applied(stored)) = event.read(berth_api::block::decode) else { return };
        for entry in stored.block.entries.into_iter().filter(|entry| entry.is_bound()) {
            bound
                .borrow_mut()
                .entry((entry.holder.name.to_string(), entry.slot.to_string()))
                .or_insert_with(Instant::now);
        }
    };
    let burst = tokio::select! {
        never = follow(&cluster, &scope, note) => match never {},
        burst = berth.burst(&vms, CLIENTS) => burst?,
    };
    let bound = bound.take();
    let delay = |(name, _, stored): &(String, f64, Instant)| {
        let seen = |slot: &str| bound.get(&(name.clone(), slot.to_owned())).context("an entry was never seen bound");
        Ok(seen("default")?.max(seen("n1")?).saturating_duration_since(*stored).as_secs_f64())
    };
    Ok(quantile(burst.creates.iter().map(delay).collect::<Result<Vec<_>>>()?, 0.99))
}

fn compare(what: &str, pairs: &[(Burst, Burst)], [rate, cpu, writes]: [Target; 3]) {
    ratio(&format!("Creates/s, {what}, to the floor's"), pairs, |burst| burst.per_second, rate);
    ratio("CPU ms per VM, to the floor's", pairs, Burst::total_cpu, cpu);
    for (at, part) in ["API server", "etcd", "webhooks and reconcilers"].into_iter().enumerate() {
        ratio(&format!("- {part}"), pairs, |burst| burst.cpu[at], Target::None);
    }
    figure("Ledger writes per VM", &Vec::from_iter(pairs.iter().map(|(measured, _)| measured.writes_per_vm)), writes);
}

pub async fn burst() -> Result<()> {
    let pairs = Rig::berth(&[wide_macs()]).await?.against(&Rig::floor().await?, &two_macs(VMS), CLIENTS).await?;
    compare("2 MACs", &pairs, [Target::AtLeast(0.85), Target::AtMost(1.35), Target::AtMost(0.3)]);
    Ok(())
}

/// The mean in milliseconds of the series of a histogram that have these words.
fn mean(metrics: &str, histogram: &str, words: &[&str]) -> f64 {
    let sum = |part: &str| -> f64 {
        let samples = metrics.lines().filter(|line| {
            line.starts_with(&format!("{histogram}_{part}")) && words.iter().all(|word| line.contains(word))
        });
        samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    };
    1e3 * sum("sum") / sum("count")
}

fn typical(burst: &Burst) -> f64 {
    median(burst.creates.iter().map(|(_, time, _)| *time))
}

pub async fn single() -> Result<()> {
    let berth = Rig::berth(&[wide_macs()]).await?;
    let pairs = berth.against(&Rig::floor().await?, &two_macs(300), 1).await?;
    ratio("One client's median create in ms, to the floor's", &pairs, typical, Target::AtMost(1.5));
    let (api, webhooks) = (berth.bed.api.call("GET", "/metrics", None).await?, berth.bed.pods("webhook"));
    let webhooks = futures::future::try_join_all(webhooks.iter().map(Pod::metrics)).await?.concat();
    for (part, time) in [
        ("Berth's admission", mean(&webhooks, "berth_admission_duration_seconds", &["VirtualMachine"])),
        (
            "of that, the API server's write of the Block",
            mean(api.message(), "apiserver_request_duration_seconds", &["\"blocks\"", "\"PUT\""]),
        ),
        ("of that, etcd's", mean(api.message(), "etcd_request_duration_seconds", &["blocks", "\"update\""])),
    ] {
        row(&format!("- {part}, mean ms"), time, Target::None, "all runs");
    }
    Ok(())
}

pub async fn settling() -> Result<()> {
    let (berth, mut delays) = (Rig::berth(&[wide_macs()]).await?, Vec::new());
    for _ in 0..RUNS {
        delays.push(until_bound(&berth).await?);
    }
    figure("Stored to bound, 99th percentile, s", &delays, Target::AtMost(2.0));
    berth.fill(two_macs(100), CLIENTS).await?;
    let (writes, reviews) =
        (berth.metric("berth_ledger_writes_total").await?, berth.metric("berth_admissions_total").await?);
    create_all(&berth.bed, vec![plain_pod("plain-"); 200]).await?;
    tokio::time::sleep(Duration::from_secs(10)).await;
    row(
        "Ledger writes in 10 idle seconds",
        berth.metric("berth_ledger_writes_total").await? - writes,
        Target::AtMost(0.0),
        "once",
    );
    row(
        "Reviews for 200 ordinary pods",
        berth.metric("berth_admissions_total").await? - reviews,
        Target::AtMost(0.0),
        "once",
    );
    Ok(())
}

pub async fn everything() -> Result<()> {
    let berth = Rig::berth(&[wide_macs(), ip_pool("blue", "10.0.0.0/16", json!({})), zones()]).await?;
    let pairs = berth.against(&Rig::floor().await?, &two_macs(1000), CLIENTS).await?;
    compare("2 MACs, an IP and a zone", &pairs, [Target::AtLeast(0.7), Target::AtMost(1.5), Target::AtMost(0.4)]);
    let pairs = berth.against(&Rig::berth(&[wide_macs()]).await?, &two_macs(300), 1).await?;
    ratio("One client's median create in ms, to that with MACs only", &pairs, typical, Target::AtMost(1.25));
    Ok(())
}
