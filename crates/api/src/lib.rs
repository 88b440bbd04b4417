//! Where Kubernetes' JSON becomes Berth's types, and back.
//!
//! [`pools`] and [`block`] are Berth's own custom resources. [`adapter`] has one file for each kind of workload, which
//! reads an object into a `Workload` or a `Sighting` and turns an `Assignment` into a JSON patch. Nothing here does I/O.

pub mod adapter;
pub mod attempt;
pub mod block;
pub mod claim;
mod cluster;
mod crds;
pub mod follower;
pub mod limits;
mod meta;
mod multus;
pub mod names;
mod namespace;
pub mod network;
mod node;
mod patch;
pub mod pools;
mod resource;
pub mod volume;

pub use cluster::WorkloadCluster;
pub use crds::crds;
pub use meta::{Head, HostAddress, Meta, Owner, now};
pub use namespace::{KubeMacPool, Mode, namespace};
pub use node::Node;
pub use resource::Resource;
