//! A cluster with Berth or with the floor, and one measured burst of creates on it.

use berth_testbed::harness::*;
use futures::{StreamExt, TryStreamExt, stream};

use super::RUNS;

pub const CLIENTS: usize = 32;
/// The bursts in one run of a comparison. A shared machine's speed drifts within seconds, and with one burst to a run
/// that would decide the ratio.
const TURNS: usize = 3;

pub struct Rig {
    floor: Vec<Process>,
    pub bed: Testbed,
}

pub struct Burst {
    pub per_second: f64,
    /// Milliseconds for each VM: of the API server, etcd, and the webhooks and reconcilers.
    pub cpu: [f64; 3],
    pub writes_per_vm: f64,
    /// Each create's name, time in milliseconds, and end.
    pub creates: Vec<(String, f64, Instant)>,
}

impl Burst {
    pub fn total_cpu(&self) -> f64 {
        self.cpu.iter().sum()
    }

    /// Bursts of one size, as if they had been one.
    fn joined(parts: Vec<Self>) -> Self {
        let mean = |of: &dyn Fn(&Self) -> f64| parts.iter().map(of).sum::<f64>() / parts.len() as f64;
        Self {
            per_second: mean(&|part| part.per_second.recip()).recip(),
            cpu: std::array::from_fn(|at| mean(&|part| part.cpu[at])),
            writes_per_vm: mean(&|part| part.writes_per_vm),
            creates: parts.into_iter().flat_map(|part| part.creates).collect(),
        }
    }
}

pub fn wide_macs() -> Value {
    mac_pool("default", "02:b7:00:00:00:00-02:b7:00:ff:ff:ff")
}

pub fn zones() -> Value {
    pool(
        "DomainPool",
        "zones",
        json!({"kinds": ["VirtualMachine"], "domains": ZONES.map(|name| json!({"name": name}))}),
    )
}

/// The most memory that it has had, in MiB.
pub fn peak(pod: &Pod) -> Result<f64> {
    Ok(pod.process.memory("VmHWM")? as f64 / 1024.0)
}

pub fn two_macs(count: usize) -> Vec<Value> {
    vms("vm", count, &["default", "n1"])
}

async fn cluster() -> Result<Testbed> {
    Testbed::start(Setup {
        durable: true,
        api_server_flags: vec!["--delete-collection-workers=16".into()],
        ..Setup::default()
    })
    .await
}

impl Rig {
    pub async fn floor() -> Result<Self> {
        let bed = cluster().await?;
        Ok(Self { floor: bed.start_floor().await?, bed })
    }

    /// With the chart's defaults: two webhooks and two reconcilers.
    pub async fn berth(pools: &[Value]) -> Result<Self> {
        let bed = cluster().await?;
        bed.install(&json!({})).await?;
        bed.api.create(&namespace("held", json!({}))).await?;
        for pool in pools {
            bed.add_pool(pool).await?;
        }
        Ok(Self::of(bed))
    }

    pub fn of(bed: Testbed) -> Self {
        Self { floor: Vec::new(), bed }
    }

    /// The sum of some series over all of Berth's pods, one of which must have them. The floor counts nothing.
    pub async fn metric(&self, selector: &str) -> Result<f64> {
        if !self.floor.is_empty() {
            return Ok(0.0);
        }
        let pods = [self.bed.pods("webhook"), self.bed.pods("reconciler")].concat();
        metrics::metric(&futures::future::try_join_all(pods.iter().map(Pod::metrics)).await?.concat(), selector)
    }

    fn cpu(&self) -> Result<[Duration; 3]> {
        let pods = [self.bed.pods("webhook"), self.bed.pods("reconciler")].concat();
        let in_pods = pods.iter().map(|pod| &*pod.process).chain(&self.floor).map(Process::cpu).sum::<Result<_>>()?;
        Ok([self.bed.api_server().cpu()?, self.bed.etcd().cpu()?, in_pods])
    }

    pub async fn await_count(&self, counter: &str, count: f64) -> Result<()> {
        let reached = async || {
            let now = self.metric(counter).await?;
            ensure!(now >= count || !self.floor.is_empty(), "it is {now}");
            Ok(())
        };
        eventually_within(180, &format!("{counter} is {count}"), reached).await
    }

    /// Creates the VMs, each once, and waits until all their values are bound. Also returns how many values that is.
    pub async fn fill(&self, vms: impl IntoIterator<Item = Value>, clients: usize) -> Result<(Burst, f64)> {
        let (confirmed, writes) =
            (self.metric("berth_confirmations_total").await?, self.metric("berth_ledger_writes_total").await?);
        let (cpu, started) = (self.cpu()?, Instant::now());
        let create = async |vm: Value| {
            let sent = Instant::now();
            let stored = self.bed.api.post(&vm, "").await?.object()?;
            anyhow::Ok((
                (name_of(&stored).to_owned(), sent.elapsed().as_secs_f64() * 1e3, Instant::now()),
                values_of([&stored]).len() as f64,
            ))
        };
        let (creates, values): (Vec<_>, Vec<_>) =
            stream::iter(vms).map(create).buffer_unordered(clients).try_collect().await?;
        let (count, values) = (creates.len() as f64, values.into_iter().sum());
        let per_second = count / started.elapsed().as_secs_f64();
        ensure!(values >= count, "the VMs got no values");
        self.await_count("berth_confirmations_total", confirmed + values).await?;
        // A pool's status follows within a second.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let after = self.cpu()?;
        let cpu = std::array::from_fn(|at| (after[at] - cpu[at]).as_secs_f64() * 1e3 / count);
        let writes_per_vm = (self.metric("berth_ledger_writes_total").await? - writes) / count;
        Ok((Burst { per_second, cpu, writes_per_vm, creates }, values))
    }

    /// The same, and then deletes them, so that the next run starts as this one did.
    pub async fn burst(&self, vms: &[Value], clients: usize) -> Result<Burst> {
        let released = self.metric("berth_releases_total").await?;
        let (burst, values) = self.fill(vms.iter().cloned(), clients).await?;
        self.bed.api.call("DELETE", "/apis/kubevirt.io/v1/namespaces/default/virtualmachines", None).await?.object()?;
        self.await_count("berth_releases_total", released + values).await?;
        tokio::time::sleep(Duration::from_millis(500)).await;
        Ok(burst)
    }

    /// Runs on this rig and on `base` in turn, after a first burst that warms each up.
    pub async fn against(&self, base: &Self, vms: &[Value], clients: usize) -> Result<Vec<(Burst, Burst)>> {
        let turn = async || anyhow::Ok((self.burst(vms, clients).await?, base.burst(vms, clients).await?));
        turn().await?;
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            let (measured, other) = stream::iter(0..TURNS).then(|_| turn()).try_collect().await?;
            runs.push((Burst::joined(measured), Burst::joined(other)));
        }
        Ok(runs)
    }
}
