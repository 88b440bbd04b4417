//! Three webhooks and two reconcilers, and what is done to them and to the control plane.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use tokio::time::sleep;

use super::Tally;
use super::wire::{Quality, Wire};
use crate::{Pod, Signal, Testbed, eventually};

const WEBHOOKS: usize = 3;
/// Longer than the Lease, and than the hold.
const PAST_THE_LEASE: Duration = Duration::from_secs(18);

#[derive(Clone, Copy)]
enum Fault {
    KillWebhook,
    StopWebhook,
    LoseReplies,
    RestartApiServer,
    RestartEtcd,
    ExpireWatches,
    StopLeader,
    KillLeader,
}

/// Two lanes run side by side, each in rounds of all its faults.
const LANES: [&[(Fault, &str)]; 2] = [
    &[
        (Fault::KillWebhook, "kill -9 of a webhook"),
        (Fault::StopWebhook, "SIGSTOP of a webhook"),
        (Fault::LoseReplies, "late and lost replies"),
        (Fault::RestartApiServer, "API server restart"),
        (Fault::RestartEtcd, "etcd restart"),
        (Fault::ExpireWatches, "cut off over an API server restart"),
    ],
    &[(Fault::StopLeader, "SIGSTOP of the leader"), (Fault::KillLeader, "kill -9 of the leader")],
];

pub(super) struct Faults<'a> {
    bed: &'a Testbed,
    /// The webhooks come first.
    slots: Vec<(Wire, RefCell<Pod>)>,
    tally: RefCell<Tally>,
}

impl<'a> Faults<'a> {
    pub async fn start(bed: &'a Testbed) -> Result<Self> {
        let mut slots = Vec::new();
        for component in ["webhook"; WEBHOOKS].into_iter().chain(["reconciler"; 2]) {
            let wire = Wire::to(bed.url()).await?;
            let pod = bed.spawn_pod(component, &wire.url).await?;
            bed.await_pod(&pod).await?;
            slots.push((wire, RefCell::new(pod)));
        }
        Ok(Self { bed, slots, tally: RefCell::default() })
    }

    fn pod(&self, slot: usize) -> Pod {
        self.slots[slot].1.borrow().clone()
    }

    async fn leader(&self) -> Result<usize> {
        let leader = self.bed.leader().await?;
        (0..self.slots.len()).find(|slot| self.pod(*slot).ip == leader.ip).context("the leader is a stranger")
    }

    async fn kill(&self, slot: usize) -> Result<Pod> {
        let (old, (wire, place)) = (self.pod(slot), &self.slots[slot]);
        old.process.check_running()?;
        self.bed.kill_pod(&old);
        let new = eventually("a new pod starts", async || self.bed.spawn_pod(&old.component, &wire.url).await).await?;
        place.replace(new.clone());
        Ok(new)
    }

    async fn stop(&self, slot: usize, time: Duration) {
        self.pod(slot).process.signal(Signal::SIGSTOP);
        sleep(time).await;
        self.pod(slot).process.signal(Signal::SIGCONT);
    }

    async fn degrade(
        &self,
        slots: &[usize],
        quality: Quality,
        meanwhile: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let set = |quality| slots.iter().for_each(|slot| _ = self.slots[*slot].0.quality.send_replace(quality));
        set(quality);
        meanwhile.await.map(|()| set(Quality::Clean))
    }

    async fn apply(&self, fault: Fault, random: &mut Rng) -> Result<()> {
        let (bed, webhook) = (self.bed, random.usize(..WEBHOOKS));
        let wait = async |seconds| {
            sleep(Duration::from_secs(seconds)).await;
            Ok(())
        };
        match fault {
            Fault::KillWebhook => bed.await_pod(&self.kill(webhook).await?).await?,
            Fault::StopWebhook => self.stop(webhook, Duration::from_secs(random.u64(1..5))).await,
            Fault::LoseReplies => self.degrade(&Vec::from_iter(0..self.slots.len()), Quality::Lossy, wait(5)).await?,
            Fault::RestartApiServer => bed.restart_api_server().await?,
            Fault::RestartEtcd => bed.restart_etcd().await?,
            Fault::ExpireWatches => {
                let restart = async { wait(1).await.and(bed.restart_api_server().await) };
                self.degrade(&[webhook, WEBHOOKS + random.usize(..2)], Quality::Cut, restart).await?;
            }
            Fault::StopLeader => self.stop(self.leader().await?, PAST_THE_LEASE).await,
            Fault::KillLeader => drop(self.kill(self.leader().await?).await?),
        }
        Ok(())
    }

    /// Ends with the first rounds to finish once there is `enough` churn.
    pub async fn inject(&self, seed: u64, enough: &Cell<bool>) -> Result<Tally> {
        let lane = async |nth: usize, rest: std::ops::Range<u64>| {
            let (mut random, mut faults) = (Rng::with_seed(seed ^ nth as u64), LANES[nth].to_vec());
            for round in (0..).take_while(|round| *round == 0 || !enough.get()) {
                random.shuffle(&mut faults);
                for (fault, name) in &faults {
                    // A leader needs time to free values, or the pool would only ever be full.
                    sleep(Duration::from_millis(if round == 0 { 1500 } else { random.u64(rest.clone()) })).await;
                    self.apply(*fault, &mut random).await.context(*name)?;
                    *self.tally.borrow_mut().entry(name).or_default() += 1;
                }
            }
            anyhow::Ok(())
        };
        tokio::try_join!(lane(0, 2000..12_000), lane(1, 30_000..60_000))?;
        (0..self.slots.len()).try_for_each(|slot| self.pod(slot).process.check_running())?;
        Ok(self.tally.take())
    }

    /// Going by the logs of all pods that there have been.
    pub fn expired_watches(&self) -> Result<usize> {
        let files = std::fs::read_dir(self.bed.directory())?
            .flatten()
            .filter(|file| file.file_name().to_string_lossy().starts_with("berth-"));
        Ok(files
            .filter_map(|file| std::fs::read_to_string(file.path()).ok())
            .map(|log| log.matches("a watch has expired").count())
            .sum())
    }
}
