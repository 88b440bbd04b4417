//! As much of the ledger as the user may see, now and as it changes.

use std::time::Duration;

use anyhow::Result;
use berth_api::Resource;
use berth_api::crds::block;
use berth_api::crds::pools::{self, PoolObject};
use berth_api::inquiry::{EntryRow, PoolRow, View};
use berth_cluster::{ApiError, Cache, Cluster};
use berth_core::{Index, PoolKind, Uptime, Usage, quote};
use futures::FutureExt;
use futures::future::select_all;

use crate::snapshot::Snapshot;
use crate::{ask, output};

/// A watch prints at most this often. A tenant's has to ask, which it does less often.
const PACE: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_secs(2);

#[expect(clippy::large_enum_variant, reason = "a command has only one")]
pub enum Visible {
    All(Snapshot),
    /// What the webhook tells a tenant of this namespace.
    Own(String, View),
}

impl Visible {
    /// A user who may not list Blocks gets the namespace, or the kubeconfig's, unless `needs_all`.
    pub async fn read(cluster: &Cluster, namespace: Option<&str>, needs_all: bool) -> Result<Self> {
        match Snapshot::read(cluster).await {
            Err(error) if !needs_all && error.downcast_ref().and_then(ApiError::code) == Some(403) => {
                let tenant = namespace.unwrap_or(cluster.namespace());
                let view = ask::view(cluster, tenant).await?;
                if namespace.is_none() {
                    output::note(&format!(
                        "You may not read the whole ledger, so this is for the namespace {}.",
                        quote(tenant)
                    ));
                }
                if view.unlisted > 0 {
                    let (shown, more) = (view.entries.len(), view.unlisted);
                    output::note(&format!("Warning: a tenant is shown {shown} entries, so {more} are left out."));
                }
                Ok(Self::Own(tenant.to_owned(), view))
            }
            snapshot => snapshot.map(Self::All),
        }
    }

    /// The kind and the name of each pool.
    pub fn names(&self) -> Vec<(&str, &str)> {
        match self {
            Self::All(snapshot) => {
                snapshot.pools.iter().map(|object| (object.key.kind.as_str(), &*object.key.name)).collect()
            }
            Self::Own(_, view) => view.pools.iter().map(|row| (&*row.kind, &*row.name)).collect(),
        }
    }

    pub fn pools(&self, namespace: Option<&str>, wanted: impl Fn((&str, &str)) -> bool) -> Vec<PoolRow> {
        match self {
            Self::All(Snapshot { pools, catalog, index }) => {
                let held =
                    namespace.map(|namespace| Usage::of_namespace(namespace, catalog, index)).unwrap_or_default();
                let usages = Usage::of_all(catalog, index);
                let row = |object: &PoolObject| {
                    PoolRow::new(
                        object,
                        catalog,
                        *usages.get(&object.key).unwrap_or(&Usage::NONE),
                        held.get(&object.key).copied(),
                    )
                };
                pools.iter().filter(|object| wanted((object.key.kind.as_str(), &object.key.name))).map(row).collect()
            }
            Self::Own(_, view) => view.pools.iter().filter(|row| wanted((&row.kind, &row.name))).cloned().collect(),
        }
    }

    pub fn entries(&self, namespace: Option<&str>) -> Vec<EntryRow> {
        match (self, namespace) {
            (Self::Own(_, view), _) => view.entries.clone(),
            (Self::All(Snapshot { catalog, index, .. }), Some(namespace)) => {
                index.lines_within(namespace).map(|line| EntryRow::new(catalog, line)).collect()
            }
            (Self::All(Snapshot { catalog, index, .. }), None) => {
                index.lines().map(|line| EntryRow::new(catalog, line)).collect()
            }
        }
    }

    /// Calls `show` again after each change, until that fails or nobody reads the output.
    pub async fn watch(&self, cluster: &Cluster, mut show: impl AsyncFnMut(&Self) -> Result<()>) -> Result<()> {
        if let Self::Own(namespace, _) = self {
            while output::is_read() {
                tokio::time::sleep(POLL).await;
                show(&Self::Own(namespace.clone(), ask::view(cluster, namespace).await?)).await?;
            }
            return Ok(());
        }
        let (blocks, by_kind) = (Cache::default(), PoolKind::ALL.map(|kind| (kind, Cache::default())));
        let pools = by_kind.iter().map(|(kind, cache)| {
            cache
                .follow(cluster, pools::resource(*kind).into(), |_, json| Some(PoolObject::read(*kind, json)))
                .boxed_local()
        });
        let shown = async {
            let (mut of_blocks, mut of_pools) =
                (blocks.changes(), by_kind.each_ref().map(|(_, cache)| cache.changes()));
            while output::is_read() {
                let pool_changed = select_all(of_pools.iter_mut().map(|changes| changes.changed().boxed_local()));
                tokio::select! {
                    _ = of_blocks.changed() => {}
                    _ = pool_changed => {}
                }
                if blocks.now().synced && by_kind.iter().all(|(_, cache)| cache.now().synced) {
                    let mut index = Index::default();
                    for block::Stored { id, version, block } in blocks.all() {
                        index.put(&id, version, block, Uptime(0));
                    }
                    show(&Self::All(Snapshot::new(by_kind.iter().flat_map(|(_, cache)| cache.all()).collect(), index)))
                        .await?;
                    tokio::time::sleep(PACE).await;
                }
            }
            Ok(())
        };
        tokio::select! {
            ended = shown => ended,
            (never, ..) = select_all(pools) => match never {},
            never = blocks.follow(cluster, Resource::BLOCK.into(), |_, json| block::decode(json)) => match never {},
        }
    }
}
