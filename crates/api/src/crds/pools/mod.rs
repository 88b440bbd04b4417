//! The three kinds of pool, and how a stored one becomes a pool that decisions can use.

mod convert;
mod domain_status;
mod health;
mod spec;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_core::{Addresses, Catalog, Coverage, Domains, FieldError, Pool, PoolKey, PoolKind};
pub use domain_status::{CountsStatus, DomainPoolStatus, SpreadStatus};
pub use health::{HealthStatus, time};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
pub use spec::*;
pub use status::{Adopted, DAMAGED, DEGRADED, DELIVERABLE, PoolStatus, READY};

use crate::Resource;
use crate::meta::{Head, Meta};

pub const fn resource(kind: PoolKind) -> Resource {
    match kind {
        PoolKind::Mac => Resource::v1("berth.dev", "MacPool", "macpools"),
        PoolKind::Ip => Resource::v1("berth.dev", "IpPool", "ippools"),
        PoolKind::Domain => Resource::v1("berth.dev", "DomainPool", "domainpools"),
    }
}

pub fn kind_named(name: &str) -> Option<PoolKind> {
    PoolKind::ALL.into_iter().find(|kind| kind.as_str() == name)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AnyPool {
    Addresses(Box<Pool<Addresses>>),
    Domains(Box<Pool<Domains>>),
}

impl AnyPool {
    /// `stored` is the whole object, for what a DomainPool's status remembers.
    fn read(kind: PoolKind, meta: &Meta, spec: &str, stored: &str) -> Result<Self, FieldError> {
        match kind {
            PoolKind::Mac => convert::macs(meta, &parse(spec)?).map(Box::new).map(Self::Addresses),
            PoolKind::Ip => convert::ips(meta, &parse(spec)?).map(Box::new).map(Self::Addresses),
            PoolKind::Domain => {
                let (health, counts) = (status::<HealthStatus>(stored).into(), status::<CountsStatus>(stored).into());
                convert::domains(meta, &parse(spec)?, health, counts).map(Box::new).map(Self::Domains)
            }
        }
    }

    fn coverage(&self) -> Coverage {
        match self {
            Self::Addresses(pool) => Coverage::of_addresses(pool),
            Self::Domains(pool) => Coverage::of_domains(pool),
        }
    }
}

/// A pool as it is stored, or as it is being applied.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolObject {
    pub key: PoolKey,
    pub meta: Meta,
    pub status: PoolStatus,
    pub spread: SpreadStatus,
    pub pool: Result<AnyPool, FieldError>,
    /// In JSON.
    pub spec: String,
    /// The installation for which it was Ready before an edit, and what every spec since then has covered.
    pub edited: Option<(String, Coverage)>,
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, FieldError> {
    serde_json::from_str(json).map_err(|error| FieldError::new("spec", error))
}

fn status<S: DeserializeOwned + Default>(json: &str) -> S {
    #[derive(Deserialize)]
    struct Object<S> {
        status: S,
    }
    serde_json::from_str::<Object<S>>(json).map(|object| object.status).unwrap_or_default()
}

impl PoolObject {
    /// Never fails: a pool that cannot be read is one whose `pool` says why.
    pub fn read(kind: PoolKind, json: &str) -> Self {
        #[derive(Deserialize)]
        struct Object<'a> {
            #[serde(borrow)]
            spec: &'a RawValue,
        }
        let meta = serde_json::from_str::<Head>(json).unwrap_or_default().metadata;
        let spec = parse::<Object<'_>>(json).map(|object| object.spec.get());
        let spread = if kind == PoolKind::Domain { status(json) } else { SpreadStatus::default() };
        let pool = spec.clone().and_then(|spec| AnyPool::read(kind, &meta, spec, json));
        let (key, spec) = (PoolKey { kind, name: meta.name.clone() }, spec.unwrap_or_default().to_owned());
        let mut object = Self { key, meta, status: status(json), spread, pool, spec, edited: None };
        // Of the specs in between, the status tells nothing.
        let adopted = object.status.adopted.as_ref().filter(|adopted| adopted.generation == object.meta.generation - 1);
        let before = adopted.and_then(|adopted| {
            let pool = AnyPool::read(kind, &object.meta, &adopted.spec, "").ok()?;
            Some((adopted.installation.clone(), pool.coverage()))
        });
        object.edited = object.narrow(before);
        object
    }

    /// Takes in the version that a watch showed last, so that several edits in a row leave the pool serving too.
    pub fn following(mut self, last: &Self) -> Self {
        let is_next =
            last.meta.uid == self.meta.uid && (0..=1).contains(&(self.meta.generation - last.meta.generation));
        if is_next && self.edited.is_none() && !self.was_ready() {
            let ready = last.pool.as_ref().ok().filter(|_| last.was_ready());
            let ready = ready.map(|pool| (last.status.installation.clone().unwrap_or_default(), pool.coverage()));
            self.edited = self.narrow(ready.or_else(|| last.edited.clone()));
        }
        self
    }

    fn narrow(&self, before: Option<(String, Coverage)>) -> Option<(String, Coverage)> {
        let (installation, coverage) = before?;
        Some((installation, coverage.and(&self.pool.as_ref().ok()?.coverage())))
    }

    /// A valid IpPool's subnets and gateway, as its status shows them.
    pub fn subnet_and_gateway(&self) -> (Option<String>, Option<String>) {
        let Ok(AnyPool::Addresses(pool)) = &self.pool else { return (None, None) };
        (pool.gives.subnets.show(), pool.gives.subnets.gateway.map(|gateway| gateway.to_string()))
    }

    /// Whether it was Ready for this installation, and has been edited only in ways that cover nothing new.
    pub fn adds_nothing(&self, installation: &str) -> bool {
        let whole =
            self.pool.as_ref().ok().map(|pool| (installation.to_owned(), pool.coverage().and(&pool.coverage())));
        self.edited.is_some() && self.edited == whole
    }

    /// Whether it is Ready for the installation that its status names.
    pub(crate) fn was_ready(&self) -> bool {
        self.is_ready(self.status.installation.as_deref().unwrap_or_default())
    }

    /// Ready holds for one generation of the pool and one installation of Berth.
    pub fn is_ready(&self, installation: &str) -> bool {
        let ready = self.status.condition(READY).filter(|ready| ready.status == "True");
        ready.is_some_and(|ready| ready.observed_generation == Some(self.meta.generation))
            && self.status.installation.as_deref().unwrap_or_default() == installation
    }
}

/// What a pool's status adds to its spec.
impl PoolObject {
    fn usable(&self, installation: &str) -> Result<AnyPool, FieldError> {
        let ready = self.is_ready(installation);
        Ok(match self.pool.clone()? {
            AnyPool::Addresses(mut pool) => {
                let PoolStatus { resting, withheld, .. } = &self.status;
                pool.gives.avoid(resting.as_deref().unwrap_or_default(), withheld.as_deref().unwrap_or_default());
                AnyPool::Addresses(Box::new(Pool { ready, ..*pool }))
            }
            AnyPool::Domains(pool) => AnyPool::Domains(Box::new(Pool { ready, ..*pool })),
        })
    }

    /// What it still serves, if it is not Ready because of an edit.
    fn still_served(&self, installation: &str) -> Option<(PoolKey, Coverage)> {
        let (ready_for, coverage) = self.edited.as_ref().filter(|_| !self.is_ready(installation))?;
        (ready_for == installation).then(|| (self.key.clone(), coverage.clone()))
    }

    /// Whether both are one pool with the same values to pick from, so that [`Self::update`] will do for a catalog.
    pub fn has_same_values(&self, other: &Self) -> bool {
        (&self.meta.uid, self.meta.generation, &self.spec, &self.status.withheld)
            == (&other.meta.uid, other.meta.generation, &other.spec, &other.status.withheld)
    }

    /// Puts it into a catalog that has an earlier version of it, `before`. Mere counts leave the catalog untouched.
    pub fn update(&self, before: &Self, catalog: &mut Arc<Catalog>, installation: &str) {
        let [now, before] =
            [self, before].map(|object| (object.usable(installation), object.still_served(installation)));
        if now == before {
            return;
        }
        let ((pool, served), catalog) = (now, Arc::make_mut(catalog));
        catalog.edited.remove(&self.key);
        catalog.edited.extend(served);
        match pool {
            Ok(AnyPool::Addresses(pool)) => catalog.update_addresses(*pool),
            Ok(AnyPool::Domains(pool)) => catalog.update_domains(*pool),
            Err(_) => {}
        }
    }
}

pub fn catalog<'a>(objects: impl IntoIterator<Item = &'a PoolObject>, installation: &str) -> Catalog {
    let (mut addresses, mut domains, mut broken) = (Vec::new(), Vec::new(), BTreeMap::new());
    let mut edited = BTreeMap::new();
    for object in objects {
        edited.extend(object.still_served(installation));
        match object.usable(installation) {
            Ok(AnyPool::Addresses(pool)) => addresses.push(*pool),
            Ok(AnyPool::Domains(pool)) => domains.push(*pool),
            Err(error) => drop(broken.insert(object.key.clone(), error.to_string())),
        }
    }
    let mut catalog = Catalog::new(addresses, domains, broken);
    catalog.edited = edited;
    catalog
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A pool whose generation 1 was Ready.
    fn version(generation: i64) -> PoolObject {
        let spec = json!({"ranges": ["02:00:00:00:00:01"]});
        let status = json!({"adopted": {"generation": 1, "installation": "first", "spec": spec.to_string()}});
        let metadata = json!({"name": "macs", "uid": "1", "generation": generation});
        PoolObject::read(PoolKind::Mac, &json!({"metadata": metadata, "spec": spec, "status": status}).to_string())
    }

    #[test]
    fn a_catalog_that_is_updated_for_a_status_is_the_one_that_would_be_built() {
        let pool = |kind, name: &str, status: &serde_json::Value| {
            let spec = json!({"ranges": ["192.0.2.0/28"], "gateway": format!("192.0.2.{name}"), "kinds": ["Pod"]});
            let object = json!({"metadata": {"name": name, "generation": 2}, "spec": spec, "status": status});
            PoolObject::read(kind, &object.to_string())
        };
        let ready = json!({"installation": "first", "conditions": [{
            "type": "Ready", "status": "True", "observedGeneration": 2,
            "reason": "", "message": "", "lastTransitionTime": crate::now(),
        }]});
        let spec = json!({"ranges": ["192.0.2.0/29"], "kinds": ["Pod"]}).to_string();
        let edited = json!({"adopted": {"generation": 1, "installation": "first", "spec": spec}});
        let statuses = [json!({}), json!({"resting": ["192.0.2.5"]}), edited, ready];
        let (other, counted) = (pool(PoolKind::Ip, "2", &json!({})), pool(PoolKind::Ip, "1", &json!({"bound": 7})));
        for kind in [PoolKind::Ip, PoolKind::Domain] {
            for (before, after) in statuses.iter().flat_map(|before| statuses.iter().map(move |after| (before, after)))
            {
                let (before, after) = (pool(kind, "1", before), pool(kind, "1", after));
                let mut updated = Arc::new(catalog([&before, &other], "first"));
                assert!(after.has_same_values(&before) && updated.broken.is_empty());
                after.update(&before, &mut updated, "first");
                assert_eq!(*updated, catalog([&after, &other], "first"));
            }
        }
        let before = pool(PoolKind::Ip, "1", &json!({}));
        let built = Arc::new(catalog([&before], "first"));
        let mut updated = built.clone();
        counted.update(&before, &mut updated, "first");
        assert!(Arc::ptr_eq(&built, &updated), "a count has cost a copy of the catalog");
        assert!(!pool(PoolKind::Ip, "1", &json!({"withheld": ["192.0.2.7"]})).has_same_values(&before));
    }

    #[test]
    fn only_an_edit_that_brings_more_objects_in_reach_adds_anything() {
        let before = json!({"kinds": ["VirtualMachine"], "domains": [{"name": "a"}, {"name": "b"}]});
        for (field, value, adds) in [
            ("priority", json!(5), false),
            ("domains", json!([{"name": "a", "capacity": 3}]), false),
            ("domains", json!([{"name": "a"}, {"name": "c"}]), true),
            ("kinds", json!(["VirtualMachine", "Pod"]), true),
        ] {
            let mut spec = before.clone();
            spec[field] = value;
            let status = json!({"adopted": {"generation": 1, "installation": "first", "spec": before.to_string()}});
            let object = json!({"metadata": {"name": "zones", "generation": 2}, "spec": spec, "status": status});
            let pool = PoolObject::read(PoolKind::Domain, &object.to_string());
            assert_eq!((pool.adds_nothing("first"), pool.adds_nothing("second")), (!adds, false), "{spec}");
        }
    }

    #[test]
    fn an_edited_pool_serves_only_where_every_spec_since_it_was_ready_is_known() {
        for (case, pool, installation, serves) in [
            ("a new replica, after one edit", version(2), "first", true),
            ("a new replica, after two", version(3), "first", false),
            ("one that saw both", version(3).following(&version(2)), "first", true),
            ("one whose watch skipped an edit", version(4).following(&version(2)), "first", false),
            ("another installation", version(2), "second", false),
        ] {
            assert_eq!(catalog([&pool], installation).edited.contains_key(&pool.key), serves, "{case}");
        }
    }
}
