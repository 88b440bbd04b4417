//! Where Kubernetes' JSON becomes Berth's types, and back. Nothing here does I/O.
//!
//! [`mod@crds`] has Berth's own resources. [`kinds`] has all that Berth knows of other projects' objects, with one
//! folder for each project. `meta` has what all objects share. [`inquiry`] has the webhook's answers to the commands.

mod compat;
pub mod crds;
pub mod inquiry;
pub mod kinds;
mod meta;

pub use compat::released::*;
pub use crds::crds;
pub use kinds::node::Node;
pub use meta::resource::Resource;
pub use meta::{Head, HostAddress, Meta, Owner, limits, names, now};
