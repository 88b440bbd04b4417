//! Routes to each node's pod CIDRs: in every other node's kernel, or in a cloud's route tables.
//!
//! [`plan()`] compares the [`Peer`]s that the API server lists with the [`Route`]s that a [`Table`] has, and yields
//! [`Step`]s and [`Problem`]s. The [`Agent`] takes the steps, whenever either side changes. It keeps no state that a
//! crash could lose: a route is known to be Berth's by its protocol number and its destination.
//! [`CloudRoutes`] makes the same plan for each table of a cloud, with instances in place of addresses.

mod agent;
mod cloud;
#[cfg(target_os = "linux")]
mod kernel;
mod metrics;
mod plan;
mod report;
mod steps;
mod table;

pub use agent::{Agent, AgentError, Options, dry_run};
use berth_api::{Head, Meta, Resource};
use berth_cluster::{ApiError, Cluster};
pub use cloud::{CloudError, CloudOptions, CloudRoutes};
pub use ipnet::IpNet;
#[cfg(target_os = "linux")]
pub use kernel::{Kernel, PROTOCOL};
pub use metrics::{describe_cloud_metrics, describe_metrics};
pub use plan::{Cause, Peer, Plan, Problem, Step, plan};
pub use table::{Route, Table, TableError};

async fn list_nodes<T>(cluster: &Cluster, read: impl Fn(&Meta, &str) -> Option<T>) -> Result<Vec<T>, ApiError> {
    let mut all = Vec::new();
    let each =
        |json: &str| all.extend(serde_json::from_str(json).ok().and_then(|Head { metadata }| read(&metadata, json)));
    cluster.list(&Resource::NODE.into(), each).await.map(|_| all)
}
