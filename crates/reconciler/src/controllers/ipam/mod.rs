//! Cluster API's IPAM provider. An IPAddressClaim is served as an admission is: first a pending entry, then the
//! IPAddress. The engine then confirms the entry, and releases it when the IPAddress goes.

mod job;
mod scan;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_api::Meta;
use berth_api::kinds::capi::ipam::{FAILED, IpamObject, PROTECT};
use berth_api::kinds::capi::{self, WorkloadCluster};
use berth_cluster::{ApiError, Backoff, Cache, Caches, Cluster, Controller, Requeue, Scope, Subject, Triggers};
use berth_core::{PoolKey, PoolKind};
use berth_ledger::Ledger;

use self::job::Job;
use self::scan::{ByAge, ClaimStanding, Inputs, machines_of};
use crate::controllers::Reporter;
use crate::engine::Engine;

const WORKERS: usize = 16;
const PACE: Duration = Duration::from_millis(200);
/// No watch here tells of a namespace's new labels or its quota, which may let a refused IPAddressClaim in.
const RECHECK: Requeue = Requeue::BackOff(Duration::from_secs(10));

pub(crate) struct Ipam<'a> {
    pub cluster: &'a Cluster,
    pub caches: &'a Caches,
    pub clusters: &'a Cache<WorkloadCluster>,
    pub ledger: &'a Ledger,
    pub engine: &'a Engine,
    pub report: Reporter<'a>,
}

fn pool_of(object: &IpamObject) -> PoolKey {
    PoolKey { kind: PoolKind::Ip, name: object.pool().cloned().unwrap_or_default() }
}

impl Ipam<'_> {
    pub async fn run(&self) -> Infallible {
        let (ip_claims, addresses) = (Cache::default(), Cache::default());
        let controller = Controller::new(WORKERS, Backoff::default());
        let ours =
            |_: &Meta, json: &str| IpamObject::read(json).ok().filter(|object| object.pool().is_some()).map(Arc::new);
        let our_addresses = |meta: &Meta, json: &str| ours(meta, json).inspect(|address| self.warn_if_moved(address));
        let serve = async |ByAge { 2: name, .. }: &ByAge, Inputs { uid, standing, has_turn, .. }| {
            let [ip_claim, address]: [Option<Arc<IpamObject>>; 2] =
                [&ip_claims, &addresses].map(|cache| cache.now().items.get(name).cloned());
            match (&ip_claim, &address) {
                (Some(ip_claim), _) if ip_claim.metadata.uid == uid => {
                    let job = Job { ipam: self, pools: &self.caches.pools(), ip_claim, has_turn };
                    let result = job.run(address.as_deref(), standing).await;
                    let is_refused = matches!(result, Ok(Some((reason, _))) if has_turn || reason == FAILED);
                    self.report.requeue(
                        "serve a claim",
                        name,
                        result,
                        if is_refused { RECHECK } else { Requeue::OnChange },
                    )
                }
                (None, Some(address)) if address.metadata.uid == uid => self.report.requeue(
                    "let an address go",
                    name,
                    self.let_go(address, standing).await,
                    Requeue::OnChange,
                ),
                _ => Requeue::OnChange,
            }
        };
        let scan = async {
            tokio::join!(ip_claims.synced(), addresses.synced(), self.clusters.synced());
            let triggers = Triggers::paced(PACE).on(ip_claims.changes()).on(addresses.changes());
            let triggers = triggers.on(self.clusters.changes()).on(self.caches.pool_changes());
            let mut first_seen = BTreeMap::new();
            let scan = || {
                let (ip_claims, addresses) = (&*ip_claims.now(), &*addresses.now());
                self.engine.set_addressed(machines_of(ip_claims, addresses));
                controller.sync(self.scan((ip_claims, addresses), &mut first_seen));
            };
            triggers.on(self.ledger.changes()).each(scan).await
        };
        tokio::select! {
            never = ip_claims.follow(self.cluster, capi::CLAIM.into(), ours) => never,
            never = addresses.follow(self.cluster, capi::IP_ADDRESS.resource.into(), our_addresses) => never,
            never = scan => never,
            never = controller.run(serve) => never,
        }
    }

    fn warn_if_moved(&self, address: &IpamObject) {
        if address.metadata.annotation(capi::MOVED_AWAY).is_some() {
            let key = pool_of(address);
            let message = "clusterctl has moved addresses of this pool to another cluster, where they are still in use; \
                           exclude them here, or delete this pool";
            let subject = Subject::pool(&key, self.caches.pools().get(&key).map(|pool| pool.meta.uid.clone()));
            self.report.events.warn(subject, "AddressesMoved", "", message.to_owned());
        }
    }

    /// For an address whose IPAddressClaim was forced out. The garbage collector spares it, since its pool owns it too.
    async fn let_go(&self, address: &IpamObject, standing: ClaimStanding) -> Result<(), ApiError> {
        let (meta, pools) = (&address.metadata, self.caches.pools());
        let owns = |pool: &Meta| meta.owner_references.iter().flatten().any(|owner| owner.uid == pool.uid);
        // One that a restore has brought before its claim does not have this very pool as its owner.
        let is_left =
            standing != ClaimStanding::Paused && pools.get(&pool_of(address)).is_some_and(|pool| owns(&pool.meta));
        if (is_left || meta.deletion_timestamp.is_some())
            && self.cluster.get(Scope::within(capi::CLAIM, &meta.namespace), &meta.name).await?.is_none()
        {
            self.delete_address(meta).await?;
        }
        Ok(())
    }

    async fn delete_address(&self, seen: &Meta) -> Result<(), ApiError> {
        let resource = capi::IP_ADDRESS.resource;
        let address = self.cluster.set_finalizer(resource, seen, PROTECT, false).await?;
        if address.deletion_timestamp.is_none() {
            self.cluster.delete(Scope::within(resource, &seen.namespace), &seen.name, address.version()).await?;
        }
        Ok(())
    }
}
