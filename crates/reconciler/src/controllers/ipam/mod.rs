//! Cluster API's IPAM provider. An IPAddressClaim is served as an admission is: first a pending entry, then the
//! IPAddress. The engine then confirms the entry, and releases it when the IPAddress goes.

mod job;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_api::Meta;
use berth_api::kinds::capi::ipam::{IpamObject, PROTECT};
use berth_api::kinds::capi::{self, WorkloadCluster};
use berth_cluster::{ApiError, Backoff, Cache, CacheState, Caches, Cluster, Controller, Key, Requeue, Scope, Triggers};
use berth_core::{HolderKey, Text};
use berth_ledger::Ledger;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use self::job::Job;
use crate::controllers::{Name, Reporter};
use crate::engine::Engine;

const WORKERS: usize = 16;
/// No watch here tells of a namespace's new labels, which may let a refused IPAddressClaim in.
const RECHECK: Duration = Duration::from_secs(10);

type Objects = Cache<Arc<IpamObject>>;

/// An IPAddressClaim, or an IPAddress that has lost its own. Whoever has waited longest is first in line for an address.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ByAge(Option<Time>, Name);

impl Key for ByAge {
    fn namespace(&self) -> &str {
        self.1.namespace()
    }
}

pub(crate) struct Ipam<'a> {
    pub cluster: &'a Cluster,
    pub caches: &'a Caches,
    pub clusters: &'a Cache<WorkloadCluster>,
    pub ledger: &'a Ledger,
    pub engine: &'a Engine,
    pub report: Reporter<'a>,
}

impl Ipam<'_> {
    pub async fn run(&self) -> Infallible {
        let (ip_claims, addresses, controller) =
            (Objects::default(), Objects::default(), Controller::new(WORKERS, Backoff::default()));
        let ours =
            |_: &Meta, json: &str| IpamObject::read(json).ok().filter(|object| object.pool().is_some()).map(Arc::new);
        let serve = async |ByAge(_, name): &ByAge, uid: Text| {
            let [ip_claim, address] = [&ip_claims, &addresses].map(|cache| cache.now().items.get(name).cloned());
            let (step, result) = match (&ip_claim, &address) {
                (Some(ip_claim), _) if ip_claim.metadata.uid == uid => (
                    "serve a claim",
                    Job { ipam: self, pools: &self.caches.pools(), ip_claim }.run(address.as_deref()).await,
                ),
                (None, Some(address)) if address.metadata.uid == uid => {
                    ("let an address go", self.let_go(&address.metadata).await)
                }
                _ => return Requeue::OnChange,
            };
            self.report.requeue(step, name, result, Requeue::OnChange)
        };
        tokio::select! {
            never = ip_claims.follow(self.cluster, capi::CLAIM.into(), ours) => never,
            never = addresses.follow(self.cluster, capi::IP_ADDRESS.resource.into(), ours) => never,
            never = self.scan(&ip_claims, &addresses, &controller) => never,
            never = controller.run(serve) => never,
        }
    }

    async fn scan(&self, ip_claims: &Objects, addresses: &Objects, controller: &Controller<ByAge, Text>) -> Infallible {
        tokio::join!(ip_claims.synced(), addresses.synced(), self.clusters.synced());
        let triggers = Triggers::paced(Duration::from_millis(200)).on(ip_claims.changes()).on(addresses.changes());
        let mut triggers =
            triggers.on(self.clusters.changes()).on(self.caches.pool_changes()).on(self.ledger.changes());
        let scan = |ip_claims: &CacheState<Arc<IpamObject>>, addresses: &CacheState<Arc<IpamObject>>| {
            self.engine.set_addressed(machines_of(ip_claims, addresses));
            let is_left = |(name, address): &(&Name, &Arc<IpamObject>)| {
                address.metadata.deletion_timestamp.is_some() && !ip_claims.items.contains_key(name)
            };
            let all = ip_claims.items.iter().chain(addresses.items.iter().filter(is_left));
            let wanted = all.map(|(name, object)| {
                (ByAge(object.metadata.creation_timestamp.clone(), name.clone()), object.metadata.uid.clone())
            });
            controller.sync_all(wanted.collect());
        };
        loop {
            scan(&ip_claims.now(), &addresses.now());
            triggers.wait(false, RECHECK).await;
        }
    }

    /// An address whose IPAddressClaim was forced out would otherwise keep its finalizer, and its value, for ever.
    async fn let_go(&self, address: &Meta) -> Result<(), ApiError> {
        if self.cluster.get(Scope::within(capi::CLAIM, &address.namespace), &address.name).await?.is_none() {
            self.cluster.set_finalizer(capi::IP_ADDRESS.resource, address, PROTECT, false).await?;
        }
        Ok(())
    }
}

/// The Machines that have been given an address. An IPAddressClaim's owner is the Machine, or has the Machine's name.
fn machines_of(
    ip_claims: &CacheState<Arc<IpamObject>>,
    addresses: &CacheState<Arc<IpamObject>>,
) -> BTreeSet<HolderKey> {
    let served = ip_claims
        .items
        .iter()
        .filter(|(name, _)| addresses.items.contains_key(name))
        .map(|(_, object)| &object.metadata);
    let owners =
        served.flat_map(|meta| meta.owner_references.iter().flatten().map(move |owner| (&meta.namespace, &owner.name)));
    owners.map(|(namespace, name)| HolderKey::new(capi::MACHINE.holder.clone(), namespace, name)).collect()
}
