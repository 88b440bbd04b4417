//! The work on one IPAddressClaim.

use berth_api::kinds::capi;
use berth_api::kinds::capi::ipam::{EXHAUSTED, FAILED, IpamObject, PROTECT, RELEASE, Unserved};
use berth_cluster::{ApiError, Pools, Scope};
use berth_core::{Cause, Namespace, Refusal, Text, quote};
use berth_ledger::Admission;
use serde_json::json;
use tokio::time::Instant;

use super::pool_of;
use super::scan::ClaimStanding;
use crate::controllers::ASSIGN_LIMIT;

fn unserved(refusal: Refusal) -> Unserved {
    let reason = match refusal.cause {
        Cause::Full => EXHAUSTED,
        Cause::NotReady | Cause::Busy | Cause::Paused | Cause::UnknownPool => "PoolNotReady",
        _ => FAILED,
    };
    (reason, refusal.message)
}

pub(super) struct Job<'a> {
    pub ipam: &'a super::Ipam<'a>,
    pub pools: &'a Pools,
    pub ip_claim: &'a IpamObject,
    /// No older claim is owed the pool's free addresses.
    pub has_turn: bool,
}

impl Job<'_> {
    fn scope(&self) -> Scope {
        Scope::within(capi::IP_ADDRESS.resource, &self.ip_claim.metadata.namespace)
    }

    async fn read_address(&self) -> Result<Option<IpamObject>, ApiError> {
        Ok(self
            .ipam
            .cluster
            .get(self.scope(), &self.ip_claim.metadata.name)
            .await?
            .map(|json| IpamObject::read(&json))
            .transpose()?)
    }

    /// Returns why the claim has no address, if Berth has tried to give it one.
    pub async fn run(
        &self,
        address: Option<&IpamObject>,
        standing: ClaimStanding,
    ) -> Result<Option<Unserved>, ApiError> {
        let (cluster, meta) = (self.ipam.cluster, &self.ip_claim.metadata);
        match standing {
            ClaimStanding::Paused => return Ok(None),
            _ if meta.deletion_timestamp.is_some() => return self.release().await.map(|()| None),
            ClaimStanding::Arriving => return Ok(None),
            ClaimStanding::Active => {}
        }
        let (meta, outcome) = match (cluster.set_finalizer(capi::CLAIM, meta, RELEASE, true).await, address) {
            (Ok(meta), Some(address)) => (meta, self.keep(address).await),
            (Ok(meta), None) => (meta, self.allocate().await),
            (Err(error), _) => (meta.clone(), Err(error)),
        };
        let shown = match &outcome {
            Ok(outcome) => outcome.clone(),
            // A quota or a policy, which the claim's owner has to know of.
            Err(error) if address.is_none() && matches!(error.code(), Some(400 | 403 | 422)) => {
                Err((FAILED, format!("cannot create the IPAddress: {error}")))
            }
            Err(error) => return Err(error.clone()),
        };
        if let Some(patch) = self.ip_claim.status_patch(&shown) {
            cluster.edit(capi::CLAIM, &meta, patch).await?;
        }
        outcome.map(Result::err)
    }

    /// A stale claim must not take the address of its successor. A restored address has no owner to tell by.
    async fn owns(&self, address: &IpamObject) -> Result<bool, ApiError> {
        let meta = &self.ip_claim.metadata;
        if let Some(owner) = address.metadata.controller() {
            return Ok(owner.uid == meta.uid);
        }
        let now = self.ipam.cluster.get(Scope::within(capi::CLAIM, &meta.namespace), &meta.name).await?;
        let is_current =
            now.map(|json| IpamObject::read(&json)).transpose()?.is_some_and(|now| now.metadata.uid == meta.uid);
        Ok(is_current && address.pool() == self.ip_claim.pool())
    }

    async fn release(&self) -> Result<(), ApiError> {
        let (cluster, meta) = (self.ipam.cluster, &self.ip_claim.metadata);
        if !meta.has_finalizer(RELEASE) {
            return Ok(());
        }
        if let Some(address) = self.read_address().await?
            && self.owns(&address).await?
        {
            self.ipam.delete_address(&address.metadata).await?;
        }
        cluster.set_finalizer(capi::CLAIM, meta, RELEASE, false).await.map(drop)
    }

    /// Takes up an address that exists, which after a move or a restore has other owners, or none.
    async fn keep(&self, address: &IpamObject) -> Result<Result<(), Unserved>, ApiError> {
        if address.pool() != self.ip_claim.pool() {
            return Ok(Err((FAILED, "an IPAddress of this name exists, from another pool".to_owned())));
        }
        let (cluster, mut meta) = (self.ipam.cluster, address.metadata.clone());
        let pool = self
            .pools
            .get(&pool_of(self.ip_claim))
            .filter(|pool| pool.meta.deletion_timestamp.is_none())
            .map(|pool| &pool.meta.uid);
        let owns = |uid: &Text| address.metadata.owner_references.iter().flatten().any(|owner| owner.uid == *uid);
        if !owns(&self.ip_claim.metadata.uid) || pool.is_some_and(|uid| !owns(uid)) {
            meta = cluster
                .edit(
                    capi::IP_ADDRESS.resource,
                    &meta,
                    json!({"metadata": {"ownerReferences": self.ip_claim.owners(pool)}}),
                )
                .await?;
        }
        if meta.deletion_timestamp.is_none() {
            cluster.set_finalizer(capi::IP_ADDRESS.resource, &meta, PROTECT, true).await?;
        }
        Ok(Ok(()))
    }

    async fn allocate(&self) -> Result<Result<(), Unserved>, ApiError> {
        let (ipam, key, catalog) = (self.ipam, pool_of(self.ip_claim), &*self.pools.catalog);
        let Some((pool, object)) = catalog.ips.iter().find(|pool| pool.key == key).zip(self.pools.get(&key)) else {
            return Ok(Err(("PoolNotReady", format!("{key} does not exist, or is invalid"))));
        };
        let labels = ipam.caches.namespace(&self.ip_claim.metadata.namespace).unwrap_or_default();
        // A claim names its pool, so the namespace's say about unasked picks does not apply.
        let (new, namespace) = (&self.ip_claim.workload(pool), &Namespace { labels, ..Namespace::default() });
        let deadline = Instant::now() + ASSIGN_LIMIT;
        let admission =
            Admission { new, old: None, namespace, catalog, dry_run: true, deadline, max_waiting: usize::MAX };
        let address = async |dry_run| {
            let plan = ipam.ledger.assign(Admission { dry_run, ..admission }).await.map_err(unserved)?;
            let given = plan.assignment.interfaces.iter().flat_map(|given| &given.ips).next();
            let unselected = || {
                (
                    FAILED,
                    format!("the selector of {key} does not match the claim {}", quote(&self.ip_claim.metadata.name)),
                )
            };
            given.map(|address| address.value).ok_or_else(unselected)
        };
        // A claim that goes on waiting costs no call. Anything else rests on a read, as the watch may be behind.
        let outranked = || (EXHAUSTED, format!("{key} is full, since older claims wait for its free addresses"));
        let forecast = address(true).await.and_then(|_| if self.has_turn { Ok(()) } else { Err(outranked()) });
        if forecast.is_err() && self.ip_claim.status_patch(&forecast).is_none() {
            return Ok(forecast);
        }
        if let Some(existing) = self.read_address().await? {
            return self.keep(&existing).await;
        }
        if !self.has_turn {
            return Ok(forecast);
        }
        match address(false).await {
            // A process that slept past the deadline may have slept past the hold.
            Ok(_) if Instant::now() > deadline => Err(ApiError::Timeout(ASSIGN_LIMIT)),
            Ok(address) => ipam
                .cluster
                .create(self.scope(), &self.ip_claim.answer(address, pool, &object.meta.uid))
                .await
                .map(|_| Ok(())),
            Err(why) => Ok(Err(why)),
        }
    }
}
