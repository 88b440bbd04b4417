//! The node route agent: every other node's pod CIDRs get a route through that node's address.
//!
//! [`plan()`] compares the [`Peer`]s that the API server lists with the [`Route`]s that a [`Table`] has, and yields
//! [`Step`]s and [`Problem`]s. The [`Agent`] takes the steps, whenever either side changes. It keeps no state that a
//! crash could lose: a route is known to be Berth's by its protocol number and its destination.

mod agent;
mod kernel;
mod metrics;
mod plan;
mod report;
mod steps;
mod table;

pub use agent::{Agent, AgentError, Options, dry_run};
pub use ipnet::IpNet;
pub use kernel::{Kernel, PROTOCOL};
pub use metrics::describe_metrics;
pub use plan::{Cause, Peer, Plan, Problem, Step, plan};
pub use table::{Route, Table, TableError};
