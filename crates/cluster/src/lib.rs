//! How every part of Berth talks to the API server, and shows what it does.
//!
//! A [`Cluster`] makes single calls. [`follow`] turns a list and a watch into [`Event`]s, a [`Cache`] keeps a map of
//! them, and [`Caches`] are those that decisions consult. A [`WorkQueue`] says what to work on next.
//!
//! kube provides the configuration, authentication, TLS and the types of errors. Each module that does what a kube
//! crate also does says why.

mod cache;
mod caches;
mod client;
mod compat;
mod events;
mod lease;
mod metrics;
mod queue;
mod watch;

pub use cache::{Cache, CacheState};
pub use caches::networks::NetworkGap;
pub use caches::{Caches, Pools};
pub use client::error::ApiError;
pub use client::scope::Scope;
pub use client::submit::Submitted;
pub use client::{Cluster, PatchKind};
pub use compat::*;
pub use events::{Events, Subject};
pub use lease::Lease;
pub use metrics::{Described, Metrics};
pub use queue::Backoff;
pub use queue::controller::{Controller, Requeue};
pub use queue::fair::{FairQueue, NamespaceLimit};
pub use queue::triggers::{Triggers, pause_after};
pub use queue::work_queue::{Key, WorkQueue};
pub use watch::{Event, follow};
