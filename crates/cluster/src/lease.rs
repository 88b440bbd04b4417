//! Leader election on a Lease. It compares no clocks: a Lease has run out once it has been seen unchanged for long
//! enough.
//!
//! kube has no leader election, and kube-lease-manager goes by the wall clock and sets no deadline on a renewal.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_api::Resource;
use k8s_openapi::api::coordination::v1::{Lease as LeaseObject, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{ApiError, Cluster, Scope};

const DURATION: Duration = Duration::from_secs(15);
/// A leader that has not renewed for this long stops, well before another can start.
const RENEW_BY: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_secs(1);

pub struct Lease {
    name: &'static str,
    scope: Scope,
    identity: String,
    /// How the last attempt on the Lease ended.
    reach: Mutex<Result<(), String>>,
}

fn holder(lease: &LeaseObject) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

impl Lease {
    pub fn new(namespace: &str, name: &'static str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "berth".to_owned());
        let (identity, reach) =
            (format!("{host}_{:08x}", fastrand::u32(..)), Err("has yet to read its Lease".to_owned()));
        Self { name, scope: Scope::within(Resource::LEASE, namespace), identity, reach: Mutex::new(reach) }
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.reach.lock().clone()
    }

    fn note<T>(&self, result: Result<T, ApiError>) -> Option<T> {
        let reach = match &result {
            Err(error) if !error.is_conflict_on(self.name) => Err(format!("cannot use its Lease: {error}")),
            _ => Ok(()),
        };
        if let Err(why) = &reach
            && *self.reach.lock() != reach
        {
            tracing::warn!("{why}");
        }
        *self.reach.lock() = reach;
        result.ok()
    }

    async fn read(&self, cluster: &Cluster) -> Result<Option<LeaseObject>, ApiError> {
        Ok(cluster.get(self.scope.clone(), self.name).await?.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    /// Writes the Lease as held by `identity`, on condition that it is still as it was read.
    async fn write(&self, cluster: &Cluster, read: Option<LeaseObject>, identity: &str) -> Result<(), ApiError> {
        let (exists, mut lease, now) = (read.is_some(), read.unwrap_or_default(), Some(MicroTime(Timestamp::now())));
        let taking = holder(&lease) != identity;
        let before = lease.spec.take().unwrap_or_default();
        lease.metadata.name = Some(self.name.to_owned());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(identity.to_owned()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            acquire_time: if taking { now.clone() } else { before.acquire_time },
            renew_time: now,
            ..LeaseSpec::default()
        });
        let scope = self.scope.clone();
        if exists { cluster.replace(scope, self.name, &lease).await } else { cluster.create(scope, &lease).await }
            .map(drop)
    }

    /// Runs `work` whenever this replica has the Lease, and `stand_down` when it has lost it. On `stop` it hands the
    /// Lease on and returns.
    pub async fn lead(
        self: &Arc<Self>,
        cluster: &Cluster,
        stop: impl Future<Output = ()>,
        work: impl AsyncFn() -> Infallible,
        stand_down: impl Fn(),
    ) {
        let lead = async {
            loop {
                self.acquire(cluster).await;
                tokio::select! {
                    biased;
                    why = self.keep(cluster) => tracing::warn!(why, "no longer leading"),
                    never = work() => match never {},
                }
                stand_down();
            }
        };
        tokio::select! {
            () = stop => self.release(cluster).await,
            () = lead => {}
        }
    }

    pub async fn acquire(&self, cluster: &Cluster) {
        let mut seen = (None, Instant::now());
        loop {
            let attempt = async {
                let lease = self.read(cluster).await?;
                let version = lease.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
                if seen.0 != version {
                    seen = (version, Instant::now());
                }
                let held =
                    lease.as_ref().map(holder).is_some_and(|holder| !holder.is_empty() && holder != self.identity);
                if held && seen.1.elapsed() < DURATION {
                    return Ok(false);
                }
                self.write(cluster, lease, &self.identity).await.map(|()| true)
            };
            if self.note(attempt.await) == Some(true) {
                return;
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// Renews the Lease, and returns as soon as it is lost, saying how. That has a thread and a connection of its own,
    /// so nothing that the leader is busy with can delay it.
    pub async fn keep(self: &Arc<Self>, cluster: &Cluster) -> String {
        let (lease, cluster, (mut lost, how)) = (self.clone(), cluster.clone(), oneshot::channel());
        let keep = move || -> std::io::Result<()> {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                let cluster = cluster.apart().map_err(std::io::Error::other)?;
                tokio::select! {
                    why = lease.renew(&cluster) => drop(lost.send(why)),
                    () = lost.closed() => {}
                }
                Ok(())
            })
        };
        match tokio::join!(how, tokio::task::spawn_blocking(keep)) {
            (Ok(why), _) => why.to_owned(),
            (_, ended) => {
                sleep(POLL_EVERY).await;
                format!("nothing renews the Lease: {ended:?}")
            }
        }
    }

    async fn renew(&self, cluster: &Cluster) -> &'static str {
        let mut renewed = Instant::now();
        loop {
            let renew = async {
                sleep(RENEW_EVERY).await;
                let began = Instant::now();
                match self.read(cluster).await? {
                    Some(lease) if holder(&lease) != self.identity => Ok(None),
                    lease => self.write(cluster, lease, &self.identity).await.map(|()| Some(began)),
                }
            };
            match timeout_at(renewed + RENEW_BY, renew).await.map(|result| self.note(result)) {
                Ok(Some(Some(began))) => renewed = began,
                Ok(Some(None)) => return "another replica has the Lease",
                Ok(None) => {}
                Err(_) => return "the Lease could not be renewed in time",
            }
        }
    }

    /// Lets another replica take over without waiting. A renewal that was cut short may still land, hence the retry.
    pub async fn release(&self, cluster: &Cluster) {
        let cluster = &cluster.within(Duration::from_secs(2));
        for _ in 0..2 {
            let Ok(Some(lease)) = self.read(cluster).await else { return };
            if holder(&lease) != self.identity || self.write(cluster, Some(lease), "").await.is_ok() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn the_lease_is_renewed_while_the_leaders_own_thread_is_stuck() {
        let (server, lease) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Lease::new("berth", "leader")));
        let url = format!("http://{}", server.local_addr().unwrap());
        let cluster = Cluster::new(kube::Config::new(url.parse().unwrap())).unwrap();
        let held = serde_json::json!({"metadata": {}, "spec": {"holderIdentity": lease.identity}}).to_string();
        let (tell, requests) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            for mut stream in server.incoming().flatten().take(2) {
                let head = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
                tell.send(Vec::from_iter(head).remove(0)).unwrap();
                let _ = write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{held}");
            }
        });
        let mut keep = std::pin::pin!(lease.keep(&cluster));
        assert!(futures::poll!(&mut keep).is_pending());
        // These waits block the runtime's only thread.
        for method in ["GET", "PUT"] {
            assert!(requests.recv_timeout(RENEW_BY).unwrap().starts_with(method));
        }
    }
}
