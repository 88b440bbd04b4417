//! What decisions consult, kept current: pools, namespaces, networks and nodes.

pub(crate) mod networks;
mod nodes;
mod placement;
mod volumes;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use berth_api::crds::pools::{self, PoolObject};
use berth_api::kinds::cni;
use berth_api::kinds::cni::definition::Definition;
use berth_api::{Head, Resource};
use berth_core::{Catalog, Labels, PoolKey, PoolKind, Text};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{ApiError, Cache, Cluster, Scope};

/// How long an admission waits for what only a warning rests on.
const ADVICE_LIMIT: std::time::Duration = std::time::Duration::from_secs(1);

/// All pools at one time.
#[derive(Clone, Debug, Default)]
pub struct Pools {
    /// In order of key.
    pub objects: Vec<Arc<PoolObject>>,
    pub catalog: Arc<Catalog>,
    /// The UID of the webhook configuration, or empty without one. While that is absent, objects are stored
    /// unseen, so each new one makes every pool adopt again.
    pub installation: Text,
    pub synced: bool,
}

impl Pools {
    pub fn get(&self, key: &PoolKey) -> Option<&PoolObject> {
        self.position(key).map(|at| &*self.objects[at])
    }

    fn position(&self, key: &PoolKey) -> Option<usize> {
        self.objects.binary_search_by(|object| object.key.cmp(key)).ok()
    }
}

/// A pool, which counts as changed only if the catalog has to be built anew.
#[derive(Clone)]
struct ByValues(Arc<PoolObject>);

impl PartialEq for ByValues {
    fn eq(&self, other: &Self) -> bool {
        self.0.has_same_values(&other.0)
    }
}

#[derive(Debug, Default)]
pub struct Caches {
    pools: watch::Sender<Arc<Pools>>,
    edits: watch::Sender<()>,
    /// Each pool as it was last seen, which `pools` may not show yet.
    latest: Mutex<BTreeMap<PoolKey, Arc<PoolObject>>>,
    namespaces: Cache<Labels>,
    /// Nothing waits for these: one that is needed and not here is read.
    networks: Cache<Definition>,
    /// `None` until they are listed.
    nodes: watch::Sender<Option<Arc<nodes::Nodes>>>,
    nodes_wanted: watch::Sender<bool>,
}

impl Caches {
    pub fn pools(&self) -> Arc<Pools> {
        self.pools.borrow().clone()
    }

    pub fn pool_changes(&self) -> watch::Receiver<Arc<Pools>> {
        self.pools.subscribe()
    }

    /// Wakes when a pool comes, goes or may have other values, and not for each change of a status.
    pub fn pool_edits(&self) -> watch::Receiver<()> {
        self.edits.subscribe()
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
        let by_kind = PoolKind::ALL.map(|kind| (kind, Cache::default()));
        let installation = Cache::default();
        let pools = by_kind.iter().map(|(kind, cache)| {
            Box::pin(cache.follow(cluster, pools::resource(*kind).into(), |_, json| Some(self.read_pool(*kind, json))))
        });
        let config = Scope::from(Resource::WEBHOOKS).named(webhook_config).metadata_only();
        let namespaces = Scope::from(Resource::NAMESPACE).metadata_only();
        tokio::select! {
            (never, ..) = futures::future::select_all(pools) => never,
            never = installation.follow(cluster, config, |meta, _| Some(meta.uid.clone())) => never,
            never = self.namespaces.follow(cluster, namespaces, |meta, _| Some(meta.label_set())) => never,
            never = self.networks.follow(cluster, cni::NETWORK.into(), |_, json| Some(Definition::read(json))) => never,
            never = self.combine(&by_kind, &installation) => never,
            never = self.follow_nodes(cluster) => never,
        }
    }

    fn read_pool(&self, kind: PoolKind, json: &str) -> ByValues {
        let (object, mut latest) = (PoolObject::read(kind, json), self.latest.lock());
        let object = Arc::new(match latest.get(&object.key) {
            Some(last) => object.following(last),
            None => object,
        });
        latest.insert(object.key.clone(), object.clone());
        self.pools.send_if_modified(|pools| {
            let at = pools.position(&object.key).filter(|at| pools.objects[*at].has_same_values(&object));
            if let Some(at) = at {
                let Pools { objects, catalog, installation, .. } = Arc::make_mut(pools);
                object.update(&objects[at], catalog, installation);
                objects[at] = object.clone();
            }
            at.is_some()
        });
        ByValues(object)
    }

    async fn combine(&self, by_kind: &[(PoolKind, Cache<ByValues>); 3], installation: &Cache<Text>) -> Infallible {
        let [mut macs, mut ips, mut domains] = by_kind.each_ref().map(|(_, cache)| cache.changes());
        let mut installations = installation.changes();
        loop {
            tokio::select! {
                _ = macs.changed() => {}
                _ = ips.changed() => {}
                _ = domains.changed() => {}
                _ = installations.changed() => {}
            }
            let synced = installation.now().synced && by_kind.iter().all(|(_, cache)| cache.now().synced);
            let installation = installation.now().items.values().next().cloned().unwrap_or_default();
            let latest = |ByValues(object): ByValues| self.latest.lock().get(&object.key).cloned().unwrap_or(object);
            let objects: Vec<_> = by_kind.iter().flat_map(|(_, cache)| cache.all()).map(latest).collect();
            *self.latest.lock() = objects.iter().map(|object| (object.key.clone(), object.clone())).collect();
            let catalog = Arc::new(pools::catalog(objects.iter().map(|object| &**object), &installation));
            self.pools.send_replace(Arc::new(Pools { objects, catalog, installation, synced }));
            self.edits.send_replace(());
        }
    }
}
