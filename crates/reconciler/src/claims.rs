//! Cluster API's IPAM provider. A claim is served as an admission is: first a pending entry, then the IPAddress.
//! The engine then confirms the entry, and releases it when the IPAddress goes.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_api::Meta;
use berth_api::kinds::capi;
use berth_api::kinds::capi::ipam::{Ipam, PROTECT, RELEASE, Unserved};
use berth_cluster::{ApiError, Backoff, Cache, CacheState, Pools, Round, Scope, Triggers};
use berth_core::{Cause, HolderKey, Kind, Namespace, PoolKey, PoolKind, Refusal, Text, quote};
use berth_ledger::Admission;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::Instant;

use crate::{ASSIGN_LIMIT, Term};

const AT_ONCE: usize = 16;
const RETRY_LIMIT: Duration = Duration::from_secs(10);

pub(crate) async fn run(term: &Term<'_>) -> Infallible {
    let (ip_claims, addresses) = (Cache::default(), Cache::default());
    let ours = |_: &Meta, json: &str| Ipam::read(json).ok().filter(|object| object.pool().is_some()).map(Arc::new);
    tokio::select! {
        never = ip_claims.follow(term.cluster, capi::CLAIM.into(), ours) => never,
        never = addresses.follow(term.cluster, capi::IP_ADDRESS.resource.into(), ours) => never,
        never = serve_all(term, &ip_claims, &addresses) => never,
    }
}

async fn serve_all(term: &Term<'_>, ip_claims: &Cache<Arc<Ipam>>, addresses: &Cache<Arc<Ipam>>) -> Infallible {
    tokio::join!(ip_claims.synced(), addresses.synced(), term.clusters.synced());
    let triggers = Triggers::paced(Duration::from_millis(200)).on(ip_claims.changes()).on(addresses.changes());
    let mut triggers = triggers.on(term.clusters.changes()).on(term.caches.pool_changes()).on(term.ledger.changes());
    // A try that fails has written the ledger, which wakes this loop. So each claim has a back-off of its own.
    let mut failing = BTreeMap::<Text, (Instant, Backoff)>::new();
    loop {
        let (mut all, pools) = (ip_claims.all(), &*term.caches.pools());
        // Whoever has waited longest is first in line for a freed address.
        all.sort_by_key(|ip_claim| ip_claim.metadata.creation_timestamp.clone());
        term.engine.set_addressed(machines_of(&all, &addresses.now()));
        let round = Round::default();
        let step = async |ip_claim: Arc<Ipam>| {
            let (meta, before) = (&ip_claim.metadata, failing.get(&ip_claim.metadata.uid).copied());
            if let Some(waiting) = before.filter(|(next, _)| Instant::now() < *next) {
                return Some((meta.uid.clone(), waiting));
            }
            let address = addresses.now().get(&meta.namespace, &meta.name).cloned();
            let (job, mut backoff) =
                (Job { term, pools, ip_claim: &ip_claim }, before.map(|(_, backoff)| backoff).unwrap_or_default());
            let Some(result) = round.run(&meta.namespace, job.run(address.as_deref())).await else {
                return before.map(|before| (meta.uid.clone(), before));
            };
            let failed = term.should_retry("serve a claim", meta, result);
            failed.then(|| (meta.uid.clone(), (Instant::now() + backoff.next(RETRY_LIMIT), backoff)))
        };
        failing = stream::iter(all).map(step).buffered(AT_ONCE).filter_map(async |retry| retry).collect().await;
        let mut failed = !failing.is_empty();
        for Ipam { metadata, .. } in addresses.all().iter().map(|address| &**address) {
            if metadata.deletion_timestamp.is_some()
                && ip_claims.now().get(&metadata.namespace, &metadata.name).is_none()
            {
                let result = round.run(&metadata.namespace, let_go(term, metadata)).await;
                failed |= term.should_retry("let an address go", metadata, result.unwrap_or(Ok(())));
            }
        }
        // No watch here tells of a namespace's new labels, which may let a refused claim in.
        triggers.wait(failed, round.pause(Duration::from_secs(10))).await;
    }
}

/// The Machines whose claims have addresses. A claim's owner is the Machine, or a provider's object of the same name.
fn machines_of(ip_claims: &[Arc<Ipam>], addresses: &CacheState<Arc<Ipam>>) -> BTreeSet<HolderKey> {
    let served = ip_claims
        .iter()
        .map(|ip_claim| &ip_claim.metadata)
        .filter(|meta| addresses.get(&meta.namespace, &meta.name).is_some());
    let owners =
        served.flat_map(|meta| meta.owner_references.iter().flatten().map(move |owner| (&meta.namespace, &owner.name)));
    owners.map(|(namespace, name)| HolderKey::new(Kind::MACHINE, namespace, name)).collect()
}

/// An address whose claim was forced out would otherwise keep its finalizer, and its value, for ever.
async fn let_go(term: &Term<'_>, address: &Meta) -> Result<(), ApiError> {
    if term.cluster.get(Scope::within(capi::CLAIM, &address.namespace), &address.name).await?.is_none() {
        term.cluster.set_finalizer(capi::IP_ADDRESS.resource, address, PROTECT, false).await?;
    }
    Ok(())
}

fn unserved(refusal: Refusal) -> Unserved {
    let reason = match refusal.cause {
        Cause::Full => "PoolExhausted",
        Cause::NotReady | Cause::Paused | Cause::UnknownPool => "PoolNotReady",
        _ => "AllocationFailed",
    };
    (reason, refusal.message)
}

struct Job<'a> {
    term: &'a Term<'a>,
    pools: &'a Pools,
    ip_claim: &'a Ipam,
}

impl Job<'_> {
    fn scope(&self) -> Scope {
        Scope::within(capi::IP_ADDRESS.resource, &self.ip_claim.metadata.namespace)
    }

    fn key(&self) -> PoolKey {
        PoolKey { kind: PoolKind::Ip, name: self.ip_claim.pool().cloned().unwrap_or_default() }
    }

    async fn read_address(&self) -> Result<Option<Ipam>, ApiError> {
        Ok(self
            .term
            .cluster
            .get(self.scope(), &self.ip_claim.metadata.name)
            .await?
            .map(|json| Ipam::read(&json))
            .transpose()?)
    }

    async fn run(&self, address: Option<&Ipam>) -> Result<(), ApiError> {
        let (cluster, meta) = (self.term.cluster, &self.ip_claim.metadata);
        let paused = |name| self.term.clusters.now().get(&meta.namespace, name).map(|cluster| cluster.paused);
        let paused = self.ip_claim.cluster().map_or(Some(false), paused);
        if paused == Some(true) || meta.annotation(capi::PAUSED).is_some() {
            return Ok(());
        }
        if meta.deletion_timestamp.is_some() {
            return self.release().await;
        }
        // During a move, a claim may arrive before its paused Cluster and its address do.
        if paused.is_none() {
            return Ok(());
        }
        let meta = cluster.set_finalizer(capi::CLAIM, meta, RELEASE, true).await?;
        let outcome = match address {
            Some(address) => self.keep(address).await,
            None => self.allocate().await,
        };
        let shown = match &outcome {
            Ok(outcome) => outcome.clone(),
            // A quota or a policy, which the claim's owner has to know of.
            Err(error) if address.is_none() && matches!(error.code(), Some(400 | 403 | 422)) => {
                Err(("AllocationFailed", format!("cannot create the IPAddress: {error}")))
            }
            Err(error) => return Err(error.clone()),
        };
        if let Some(patch) = self.ip_claim.status_patch(&shown) {
            cluster.edit(capi::CLAIM, &meta, patch).await?;
        }
        outcome.map(drop)
    }

    /// A stale claim must not take the address of its successor. A restored address has no owner to tell by.
    async fn owns(&self, address: &Ipam) -> Result<bool, ApiError> {
        let meta = &self.ip_claim.metadata;
        if let Some(owner) = address.metadata.controller() {
            return Ok(owner.uid == meta.uid);
        }
        let now = self.term.cluster.get(Scope::within(capi::CLAIM, &meta.namespace), &meta.name).await?;
        let is_current = now.map(|json| Ipam::read(&json)).transpose()?.is_some_and(|now| now.metadata.uid == meta.uid);
        Ok(is_current && address.pool() == self.ip_claim.pool())
    }

    async fn release(&self) -> Result<(), ApiError> {
        let (cluster, meta) = (self.term.cluster, &self.ip_claim.metadata);
        if !meta.has_finalizer(RELEASE) {
            return Ok(());
        }
        if let Some(address) = self.read_address().await?
            && self.owns(&address).await?
        {
            let address = cluster.set_finalizer(capi::IP_ADDRESS.resource, &address.metadata, PROTECT, false).await?;
            if address.deletion_timestamp.is_none() {
                cluster.delete(self.scope(), &address.name, address.version()).await?;
            }
        }
        cluster.set_finalizer(capi::CLAIM, meta, RELEASE, false).await.map(drop)
    }

    /// Takes up an address that exists, which after a move or a restore has other owners, or none.
    async fn keep(&self, address: &Ipam) -> Result<Result<(), Unserved>, ApiError> {
        if address.pool() != self.ip_claim.pool() {
            return Ok(Err(("AllocationFailed", "an IPAddress of this name exists, from another pool".to_owned())));
        }
        let (cluster, mut meta) = (self.term.cluster, address.metadata.clone());
        let pool = self
            .pools
            .get(&self.key())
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
        let (term, key, catalog) = (self.term, self.key(), &*self.pools.catalog);
        let Some((pool, object)) = catalog.ips.iter().find(|pool| pool.key == key).zip(self.pools.get(&key)) else {
            return Ok(Err(("PoolNotReady", format!("{key} does not exist, or is invalid"))));
        };
        let labels = term.caches.namespace(&self.ip_claim.metadata.namespace).unwrap_or_default();
        // A claim names its pool, so the namespace's say about unasked picks does not apply.
        let (new, namespace) = (&self.ip_claim.workload(pool), &Namespace { labels, ..Namespace::default() });
        let deadline = Instant::now() + ASSIGN_LIMIT;
        let admission =
            Admission { new, old: None, namespace, catalog, dry_run: true, deadline, max_waiting: usize::MAX };
        let address = async |dry_run| {
            let plan = term.ledger.assign(Admission { dry_run, ..admission }).await.map_err(unserved)?;
            let given = plan.assignment.interfaces.iter().flat_map(|given| &given.ips).next();
            let unselected = || {
                (
                    "AllocationFailed",
                    format!("the selector of {key} does not match the claim {}", quote(&self.ip_claim.metadata.name)),
                )
            };
            given.map(|address| address.value).ok_or_else(unselected)
        };
        // A claim that goes on waiting costs no call. Anything else rests on a read, as the watch may be behind.
        let forecast = address(true).await.map(drop);
        if forecast.is_err() && self.ip_claim.status_patch(&forecast).is_none() {
            return Ok(forecast);
        }
        if let Some(existing) = self.read_address().await? {
            return self.keep(&existing).await;
        }
        match address(false).await {
            // A process that slept past the deadline may have slept past the hold.
            Ok(_) if Instant::now() > deadline => Err(ApiError::Timeout(ASSIGN_LIMIT)),
            Ok(address) => term
                .cluster
                .create(self.scope(), &self.ip_claim.answer(address, pool, &object.meta.uid))
                .await
                .map(|_| Ok(())),
            Err(why) => Ok(Err(why)),
        }
    }
}
