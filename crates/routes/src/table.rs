//! A routing table, as far as the agent needs one.

use std::net::IpAddr;

use ipnet::IpNet;
use tokio::sync::watch;

use crate::plan::Step;

/// `G` is what a route leads to: an address in the kernel, and an instance in a cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route<G = IpAddr> {
    pub destination: IpNet,
    pub gateway: Option<G>,
    /// `None` for the table's default.
    pub metric: Option<u32>,
    /// It has Berth's mark. That is half of what makes it Berth's.
    pub marked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TableError {
    /// The route exists already, or no longer does, or a list was interrupted. Look again.
    #[error("the table has changed")]
    Changed,
    #[error("{0}")]
    Failed(String),
}

pub trait Table {
    fn list(&self) -> impl Future<Output = Result<Vec<Route>, TableError>>;

    fn apply(&self, step: &Step) -> impl Future<Output = Result<(), TableError>>;

    /// Wakes when the table may have changed.
    fn changes(&self) -> watch::Receiver<()>;
}
