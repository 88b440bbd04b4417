//! How every part of Berth talks to the API server, and shows what it does.
//!
//! A [`Cluster`] makes single calls, each with a deadline and no hidden retry. Objects travel as JSON text, so that
//! one that cannot be decoded fails alone. [`follow`] turns a list and a watch into a stream of [`Event`]s, a
//! [`Cache`] keeps a map of them, and the [`Caches`] is the mirrors that decisions consult.

mod cache;
mod caches;
mod client;
mod compat;
mod events;
mod fair;
mod metrics;
mod triggers;
mod watch;

pub use cache::{Cache, CacheState};
pub use caches::{Caches, Pools};
pub use client::error::ApiError;
pub use client::scope::Scope;
pub use client::{Cluster, PatchKind};
pub use compat::*;
pub use events::{Events, Subject};
pub use fair::{FairQueue, NamespaceLimit, Round};
pub use metrics::{Described, Metrics};
pub use triggers::Triggers;
pub use watch::{Backoff, Event, follow};
