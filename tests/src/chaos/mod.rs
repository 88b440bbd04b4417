//! A churn of workloads on a tight pool, under real faults. A seed fixes what is drawn, but not the timing.

mod churn;
mod faults;
mod history;
pub mod neighbours;
mod noise;
mod wire;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
pub use history::{History, history};
use serde_json::{Value, json};

use self::faults::Faults;
use crate::fixtures::{ip_pool, mac_pool, macs, pool, values_of};
use crate::{Setup, Testbed, eventually_within, merge};

/// Each write of the churn is given up after 5 s.
const HOLD: &str = "10s";

/// A cluster whose etcd keeps the whole history, with pods in JSON.
pub fn setup() -> Setup {
    let api_server_flags =
        ["--etcd-compaction-interval=0", "--storage-media-type=application/json"].map(String::from).into();
    Setup { durable: true, api_server_flags, ..Setup::default() }
}

fn is_retained(object: &Value) -> bool {
    object["metadata"]["labels"]["berth.dev/retained"] == "true"
}

/// How often each thing happened.
pub type Tally = BTreeMap<&'static str, u64>;

pub struct Report {
    pub operations: Tally,
    pub faults: Tally,
    pub expired_watches: usize,
    pub history: History,
    pub audit: String,
    pub took: Duration,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Operations, in {:.0?}: {:?}", self.took, self.operations)?;
        writeln!(f, "Faults: {:?}, and {} expired watches", self.faults, self.expired_watches)?;
        let History { changes, duplicates, retained, taken_up } = &self.history;
        writeln!(f, "History: {changes} changes, {} duplicates", duplicates.len())?;
        writeln!(f, "Reservations: {retained} made by retain, and {taken_up} times a VM was stored with a kept value")?;
        write!(f, "Audit: {}", self.audit)
    }
}

/// Runs until there have been this many operations with a definite outcome, and every fault at least once.
pub async fn run(bed: &Testbed, seed: u64, operations: u64) -> Result<Report> {
    bed.release("install", &json!({"webhook": {"timeoutSeconds": 3}, "reconciler": {"hold": HOLD}})).await?;
    let faults = Faults::start(bed).await?;
    bed.await_admission().await?;
    // What a few seconds without a reconciler use up, at the pace of a run of this length.
    let size = if operations < 10_000 { 200 } else { 800 };
    let zones = ["a", "b", "c"].map(|name| json!({"name": name, "capacity": size / 4}));
    let range = format!("10.0.0.1-{}", std::net::Ipv4Addr::from_bits(0x0a00_0000 + u32::from(size)));
    let retaining = json!({"retain": "5s", "priority": 1, "selector": {"matchLabels": {"retain": "yes"}}});
    for pool in [
        merge(mac_pool("kept", "02:b8:00:00:00:00-02:b8:00:00:00:3f"), json!({"spec": retaining})),
        ip_pool("kept", "10.0.255.1-10.0.255.64", merge(json!({"prefix": 16}), retaining)),
        macs(size),
        ip_pool("blue", &range, json!({"prefix": 16})),
        pool("DomainPool", "zones", json!({"kinds": ["VirtualMachine"], "domains": zones})),
    ] {
        bed.add_pool(&pool).await?;
    }
    let (started, enough, over) = (Instant::now(), Cell::new(false), Cell::new(false));
    let inject = async { faults.inject(seed, &enough).await.inspect(|_| over.set(true)) };
    let (operations, injected) = tokio::try_join!(churn::run(bed, seed, operations, &enough, &over), inject)?;
    let took = started.elapsed();

    let settled = async || {
        let objects = churn::objects(bed).await?;
        ensure!(!objects.iter().any(is_retained), "a retention has yet to expire");
        bed.check_ledger("bound", &values_of(&objects)).await
    };
    eventually_within(120, "the ledger equals the objects", settled).await?;
    let (audit, history) = (bed.berth(&["audit", "--settle=0s"]).await?, history(bed).await?);
    ensure!(history.duplicates.is_empty(), "the history has duplicates: {:#?}", history.duplicates);
    Ok(Report { operations, faults: injected, expired_watches: faults.expired_watches()?, history, audit, took })
}
