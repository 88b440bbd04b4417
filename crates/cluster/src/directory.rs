//! The pools and namespaces of the cluster, kept current.

use std::convert::Infallible;
use std::sync::Arc;

use berth_api::pools::{self, PoolObject};
use berth_api::{Head, Resource};
use berth_core::{Catalog, Labels, PoolKind, Text};
use tokio::sync::watch;

use crate::client::{Cluster, Scope};
use crate::error::ApiError;
use crate::mirror::Mirror;

/// All pools at one time.
#[derive(Debug, Default)]
pub struct Pools {
    pub objects: Vec<Arc<PoolObject>>,
    pub catalog: Arc<Catalog>,
    /// The UID of the webhook configuration, or empty without one. While that is absent, objects are stored
    /// unseen, so each new one makes every pool adopt again.
    pub installation: Text,
    pub synced: bool,
}

#[derive(Debug, Default)]
pub struct Directory {
    pools: watch::Sender<Arc<Pools>>,
    namespaces: Mirror<Labels>,
}

impl Directory {
    pub fn pools(&self) -> Arc<Pools> {
        self.pools.borrow().clone()
    }

    pub fn pool_changes(&self) -> watch::Receiver<Arc<Pools>> {
        self.pools.subscribe()
    }

    pub fn is_synced(&self) -> bool {
        self.pools.borrow().synced && self.namespaces.now().synced
    }

    pub async fn synced(&self) {
        let _ = self.pool_changes().wait_for(|pools| pools.synced).await;
        self.namespaces.synced().await;
    }

    pub fn namespace(&self, name: &str) -> Option<Labels> {
        self.namespaces.now().get("", name).cloned()
    }

    /// Also finds a namespace that is too new for the watch to have brought.
    pub async fn find_namespace(&self, cluster: &Cluster, name: &str) -> Result<Option<Labels>, ApiError> {
        if let Some(labels) = self.namespace(name) {
            return Ok(Some(labels));
        }
        let json = cluster.get(Resource::NAMESPACE, name).await?;
        Ok(json.map(|json| serde_json::from_str::<Head>(&json)).transpose()?.map(|head| head.metadata.label_set()))
    }

    pub async fn follow(&self, cluster: &Cluster, webhook_config: &str) -> Infallible {
        let mirrors = PoolKind::ALL.map(|kind| (kind, Mirror::default()));
        let installation = Mirror::default();
        let pools = mirrors.iter().map(|(kind, mirror)| {
            Box::pin(mirror.follow(cluster, pools::resource(*kind).into(), |_, json| {
                Some(Arc::new(PoolObject::read(*kind, json)))
            }))
        });
        let config = Scope::from(Resource::WEBHOOKS).named(webhook_config).metadata_only();
        let namespaces = Scope::from(Resource::NAMESPACE).metadata_only();
        tokio::select! {
            (never, ..) = futures::future::select_all(pools) => never,
            never = installation.follow(cluster, config, |meta, _| Some(meta.uid.clone())) => never,
            never = self.namespaces.follow(cluster, namespaces, |meta, _| Some(meta.label_set())) => never,
            never = self.combine(&mirrors, &installation) => never,
        }
    }

    async fn combine(
        &self,
        mirrors: &[(PoolKind, Mirror<Arc<PoolObject>>); 3],
        installation: &Mirror<Text>,
    ) -> Infallible {
        let [mut macs, mut ips, mut domains] = mirrors.each_ref().map(|(_, mirror)| mirror.changes());
        let mut installations = installation.changes();
        loop {
            tokio::select! {
                _ = macs.changed() => {}
                _ = ips.changed() => {}
                _ = domains.changed() => {}
                _ = installations.changed() => {}
            }
            let synced = installation.now().synced && mirrors.iter().all(|(_, mirror)| mirror.now().synced);
            let installation = installation.now().items.values().next().cloned().unwrap_or_default();
            let objects =
                mirrors.iter().flat_map(|(_, mirror)| mirror.now().items.values().cloned().collect::<Vec<_>>());
            let objects: Vec<_> = objects.collect();
            let catalog = Arc::new(pools::catalog(objects.iter().map(|object| &**object), &installation));
            self.pools.send_replace(Arc::new(Pools { objects, catalog, installation, synced }));
        }
    }
}
