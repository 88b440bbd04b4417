//! One reading of the pools and the ledger.

use anyhow::{Context, Result, bail};
use berth_api::crds::pools::{self, PoolObject};
use berth_cluster::Cluster;
use berth_core::{Catalog, Index, PoolKind};

use crate::flags::ClusterFlags;

pub async fn connect(flags: ClusterFlags) -> Result<Cluster> {
    Ok(Cluster::connect_to(flags.kubeconfig.as_deref(), flags.context).await?)
}

pub struct Snapshot {
    pub pools: Vec<PoolObject>,
    pub catalog: Catalog,
    pub index: Index,
}

impl Snapshot {
    pub async fn read(cluster: &Cluster) -> Result<Self> {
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
        let index = berth_ledger::read_all(cluster).await.context("cannot list Blocks")?;
        Ok(Self { catalog: pools::catalog(&objects, ""), pools: objects, index })
    }
}
