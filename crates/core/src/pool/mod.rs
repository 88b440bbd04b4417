//! Pools, which say which values may be given to whom. They own nothing: entries outlive them.

mod addresses;
mod catalog;
mod concerns;
mod coverage;
mod domains;
mod finder;
mod leftovers;
pub(crate) mod line;
mod map;
mod resting;
mod selector;
mod settings;
mod standing;
mod subnets;
mod usage;
mod wiring;

use std::fmt;

pub use addresses::{AddressRules, Addresses, Delivery, Duplicates, NetworkPattern};
pub use catalog::Catalog;
pub use coverage::Coverage;
pub use domains::{Domain, Domains, FailurePolicy, MAX_DOMAIN_LENGTH, OnFailure, Strategy};
pub use leftovers::{Leftovers, Survey};
pub use map::{Cell, SubnetMap};
pub use selector::{Labels, Operator, Requirement, Selector};
pub use settings::{Dns, Route, Settings};
pub use standing::Standing;
pub use subnets::Subnets;
pub(crate) use subnets::is_on_link;
pub use usage::Usage;

use crate::{Text, quote};

/// A field of a pool that is wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct FieldError {
    pub field: String,
    pub problem: String,
}

impl FieldError {
    pub fn new(field: impl Into<String>, problem: impl ToString) -> Self {
        Self { field: field.into(), problem: problem.to_string() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PoolKind {
    Mac,
    Ip,
    Domain,
}

impl PoolKind {
    pub const ALL: [Self; 3] = [Self::Mac, Self::Ip, Self::Domain];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mac => "MacPool",
            Self::Ip => "IpPool",
            Self::Domain => "DomainPool",
        }
    }

    /// The annotation in which a workload names pools of this kind.
    pub const fn annotation(self) -> &'static str {
        match self {
            Self::Mac => "berth.dev/mac-pool",
            Self::Ip => "berth.dev/ip-pool",
            Self::Domain => "berth.dev/domain-pool",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolKey {
    pub kind: PoolKind,
    pub name: Text,
}

impl fmt::Display for PoolKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.as_str(), quote(&self.name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool<T> {
    pub key: PoolKey,
    /// Seconds since 1970. Of two pools that put one network in different spaces, the older stands.
    pub created: i64,
    /// The values already on objects are recorded.
    pub ready: bool,
    pub paused: bool,
    pub priority: i32,
    pub selector: Selector,
    pub namespaces: Selector,
    pub gives: T,
}

impl<T> Pool<T> {
    /// A Ready pool that serves everyone.
    pub fn new(kind: PoolKind, name: &str, gives: T) -> Self {
        let (key, all) = (PoolKey { kind, name: name.into() }, Selector::default);
        Self { key, created: 0, ready: true, paused: false, priority: 0, selector: all(), namespaces: all(), gives }
    }
}
