//! What must be looked up before a workload can be placed: the domains that there are, and what ties it down.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_api::kinds::capi::{self, WorkloadCluster};
use berth_api::kinds::pod::volume::Volume;
use berth_api::{Head, Meta, Node, Resource, names};
use berth_core::{Domains, Labels, Pool, Text, Workload};

use crate::{ApiError, Cache, Caches, Cluster, Scope};

/// A workload with more volumes is left alone unseen.
const MAX_VOLUMES: usize = 64;
const NODES_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Zones {
    /// Those with a node that takes new pods.
    open: Vec<Text>,
    /// `None` if there is no node.
    all: Option<Arc<[Text]>>,
}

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
            placement.offered = listed
                .ok()
                .and_then(|zones| Some(zones.ok()?.as_ref()?.open.clone()))
                .ok_or(ApiError::Timeout(NODES_LIMIT))?;
        }
        Ok(())
    }

    /// The zones that nodes have, Ready or not. `None` if there is no node, or they have yet to be listed.
    pub async fn zones_of_nodes(&self) -> Option<Arc<[Text]>> {
        // Only the first to ask waits, so a list that fails delays nobody else.
        if !self.zones_wanted.send_replace(true) {
            let _ = tokio::time::timeout(super::ADVICE_LIMIT, self.zones.subscribe().wait_for(Option::is_some)).await;
        }
        self.zones.borrow().as_ref()?.all.clone()
    }

    pub(crate) async fn follow_zones(&self, cluster: &Cluster) -> Infallible {
        let (mut pools, mut wanted) = (self.pool_changes(), self.zones_wanted.subscribe());
        tokio::select! {
            _ = pools.wait_for(|pools| pools.catalog.domains.iter().any(needs_nodes)) => {}
            _ = wanted.wait_for(|wanted| *wanted) => {}
        }
        // Each node's zone, and the same if it takes new pods.
        let nodes = Cache::<[Option<Text>; 2]>::default();
        let read =
            |meta: &Meta, json: &str| Some([meta.label(names::ZONE).map(Text::from), Node::open_zone(meta, json)]);
        let gather = async {
            let mut changes = nodes.changes();
            nodes.synced().await;
            loop {
                let zones = {
                    let nodes = &changes.borrow_and_update().items;
                    let [all, open] =
                        [0, 1].map(|at| BTreeSet::from_iter(nodes.values().filter_map(|zones| zones[at].clone())));
                    Zones { open: Vec::from_iter(open), all: (!nodes.is_empty()).then(|| Arc::from_iter(all)) }
                };
                self.zones.send_replace(Some(zones));
                let _ = changes.changed().await;
            }
        };
        tokio::select! {
            never = nodes.follow(cluster, Resource::NODE.into(), read) => never,
            never = gather => never,
        }
    }
}
