//! What bears on each IPAddressClaim. A claim is worked on only when that changes, so one that waits costs no work.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::kinds::capi;
use berth_api::kinds::capi::ipam::{FAILED, IpamObject, RELEASE};
use berth_cluster::{CacheState, Key, Pools};
use berth_core::{HolderKey, PoolKey, PoolKind, Text, Version, Waiter};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::Ipam;
use crate::controllers::Name;

pub(super) type Objects = CacheState<Arc<IpamObject>>;

/// An IPAddressClaim, or an IPAddress that has lost its own. Creation times are whole seconds, so the version that each
/// was first seen at decides among those of one second.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ByAge(Option<Time>, Version, pub Name);

impl Key for ByAge {
    fn namespace(&self) -> &str {
        self.2.namespace()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ClaimStanding {
    Active,
    Paused,
    /// A move may be bringing its Cluster or its address.
    Arriving,
}

#[derive(Clone, PartialEq)]
pub(super) struct Inputs {
    pub uid: Text,
    /// Of the claim and of the address.
    versions: [Option<Version>; 2],
    /// Its pool's UID and generation, and whether it is Ready.
    pool: Option<(Text, i64, bool)>,
    pub standing: ClaimStanding,
    pub has_turn: bool,
}

impl Ipam<'_> {
    /// `may_be_moving` is for a claim that names no Cluster.
    fn standing(&self, object: &IpamObject, may_be_moving: bool) -> ClaimStanding {
        let (meta, clusters) = (&object.metadata, self.clusters.now());
        match object.cluster().map(|name| clusters.get(&meta.namespace, name)) {
            _ if meta.annotation(capi::PAUSED).is_some() => ClaimStanding::Paused,
            Some(Some(cluster)) if cluster.paused => ClaimStanding::Paused,
            Some(None) => ClaimStanding::Arriving,
            None if may_be_moving => ClaimStanding::Arriving,
            _ => ClaimStanding::Active,
        }
    }

    /// `first_seen` has each object's first version, and whether that had Berth's finalizer. It is by UID, and is
    /// kept from one scan to the next.
    pub(super) fn scan(
        &self,
        (ip_claims, addresses): (&Objects, &Objects),
        first_seen: &mut BTreeMap<Text, (Version, bool)>,
    ) -> Vec<(ByAge, Inputs)> {
        let (pools, before) = (self.caches.pools(), std::mem::take(first_seen));
        let states = states_of(&pools);
        let pausing: BTreeSet<_> = self
            .clusters
            .now()
            .items
            .iter()
            .filter(|(_, cluster)| cluster.paused)
            .map(|(key, _)| key.0.clone())
            .collect();
        let orphans = addresses.items.iter().filter(|(name, _)| !ip_claims.items.contains_key(name));
        let (mut all, mut lines) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (name, object) in ip_claims.items.iter().chain(orphans) {
            let meta = &object.metadata;
            let (first, came_held) =
                before.get(&meta.uid).copied().unwrap_or_else(|| (meta.version(), meta.has_finalizer(RELEASE)));
            first_seen.insert(meta.uid.clone(), (first, came_held));
            // A moved claim comes with the finalizer and without a status, while its Cluster is paused.
            let standing = self.standing(object, came_held && object.reason().is_none() && pausing.contains(&name.0));
            let key = ByAge(meta.creation_timestamp.clone(), first, name.clone());
            let versions = [ip_claims, addresses].map(|cache| Some(cache.items.get(name)?.metadata.version()));
            if versions[1].is_none() && standing == ClaimStanding::Active && meta.deletion_timestamp.is_none() {
                let holder = HolderKey::new(capi::IP_ADDRESS.holder.clone(), &name.0, &name.1);
                let waiter = Waiter { holder, is_stuck: object.reason() == Some(FAILED) };
                lines.entry(object.pool()).or_default().push((all.len(), waiter));
            }
            let pool = object.pool().and_then(|name| states.get(name)).cloned();
            all.push((key, Inputs { uid: meta.uid.clone(), versions, pool, standing, has_turn: false }));
        }
        for pool in &pools.catalog.ips {
            let Some(mut line) = lines.remove(&Some(&pool.key.name)) else { continue };
            line.sort_by_key(|(at, _)| &all[*at].0);
            let (places, waiters): (Vec<_>, Vec<_>) = line.into_iter().unzip();
            let turns = self.ledger.reader().read(|index| pool.turns(index, waiters));
            places.into_iter().zip(turns).for_each(|(at, has_turn)| all[at].1.has_turn = has_turn);
        }
        all
    }
}

fn states_of(pools: &Pools) -> BTreeMap<&Text, (Text, i64, bool)> {
    let objects = pools.objects.iter().filter(|object| matches!(object.key, PoolKey { kind: PoolKind::Ip, .. }));
    let state = |meta: &berth_api::Meta, is_ready| (meta.uid.clone(), meta.generation, is_ready);
    objects.map(|object| (&object.key.name, state(&object.meta, object.is_ready(&pools.installation)))).collect()
}

/// The Machines that have been given an address. An IPAddressClaim's owner is the Machine, or has the Machine's name.
pub(super) fn machines_of(ip_claims: &Objects, addresses: &Objects) -> BTreeSet<HolderKey> {
    let served = ip_claims.items.iter().filter(|(name, _)| addresses.items.contains_key(name));
    let owners = served.flat_map(|((namespace, _), object)| {
        object.metadata.owner_references.iter().flatten().map(move |owner| (namespace, &owner.name))
    });
    owners.map(|(namespace, name)| HolderKey::new(capi::MACHINE.holder.clone(), namespace, name)).collect()
}
