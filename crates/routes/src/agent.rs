//! The loop: list, plan, take the steps, and wait for a change.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use berth_api::Resource;
use berth_cluster::{ApiError, Cache, Cluster, Events, Metrics, Triggers};
use berth_core::quote;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::metrics::RouteMetrics;
use crate::plan::{Peer, Plan, plan};
use crate::report::{self, Reporter};
use crate::steps::{self, Steps};
use crate::table::{Route, Table, TableError};

/// Every pod that starts on the node changes its links, and each pass lists the whole table.
const PACE: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub struct Options {
    pub node: String,
    pub cluster_cidrs: Vec<IpNet>,
    /// Keep the node's NetworkUnavailable condition.
    pub node_condition: bool,
    pub resync: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("cannot list the nodes: {0}")]
    Nodes(#[from] ApiError),
    /// Without its own node, the agent would route that node's CIDR away.
    #[error("there is no node {}; see --node", quote(.0))]
    NoSuchNode(String),
    #[error("cannot list the routes: {0}")]
    Table(#[from] TableError),
}

async fn make_plan<'a>(
    options: &Options,
    peers: &'a [Peer],
    table: &impl Table,
) -> Result<(&'a Peer, Vec<Route>, Plan), AgentError> {
    let local = peers
        .iter()
        .find(|peer| peer.name == options.node)
        .ok_or_else(|| AgentError::NoSuchNode(options.node.clone()))?;
    let routes = table.list().await?;
    let plan = plan(&local.name, peers, &options.cluster_cidrs, &routes);
    Ok((local, routes, plan))
}

/// The plan that the agent would start with.
pub async fn dry_run(options: &Options, cluster: &Cluster, table: &impl Table) -> Result<Plan, AgentError> {
    let peers = crate::list_nodes(cluster, Peer::read).await?;
    Ok(make_plan(options, &peers, table).await?.2)
}

/// What the node's condition says, and why it should say that the network is unavailable, if it should.
type Condition = Option<(Option<bool>, Option<String>)>;

pub struct Agent {
    options: Options,
    metrics: RouteMetrics,
    readiness: Mutex<Result<(), String>>,
}

impl Agent {
    pub fn new(options: Options, metrics: &Metrics) -> Self {
        Self {
            options,
            metrics: RouteMetrics::new(metrics),
            readiness: Mutex::new(Err("has yet to list the nodes".to_owned())),
        }
    }

    /// Ready once a pass has been made. A route that fails is no reason to hold up a rollout.
    pub fn readiness(&self) -> Result<(), String> {
        self.readiness.lock().clone()
    }

    /// Dropping the future leaves the routes as they are.
    pub async fn run(&self, cluster: &Cluster, table: &impl Table) -> Infallible {
        let (nodes, events, condition) = (Cache::default(), Events::default(), watch::Sender::default());
        tokio::select! {
            never = nodes.follow(cluster, Resource::NODE.into(), Peer::read) => never,
            never = events.send(cluster, "berth-routes") => never,
            never = self.passes(table, &nodes, &events, &condition) => never,
            never = self.keep_condition(cluster, &condition) => never,
        }
    }

    async fn passes(
        &self,
        table: &impl Table,
        nodes: &Cache<Peer>,
        events: &Events,
        condition: &watch::Sender<Condition>,
    ) -> Infallible {
        nodes.synced().await;
        let mut triggers = Triggers::paced(PACE).on(nodes.changes()).on(table.changes());
        let (mut queue, mut reporter) =
            (Steps::new(1, Default::default()), Reporter { metrics: &self.metrics, events, known: BTreeSet::new() });
        loop {
            let peers = nodes.all();
            let pass = async {
                let (local, routes, plan) = make_plan(&self.options, &peers, table).await?;
                let tried = steps::take(&mut queue, table, &plan.steps, &routes).await;
                reporter.plan(local, &peers, &plan);
                reporter.steps(local, &tried);
                self.metrics.failing.set(queue.backing_off().len() as f64);
                // After a change the plan is out of date, and the next pass is at hand.
                let changed = tried.iter().any(|(_, result, _)| result.is_ok());
                if !changed {
                    let now = Some((local.network_unavailable, report::outage(local, &plan)));
                    condition.send_if_modified(|known| std::mem::replace(known, now.clone()) != now);
                }
                Ok(changed)
            };
            let result: Result<bool, AgentError> = pass.await;
            let due = queue.next().map_or(self.options.resync, |next| next.saturating_duration_since(Instant::now()));
            triggers
                .wait(self.note(&result), if matches!(result, Ok(true)) { PACE } else { due.min(self.options.resync) })
                .await;
        }
    }

    /// Returns whether the pass failed.
    fn note(&self, result: &Result<bool, AgentError>) -> bool {
        if !matches!(result, Err(AgentError::Table(TableError::Changed))) {
            let readiness = result.as_ref().map(drop).map_err(ToString::to_string);
            if let Err(why) = readiness.as_ref().inspect_err(|_| self.metrics.errors.inc())
                && *self.readiness.lock() != readiness
            {
                tracing::warn!("{why}");
            }
            *self.readiness.lock() = readiness;
        }
        result.is_err()
    }

    /// Apart from the passes, so that a slow API server delays no route.
    async fn keep_condition(&self, cluster: &Cluster, condition: &watch::Sender<Condition>) -> Infallible {
        let mut triggers = Triggers::paced(PACE).on(condition.subscribe());
        loop {
            let (now, mut failed) = (condition.borrow().clone().filter(|_| self.options.node_condition), false);
            if let Some((_, outage)) = now.filter(|(shown, outage)| *shown != Some(outage.is_some()))
                && let Err(error) = report::set_condition(cluster, &self.options.node, outage.as_deref()).await
            {
                tracing::warn!(%error, "cannot set the node's condition; retrying");
                failed = true;
            }
            triggers.wait(failed, self.options.resync).await;
        }
    }
}
