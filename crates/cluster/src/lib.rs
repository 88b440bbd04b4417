//! How every part of Berth talks to the API server, and shows what it does.
//!
//! A [`Cluster`] makes single calls, each with a deadline and no hidden retry. Objects travel as JSON text, so that
//! one that cannot be decoded fails alone. [`follow`] turns a list and a watch into a stream of [`Event`]s, a
//! [`Mirror`] keeps a map of them, and the [`Directory`] is the mirrors that decisions consult.

mod client;
mod directory;
mod edit;
mod error;
mod events;
mod fair;
mod metrics;
mod mirror;
mod page;
mod scope;
mod site;
mod wakeups;
mod watch;

pub use client::{Cluster, PatchKind};
pub use directory::{Directory, Pools};
pub use error::ApiError;
pub use events::{Events, Subject};
pub use fair::{FairQueue, Lanes, Round};
pub use metrics::{Described, Metrics};
pub use mirror::{Mirror, Mirrored};
pub use scope::Scope;
pub use wakeups::Wakeups;
pub use watch::{Backoff, Event, follow};
