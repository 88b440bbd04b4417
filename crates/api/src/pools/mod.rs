//! The three kinds of pool, and how a stored one becomes a pool that decisions can use.

mod convert;
mod health;
mod spec;
mod status;

use std::collections::BTreeMap;

use berth_core::{Addresses, Catalog, Domains, FieldError, Pool, PoolKey, PoolKind};
pub use health::{DomainPoolStatus, HealthStatus, time};
use serde::Deserialize;
use serde::de::DeserializeOwned;
pub use spec::*;
pub use status::{DAMAGED, DELIVERABLE, PoolStatus, READY};

use crate::meta::{Head, Meta};
use crate::resource::Resource;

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

/// A pool as it is stored, or as it is being applied.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolObject {
    pub key: PoolKey,
    pub meta: Meta,
    pub status: PoolStatus,
    pub pool: Result<AnyPool, FieldError>,
}

fn spec<S: DeserializeOwned>(json: &str) -> Result<S, FieldError> {
    #[derive(Deserialize)]
    struct Object<S> {
        spec: S,
    }
    serde_json::from_str::<Object<S>>(json).map(|object| object.spec).map_err(|error| FieldError::new("spec", error))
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
        let meta = serde_json::from_str::<Head>(json).unwrap_or_default().metadata;

        let pool = match kind {
            PoolKind::Mac => {
                spec(json).and_then(|spec| convert::macs(&meta, &spec)).map(Box::new).map(AnyPool::Addresses)
            }
            PoolKind::Ip => {
                spec(json).and_then(|spec| convert::ips(&meta, &spec)).map(Box::new).map(AnyPool::Addresses)
            }
            PoolKind::Domain => spec(json)
                .and_then(|spec| convert::domains(&meta, &spec, status::<HealthStatus>(json).into()))
                .map(Box::new)
                .map(AnyPool::Domains),
        };
        Self { key: PoolKey { kind, name: meta.name.clone() }, meta, status: status(json), pool }
    }

    /// Ready holds for one generation of the pool and one installation of Berth.
    pub fn is_ready(&self, installation: &str) -> bool {
        let ready = self.status.condition(READY).filter(|ready| ready.status == "True");
        ready.is_some_and(|ready| ready.observed_generation == Some(self.meta.generation))
            && self.status.installation.as_deref().unwrap_or_default() == installation
    }
}

pub fn catalog<'a>(objects: impl IntoIterator<Item = &'a PoolObject>, installation: &str) -> Catalog {
    let (mut addresses, mut domains, mut broken) = (Vec::new(), Vec::new(), BTreeMap::new());
    for object in objects {
        let ready = object.is_ready(installation);
        match object.pool.clone() {
            Ok(AnyPool::Addresses(pool)) => addresses.push(Pool { ready, ..*pool }),
            Ok(AnyPool::Domains(pool)) => domains.push(Pool { ready, ..*pool }),
            Err(error) => drop(broken.insert(object.key.clone(), error.to_string())),
        }
    }
    Catalog::new(addresses, domains, broken)
}
