//! A quiet tenant beside a noisy one. Calm and noisy spells take turns, because a machine's speed drifts.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::{interval, sleep};

use super::Tally;
use super::noise::Noise;
use crate::fixtures::{annotated, ip_pool, labelled, mac_pool, macs, plain_pod, pod, pool, vm};
use crate::tenant::{Tenant, peak};
use crate::{Reply, Setup, Testbed, merge};

const SPELLS: u32 = 6;
const SPELL: Duration = Duration::from_secs(30);
const REST: Duration = Duration::from_secs(5);
/// The quiet tenant creates at this pace whether or not it is answered, so that a stall counts for all that it delays.
const PACE: Duration = Duration::from_millis(100);
/// One create in so many is of a pod on one of the small pools. The others are of VMs with a MAC, an address and a zone.
const POD_EVERY: u32 = 20;

pub fn setup() -> Setup {
    Setup { controllers: true, durable: true, ..Setup::default() }
}

/// The quiet tenant's creates in one kind of spell.
#[derive(Default)]
struct Creates {
    times: Vec<Duration>,
    failures: Vec<String>,
}

impl Creates {
    fn percentile(&self, percent: usize) -> Duration {
        let mut times = self.times.clone();
        times.sort();
        times.get((times.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
    }

    /// Adds the creates of one spell. They have a task of their own, which the noise's work cannot delay.
    async fn during(&mut self, tenant: &Tenant, spell: impl Future<Output = Result<()>>) -> Result<()> {
        let (going, gone) = oneshot::channel::<()>();
        let creates = tokio::spawn(create_until(tenant.clone(), gone));
        spell.await?;
        drop(going);
        for (stored, time) in creates.await?? {
            self.times.push(time);
            match stored {
                Ok(object) if object["kind"] == "Pod" => tenant.api.delete(&object).await?,
                Ok(_) => {}
                Err(error) => self.failures.push(format!("{error:#}")),
            }
        }
        Ok(())
    }
}

/// Each create is tried once.
async fn create_until(tenant: Tenant, mut gone: oneshot::Receiver<()>) -> Result<Vec<(Result<Value>, Duration)>> {
    let (mut beat, mut tasks) = (interval(PACE), Vec::new());
    for nth in 0..4 * SPELL.div_duration_f32(PACE) as u32 {
        let began = tokio::select! {
            began = beat.tick() => began,
            _ = &mut gone => break,
        };
        let object = match nth % (2 * POD_EVERY) {
            0 => pod("job-", "small"),
            POD_EVERY => annotated(plain_pod("job-"), "berth.dev/ip-pool", "calico"),
            _ => labelled(vm("web-", &["n1"]), "placed", ""),
        };
        let tenant = tenant.clone();
        tasks.push(tokio::spawn(async move { (tenant.post(&object).await.and_then(Reply::object), began.elapsed()) }));
    }
    Ok(try_join_all(tasks).await?)
}

impl fmt::Display for Creates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, failed, [median, high, most]) =
            (self.times.len(), self.failures.len(), [50, 99, 100].map(|percent| self.percentile(percent)));
        write!(
            f,
            "{count} creates, {failed} failed; median {median:.1?}, 99th percentile {high:.1?}, slowest {most:.1?}"
        )
    }
}

pub struct Report {
    calm: Creates,
    noisy: Creates,
    noise: Tally,
    /// The peak memory of a webhook and of a reconciler, in MiB.
    peaks: [u64; 2],
    kept_lead: bool,
}

impl Report {
    fn slowdown(&self) -> f64 {
        self.noisy.percentile(99).div_duration_f64(self.calm.percentile(99))
    }

    pub fn check(&self) -> Result<()> {
        let failure = self.calm.failures.iter().chain(&self.noisy.failures).next();
        ensure!(failure.is_none(), "a create of the quiet tenant's failed: {}", failure.map_or("", String::as_str));
        ensure!(self.slowdown() <= 2.0, "the quiet tenant's 99th percentile more than doubled");
        ensure!(self.peaks[0] < 64 && self.peaks[1] < 128, "a process took more memory than the chart requests");
        ensure!(self.kept_lead, "the leader lost its Lease");
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Noise: {:?}", self.noise)?;
        writeln!(f, "The quiet tenant alone: {}", self.calm)?;
        writeln!(f, "Beside the noisy one: {}, or {:.2} times its 99th percentile", self.noisy, self.slowdown())?;
        writeln!(f, "Peak memory: {} MiB for a webhook, {} MiB for a reconciler", self.peaks[0], self.peaks[1])
    }
}

/// Runs Berth with the chart's default values.
pub async fn run(bed: &Testbed) -> Result<Report> {
    bed.install(&json!({})).await?;
    let (quiet, noise) = (bed.tenant("quiet").await?, Noise::new(bed).await?);
    let only = |tenant: &str| json!({"matchLabels": {"tenant": tenant}});
    let placing = json!({"matchLabels": {"placed": ""}});
    let zones = ["a", "b", "c"].map(|name| json!({"name": name}));
    let calico = json!({"ranges": ["10.1.0.0/24"], "delivery": "Calico", "namespaceSelector": only("quiet")});
    let quota = json!({"spec": {"namespaceSelector": only("noisy"), "maxPerNamespace": 10, "priority": 1000}});
    let pools = [
        macs(60_000),
        ip_pool("blue", "10.2.0.0/16", json!({})),
        pool("DomainPool", "zones", json!({"kinds": ["VirtualMachine"], "domains": zones, "selector": placing})),
        ip_pool("small", "192.0.2.0/27", json!({"networks": ["*/small"]})),
        pool("IpPool", "calico", calico),
    ];
    for pool in pools.iter().chain([&merge(mac_pool("noisy", "02:b8:00:00:00:00-02:b8:00:00:00:ff"), quota)]) {
        bed.add_pool(pool).await?;
    }
    let (leader, mut calm, mut noisy) = (bed.leader().await?, Creates::default(), Creates::default());
    // The first creates are slow for reasons of their own, which would flatter the comparison.
    Creates::default().during(&quiet, pause(REST)).await?;
    for _ in 0..SPELLS {
        calm.during(&quiet, pause(SPELL)).await?;
        noisy.during(&quiet, noise.make(SPELL, SPELLS, &pools)).await?;
        sleep(REST).await;
    }
    let most = |component| {
        let pods = bed.pods(component);
        ensure!(pods.len() == 2, "a {component} has ended");
        pods.iter().try_fold(0, |most, pod| anyhow::Ok(peak(pod)?.max(most)))
    };
    let kept_lead = !std::fs::read_to_string(&leader.process.log)?.contains("no longer leading");
    Ok(Report { calm, noisy, noise: noise.tally.take(), peaks: [most("webhook")?, most("reconciler")?], kept_lead })
}

async fn pause(length: Duration) -> Result<()> {
    sleep(length).await;
    Ok(())
}
