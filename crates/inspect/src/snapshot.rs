//! One reading of the pools and the ledger.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use berth_api::crds::pools::{self, PoolObject};
use berth_api::kinds::reservation::{RESERVATION, Reservation};
use berth_api::{Head, Resource};
use berth_cluster::{Cluster, Scope};
use berth_core::{Catalog, Index, Labels, PoolKind, Text};

use crate::flags::ClusterFlags;

pub async fn connect(flags: &ClusterFlags) -> Result<Cluster> {
    Ok(Cluster::connect_to(flags.kubeconfig.as_deref(), flags.context.clone()).await?)
}

/// Each namespace's labels.
pub async fn namespaces(cluster: &Cluster) -> Result<BTreeMap<Text, Labels>> {
    let mut all = BTreeMap::new();
    let each = |json: &str| {
        all.extend(serde_json::from_str(json).map(|Head { metadata }| (metadata.name.clone(), metadata.label_set())));
    };
    cluster.list(&Scope::from(Resource::NAMESPACE).metadata_only(), each).await.context("cannot list namespaces")?;
    Ok(all)
}

pub async fn reservations(cluster: &Cluster) -> Result<Vec<Reservation>> {
    let mut all = Vec::new();
    let each = |json: &str| all.extend(serde_json::from_str::<Reservation>(json));
    cluster.list(&RESERVATION.resource.into(), each).await.context("cannot list AddressReservations")?;
    Ok(all)
}

pub struct Snapshot {
    pub pools: Vec<PoolObject>,
    pub catalog: Catalog,
    pub index: Index,
}

impl Snapshot {
    pub fn new(pools: Vec<PoolObject>, index: Index) -> Self {
        Self { catalog: pools::catalog(&pools, ""), pools, index }
    }

    pub async fn read(cluster: &Cluster) -> Result<Self> {
        let pools = Self::pools(cluster).await?;
        Ok(Self::new(pools, berth_ledger::read_all(cluster).await.context("cannot list Blocks")?))
    }

    pub async fn pools(cluster: &Cluster) -> Result<Vec<PoolObject>> {
        let mut objects = Vec::new();
        for kind in PoolKind::ALL {
            let scope = pools::resource(kind).into();
            match cluster.list(&scope, |json| objects.push(PoolObject::read(kind, json))).await {
                Err(error) if error.code() == Some(404) => {
                    bail!("this cluster does not have Berth's CRDs; install the chart")
                }
                other => drop(other.with_context(|| format!("cannot list {}s", kind.as_str()))?),
            }
        }
        Ok(objects)
    }
}
