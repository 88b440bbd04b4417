//! Applies the pools that a ConfigMap declares, and deletes those that it has stopped declaring.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use berth_api::crds::pools::{self, PoolObject};
use berth_api::names::DECLARED_IN;
use berth_api::{Head, Resource};
use berth_cluster::{ApiError, Cache, Caches, Cluster, Events, PatchKind, Scope, Subject, Triggers};
use berth_core::{PoolKey, Text};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

const KEY: &str = "pools.json";

#[derive(Clone, PartialEq)]
struct Declared {
    source: Subject,
    specs: Result<BTreeMap<PoolKey, Value>, String>,
}

/// What was last applied to each pool, and the UID and generation that this left it with.
type Applied = BTreeMap<PoolKey, (Value, Text, i64)>;

fn specs(json: &str) -> Result<BTreeMap<PoolKey, Value>, String> {
    let data = serde_json::from_str::<ConfigMap>(json).ok().and_then(|map| map.data?.remove(KEY));
    let kinds: BTreeMap<String, Option<BTreeMap<Text, Value>>> =
        serde_json::from_str(&data.ok_or("is missing")?).map_err(|error| error.to_string())?;
    let mut specs = BTreeMap::new();
    for (kind, pools) in kinds {
        let kind = pools::kind_named(&kind).ok_or_else(|| format!("{kind:?} is not a kind of pool"))?;
        specs.extend(pools.into_iter().flatten().map(|(name, spec)| (PoolKey { kind, name }, spec)));
    }
    Ok(specs)
}

pub(crate) struct DeclaredPools<'a> {
    pub cluster: &'a Cluster,
    pub caches: &'a Caches,
    pub namespace: &'a str,
    pub config_map: Option<&'a str>,
    pub resync: Duration,
    pub events: &'a Events,
}

impl DeclaredPools<'_> {
    pub(crate) async fn run(&self) -> Infallible {
        let Some(name) = self.config_map else { return std::future::pending().await };
        let (cache, scope) = (Cache::default(), Scope::within(Resource::CONFIG_MAP, self.namespace).named(name));
        let steps = async {
            let mut triggers =
                Triggers::paced(Duration::from_millis(100)).on(cache.changes()).on(self.caches.pool_changes());
            let mut applied = Applied::new();
            loop {
                let (declared, mut failed): (Option<Declared>, _) = (cache.now().items.values().next().cloned(), false);
                if let Some(declared) = &declared {
                    for problem in self.converge(declared, &mut applied).await {
                        tracing::warn!(problem, "cannot apply the declared pools; retrying");
                        self.events.warn(declared.source.clone(), "PoolNotApplied", &problem, problem.clone());
                        failed = true;
                    }
                }
                triggers.wait(failed, self.resync).await;
            }
        };
        let read = |meta: &_, json: &str| {
            Some(Declared { source: Subject::of(Resource::CONFIG_MAP, meta), specs: specs(json) })
        };
        tokio::select! {
            never = cache.follow(self.cluster, scope, read) => never,
            never = steps => never,
        }
    }

    /// Returns what went wrong.
    async fn converge(&self, Declared { source, specs }: &Declared, applied: &mut Applied) -> Vec<String> {
        let specs = match specs {
            Ok(specs) => specs,
            Err(why) => return vec![format!("{KEY}: {why}")],
        };
        let (pools, mut problems) = (self.caches.pools(), Vec::new());
        for (key, spec) in specs {
            let object = json!({
                "apiVersion": "berth.dev/v1", "kind": key.kind.as_str(),
                "metadata": {"name": key.name, "labels": {DECLARED_IN: source.uid}}, "spec": spec,
            });
            let stored = pools.get(key);
            let stands = |(last, uid, generation): &(Value, Text, i64)| {
                *last == object
                    && stored.is_some_and(|stored| stored.meta.uid == *uid && stored.meta.generation == *generation)
            };
            if !applied.get(key).is_some_and(stands) {
                match self.apply(key, &object).await {
                    Ok(Head { metadata }) => {
                        drop(applied.insert(key.clone(), (object, metadata.uid, metadata.generation)))
                    }
                    Err(error) => problems.push(format!("cannot apply {key}: {error}")),
                }
            }
        }
        // A renamed pool goes only once its successor is there, so that no workload is stored between the two.
        if !problems.is_empty() {
            return problems;
        }
        let dropped = |pool: &&PoolObject| {
            pool.meta.label(DECLARED_IN) == source.uid.as_deref() && !specs.contains_key(&pool.key)
        };
        for PoolObject { key, meta, .. } in pools.objects.iter().map(|pool| &**pool).filter(dropped) {
            match self.cluster.delete(pools::resource(key.kind), &key.name, meta.version()).await {
                Ok(()) => tracing::info!(pool = %key, "deleted a pool that is no longer declared"),
                Err(error) if error.is_conflict_on(&key.name) => {}
                Err(error) => problems.push(format!("cannot delete {key}: {error}")),
            }
        }
        problems
    }

    async fn apply(&self, key: &PoolKey, object: &Value) -> Result<Head, ApiError> {
        Ok(serde_json::from_str(
            &self.cluster.patch(pools::resource(key.kind), &[&key.name], PatchKind::Apply, object).await?,
        )?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_map_that_cannot_be_read_is_an_error_and_never_an_empty_list() {
        for (data, expected) in [
            (json!({KEY: r#"{"MacPool": {"a": {}, "b": {}}, "IpPool": null}"#}), Ok(2)),
            (json!({KEY: "{}"}), Ok(0)),
            (json!({"pools.yaml": "{}"}), Err("is missing")),
            (json!({KEY: ""}), Err("EOF while parsing a value at line 1 column 0")),
            (json!({KEY: r#"{"macpool": {"a": {}}}"#}), Err(r#""macpool" is not a kind of pool"#)),
        ] {
            assert_eq!(
                specs(&json!({"data": data}).to_string()).map(|specs| specs.len()),
                expected.map_err(String::from)
            );
        }
    }
}
