//! Full passes: periodically, and whenever a pool is to become Ready or a closed Block to open.

use std::collections::BTreeMap;
use std::convert::Infallible;

use berth_api::crds::pools::{AnyPool, PoolObject};
use berth_cluster::Pools;
use berth_core::{NetworkPattern, PoolKind, Text};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Entries;

/// What decides which values on objects a pool must know of. While it stays the same, no new list is needed.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Reach {
    /// Every MAC is recorded, whatever the pools say.
    Macs,
    Networks(Vec<NetworkPattern>),
    /// An edit may bring more objects in reach.
    Generation(i64),
}

/// The usable pools of one installation, by UID.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PoolVersions {
    installation: Text,
    pools: BTreeMap<Text, (i64, Reach)>,
}

impl PoolVersions {
    fn of(pools: &Pools) -> Self {
        let reach = |object: &PoolObject| match &object.pool {
            _ if object.key.kind == PoolKind::Mac => Reach::Macs,
            Ok(AnyPool::Addresses(pool)) if !pool.gives.networks.is_empty() => {
                Reach::Networks(pool.gives.networks.clone())
            }
            _ => Reach::Generation(object.meta.generation),
        };
        let usable = pools.objects.iter().filter(|object| !pools.catalog.broken.contains_key(&object.key));
        let entries = usable.map(|object| (object.meta.uid.clone(), (object.meta.generation, reach(object))));
        Self { installation: pools.installation.clone(), pools: entries.collect() }
    }

    /// `pools` are those that these are the versions of.
    fn reaches_beyond(&self, before: &Self, pools: &Pools) -> bool {
        let adds_nothing = |uid: &Text| {
            pools.objects.iter().any(|pool| pool.meta.uid == *uid && pool.adds_nothing(&self.installation))
        };
        let known = |(uid, (_, reach)): (&Text, &(i64, Reach))| {
            before.pools.get(uid).is_some_and(|(_, earlier)| earlier == reach || adds_nothing(uid))
        };
        self.installation != before.installation || !self.pools.iter().all(known)
    }
}

/// The pools as they were when the last finished pass began.
#[derive(Default)]
pub(crate) struct Adoption(watch::Sender<PoolVersions>);

impl Adoption {
    pub fn covers(&self, object: &PoolObject, installation: &str) -> bool {
        let versions = self.0.borrow();
        let generation = versions.pools.get(&object.meta.uid).map(|(generation, _)| *generation);
        versions.installation == installation && generation == Some(object.meta.generation)
    }

    pub fn changes(&self) -> watch::Receiver<PoolVersions> {
        self.0.subscribe()
    }
}

impl Entries<'_> {
    pub(super) async fn passes(&self) -> Infallible {
        let (mut changes, mut resync_at) = (self.caches.pool_edits(), Instant::now());
        loop {
            let pools = self.caches.pools();
            let versions = PoolVersions::of(&pools);
            if Instant::now() >= resync_at || versions.reaches_beyond(&self.adoption.0.borrow(), &pools) {
                self.engine.full_pass(self.listings.list_afresh()).await;
                resync_at = Instant::now() + self.resync;
            } else {
                self.engine.cached_pass().await;
            }
            self.adoption.0.send_replace(versions.clone());
            tokio::select! {
                () = tokio::time::sleep_until(resync_at) => {}
                () = self.engine.closure_ends() => resync_at = Instant::now(),
                () = async { drop(changes.wait_for(|()| PoolVersions::of(&self.caches.pools()) != versions).await) } => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;

    fn pools(kind: PoolKind, (uid, generation): (&str, i64), spec: &Value, installation: &str) -> Pools {
        let object = json!({"metadata": {"name": "a", "uid": uid, "generation": generation}, "spec": spec});
        let objects = vec![Arc::new(PoolObject::read(kind, &object.to_string()))];
        assert!(objects[0].pool.is_ok());
        Pools { objects, installation: installation.into(), ..Pools::default() }
    }

    #[test]
    fn objects_are_listed_again_only_if_a_pool_may_need_values_that_were_not_recorded() {
        let macs = |last: &str| json!({"ranges": [format!("02:00:00:00:00:01-02:00:00:00:00:{last}")]});
        let ips = |range: &str, networks: &[&str]| json!({"ranges": [range], "networks": networks});
        let (small, large) = ("192.0.2.0/25", "192.0.2.0/24");
        for (case, kind, before, after, version, installation, lists) in [
            ("more MACs", PoolKind::Mac, macs("09"), macs("ff"), ("1", 2), "first", false),
            ("a new pool", PoolKind::Mac, macs("09"), macs("09"), ("2", 1), "first", true),
            ("a new installation", PoolKind::Mac, macs("09"), macs("09"), ("1", 1), "second", true),
            ("more of a network", PoolKind::Ip, ips(small, &["*/a"]), ips(large, &["*/a"]), ("1", 2), "first", false),
            ("another network", PoolKind::Ip, ips(small, &["*/a"]), ips(small, &["*/b"]), ("1", 2), "first", true),
            ("more of any network", PoolKind::Ip, ips(small, &[]), ips(large, &[]), ("1", 2), "first", true),
        ] {
            let (before, after) = (pools(kind, ("1", 1), &before, "first"), pools(kind, version, &after, installation));
            assert_eq!(PoolVersions::of(&after).reaches_beyond(&PoolVersions::of(&before), &after), lists, "{case}");
        }
    }
}
