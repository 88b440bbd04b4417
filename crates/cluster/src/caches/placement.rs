//! What must be looked up before a workload can be placed: the domains that there are, and what ties it down.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use berth_api::kinds::capi::{self, WorkloadCluster};
use berth_api::kinds::pod::volume::Volume;
use berth_api::{Head, Node, Resource};
use berth_core::{Domains, Labels, Pool, Text, Workload};

use crate::{ApiError, Cache, Caches, Cluster, Scope};

/// A workload with more volumes is left alone unseen.
const MAX_VOLUMES: usize = 64;
const NODES_LIMIT: Duration = Duration::from_secs(5);

fn needs_nodes(pool: &Pool<Domains>) -> bool {
    pool.gives.listed.is_empty() && pool.gives.kinds.iter().any(|kind| *kind != capi::MACHINE.holder)
}

async fn is_tied(cluster: &Cluster, namespace: &str, pvc: &str) -> Result<bool, ApiError> {
    let read = |json: Option<String>| json.map_or(Ok(Volume::default()), |json| serde_json::from_str(&json));
    let pvc = read(cluster.get(Scope::within(Resource::VOLUME_CLAIM, namespace), pvc).await?)?;
    match pvc.bound_to() {
        Some(volume) => Ok(read(cluster.get(Resource::VOLUME, volume).await?)?.is_tied()),
        None => Ok(pvc.is_tied()),
    }
}

impl Caches {
    /// Completes the placement of a workload that has no zone. It reads nothing unless a DomainPool serves it.
    pub async fn complete_placement(
        &self,
        cluster: &Cluster,
        workload: &mut Workload,
        namespace: &Labels,
    ) -> Result<(), ApiError> {
        let Workload { holder, labels, choices, placement, .. } = workload;
        let catalog = self.pools().catalog.clone();
        let pools = catalog.domain_pools(&holder.key().kind, labels, namespace, &choices.domain);
        if pools.is_empty() || !placement.open || !holder.is_valid() {
            return Ok(());
        }
        let cluster = &cluster.for_tenant(&holder.namespace);
        let volumes = placement.volumes.iter().take(MAX_VOLUMES).map(|pvc| is_tied(cluster, &holder.namespace, pvc));
        let tied = futures::future::try_join_all(volumes).await?.contains(&true);
        placement.open = !tied && placement.volumes.len() <= MAX_VOLUMES;
        if let Some((_, name)) = placement.cluster.split_once('/') {
            if berth_core::is_dns_subdomain(name)
                && let Some(json) = cluster.get(Scope::within(capi::CLUSTER, &holder.namespace), name).await?
            {
                placement.offered =
                    WorkloadCluster::read(&serde_json::from_str::<Head>(&json)?.metadata, &json).domains;
            }
        } else if pools.into_iter().any(needs_nodes) {
            let mut zones = self.zones.subscribe();
            let listed = tokio::time::timeout(NODES_LIMIT, zones.wait_for(Option::is_some)).await;
            placement.offered =
                listed.ok().and_then(|zones| zones.ok()?.clone()).ok_or(ApiError::Timeout(NODES_LIMIT))?;
        }
        Ok(())
    }

    pub(crate) async fn follow_zones(&self, cluster: &Cluster) -> Infallible {
        let _ = self.pool_changes().wait_for(|pools| pools.catalog.domains.iter().any(needs_nodes)).await;
        let nodes = Cache::<Text>::default();
        let gather = async {
            let mut changes = nodes.changes();
            nodes.synced().await;
            loop {
                let zones: BTreeSet<_> = changes.borrow_and_update().items.values().cloned().collect();
                self.zones.send_replace(Some(zones.into_iter().collect()));
                let _ = changes.changed().await;
            }
        };
        tokio::select! {
            never = nodes.follow(cluster, Resource::NODE.into(), Node::open_zone) => never,
            never = gather => never,
        }
    }
}
