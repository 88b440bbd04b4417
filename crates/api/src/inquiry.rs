//! What the commands ask the webhook, and its answers.
//!
//! A command makes a dry run of an object with the label [`names::EXPLAIN`](crate::names::EXPLAIN). The webhook refuses
//! it, with the answer as the reason. So whoever may write the object may ask, and no later admission step gets a say.

use berth_core::{Catalog, Link, Part, PoolKey, PoolKind, Space, StoredEntry, Text, Usage, Why};
use serde::{Deserialize, Serialize};

use crate::crds::pools::{DEGRADED, PoolObject};

/// The label's value that asks for a [`View`] of the namespace. Any other asks for an [`Explanation`].
pub const NAMESPACE: &str = "namespace";
pub const OBJECT: &str = "object";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct EntryRow {
    pub value: String,
    pub space: String,
    pub state: Text,
    pub kind: Text,
    pub namespace: Text,
    /// It ends in `*` while only the object's `generateName` is known.
    pub name: String,
    pub uid: Option<Text>,
    pub slot: Text,
    /// The pools that have the value now, or else the one that it came from.
    pub pools: Vec<Text>,
    pub time: String,
    /// It is a MAC or an address that no pool could give now.
    #[serde(default)]
    pub outside: bool,
}

impl EntryRow {
    pub fn new(catalog: &Catalog, line: StoredEntry<'_>) -> Self {
        let (value, entry) = (line.value(), line.entry);
        let covering = Vec::from_iter(catalog.covering(&value));
        let mut pools: Vec<_> = covering.iter().map(|pool| pool.key.name.clone()).collect();
        match &value.space {
            Space::Seat { pool, .. } => pools.push(pool.clone()),
            _ if pools.is_empty() && !entry.pool.is_empty() => pools.push(entry.pool.clone()),
            _ => {}
        }
        Self {
            value: value.to_string(),
            space: value.space.to_string(),
            state: entry.state.word().into(),
            kind: entry.holder.kind.as_str().into(),
            namespace: entry.holder.namespace.clone(),
            name: entry.holder.name.to_string(),
            uid: entry.holder.uid.clone(),
            slot: entry.slot.clone(),
            pools,
            time: entry.timestamp().to_string(),
            outside: value.space.domain().is_none()
                && !covering.iter().any(|pool| pool.gives.givable.contains(value.number)),
        }
    }

    pub fn holder(&self) -> String {
        format!("{}/{}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Reason {
    pub reason: Text,
    pub message: String,
}

impl From<Why> for Reason {
    fn from(Why { reason, message }: Why) -> Self {
        Self { reason: reason.into(), message }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct PoolRow {
    pub kind: Text,
    pub name: Text,
    pub ready: bool,
    /// Why the pool is invalid.
    pub problem: Option<String>,
    /// In decimal, since IPv6 overflows JSON's numbers. Null if there is no limit.
    pub size: Option<String>,
    pub free: Option<String>,
    pub pending: u64,
    pub bound: u64,
    pub outside: u64,
    pub subnet: Option<String>,
    pub gateway: Option<String>,
    /// Its condition Degraded.
    pub warning: Option<Reason>,
    pub networks: Vec<String>,
    pub priority: i32,
    /// Its `maxPerNamespace`.
    pub quota: Option<u32>,
    /// How many of its values the namespace holds, if one is asked about.
    pub held: Option<usize>,
}

impl PoolRow {
    pub fn new(object: &PoolObject, catalog: &Catalog, usage: Usage, held: Option<usize>) -> Self {
        let Usage { size, free, pending, bound, outside } = usage;
        let (subnet, gateway) = object.subnet_and_gateway();
        let addresses = catalog.addresses().find(|pool| pool.key == object.key);
        let domains = catalog.domains.iter().find(|pool| pool.key == object.key);
        let degraded = object.status.condition(DEGRADED);
        Self {
            kind: object.key.kind.as_str().into(),
            name: object.key.name.clone(),
            ready: object.was_ready(),
            problem: catalog.broken.get(&object.key).cloned(),
            size: size.map(|size| size.to_string()),
            free: free.map(|free| free.to_string()),
            pending,
            bound,
            outside,
            subnet,
            gateway,
            warning: degraded.map(|condition| Reason {
                reason: condition.reason.as_str().into(),
                message: condition.message.clone(),
            }),
            networks: addresses.iter().flat_map(|pool| &pool.gives.networks).map(ToString::to_string).collect(),
            priority: addresses.map(|pool| pool.priority).or(domains.map(|pool| pool.priority)).unwrap_or(0),
            quota: addresses.and_then(|pool| pool.gives.max_per_namespace),
            held,
        }
    }

    /// The share of its values that are held. `None` if it has no limit, or no values.
    pub fn used(&self) -> Option<f64> {
        let size = self.size.as_ref()?.parse::<f64>().ok().filter(|size| *size > 0.0)?;
        Some((self.pending + self.bound) as f64 / size)
    }
}

/// One namespace's entries, and the pools that serve it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct View {
    /// With the counts of their status, which are a second or so behind.
    pub pools: Vec<PoolRow>,
    pub entries: Vec<EntryRow>,
    /// How many more entries there are.
    pub unlisted: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct ValueRow {
    pub value: Text,
    pub pool: Option<Text>,
    #[serde(flatten)]
    pub how: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct PassedRow {
    pub pool: Text,
    #[serde(flatten)]
    pub why: Reason,
}

/// A [`Part`].
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PartRow {
    /// The kind of pool.
    pub kind: Text,
    pub interface: Option<Text>,
    /// Null for the pod network.
    pub network: Option<String>,
    pub values: Vec<ValueRow>,
    pub why_none: Option<Reason>,
    pub other_pools: Vec<PassedRow>,
    pub unlisted_pools: usize,
}

impl From<Part> for PartRow {
    fn from(Part { kind, interface, values, lack, passed, unlisted }: Part) -> Self {
        let (interface, link) = interface.unzip();
        let name = |key: PoolKey| key.name;
        let value = |explained: berth_core::Explained| ValueRow {
            value: explained.text,
            pool: explained.pool.map(name),
            how: explained.how.into(),
        };
        Self {
            kind: PoolKind::as_str(kind).into(),
            interface,
            network: link.filter(|link| *link != Link::Primary).map(|link| link.to_string()),
            values: values.into_iter().map(value).collect(),
            why_none: lack.map(Into::into),
            other_pools: passed.into_iter().map(|(key, why)| PassedRow { pool: name(key), why: why.into() }).collect(),
            unlisted_pools: unlisted,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Explanation {
    pub refusal: Option<Reason>,
    pub parts: Vec<PartRow>,
    pub warnings: Vec<String>,
}
