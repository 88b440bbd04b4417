//! Tells of each pass: in the log, in metrics, in Events and in the node's condition.

use std::collections::BTreeSet;
use std::fmt;

use berth_api::Resource;
use berth_cluster::{ApiError, Cluster, Events, PatchKind, Scope, Subject};
use serde_json::json;

use crate::metrics::RouteMetrics;
use crate::plan::{Cause, NETWORK_UNAVAILABLE, Peer, Plan, Problem};
use crate::steps::Tried;
use crate::table::TableError;

/// Every agent sees a node's bad CIDR. Only its own and this many others raise an Event.
const REPORTERS: usize = 3;
/// Events of one reason in one pass. A link that goes down fails every route.
pub(crate) const MAX_EVENTS: usize = 10;
pub(crate) const FAILED: &str = "FailedToCreateRoute";
pub(crate) const NO_CIDR: &str = "the node has no pod CIDR";

pub(crate) struct Reporter<'a> {
    pub metrics: &'a RouteMetrics,
    pub events: &'a Events,
    pub known: BTreeSet<Problem>,
}

pub(crate) fn reason(cause: Cause) -> &'static str {
    if cause == Cause::InTheWay { "RouteInTheWay" } else { "BadPodCIDR" }
}

/// What a dry run prints.
pub(crate) fn preview(lines: impl Iterator<Item = String>, present: usize, wanted: usize) -> String {
    lines.chain([format!("{present} of {wanted} routes are in place.")]).map(|line| line + "\n").collect()
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.steps.iter().map(ToString::to_string).chain(self.problems.iter().map(ToString::to_string));
        f.write_str(&preview(lines, self.present, self.wanted))
    }
}

pub(crate) fn subject(peer: &Peer) -> Subject {
    Subject {
        resource: Resource::NODE,
        namespace: Default::default(),
        name: peer.name.clone(),
        uid: Some(peer.uid.clone()),
    }
}

impl Reporter<'_> {
    pub fn plan(&mut self, local: &Peer, peers: &[Peer], plan: &Plan) {
        self.metrics.show(plan.wanted, plan.present, &plan.problems);
        let before = std::mem::replace(&mut self.known, plan.problems.iter().cloned().collect());
        let troubled: BTreeSet<_> = plan.problems.iter().map(|problem| &problem.node).collect();
        let reports =
            peers.iter().filter(|peer| !troubled.contains(&peer.name)).take(REPORTERS).any(|peer| peer == local);
        for (nth, problem) in self.known.difference(&before).enumerate() {
            tracing::warn!("{problem}");
            let about = match problem.cause {
                Cause::InTheWay => Some(local),
                _ => peers.iter().find(|peer| peer.name == problem.node).filter(|peer| reports || *peer == local),
            };
            if let Some(about) = about.filter(|_| nth < MAX_EVENTS) {
                self.events.warn(subject(about), reason(problem.cause), &problem.cidr.to_string(), problem.to_string());
            }
        }
    }

    pub fn steps(&self, local: &Peer, tried: &[Tried]) {
        let mut told = 0;
        for (step, result, repeated) in tried {
            match result {
                Ok(()) => {
                    tracing::info!("{step}");
                    self.metrics.changes.with_label_values(&[step.parts().0]).inc();
                }
                Err(TableError::Changed) => {}
                Err(error) => {
                    self.metrics.errors.inc();
                    if !repeated && told < MAX_EVENTS {
                        tracing::warn!(%error, "cannot {step}; retrying");
                        self.events.warn(subject(local), FAILED, &step.to_string(), format!("cannot {step}: {error}"));
                        told += 1;
                    }
                }
            }
        }
    }
}

/// Why the node's pods have no network, if they have none. One unreachable peer must not taint every other node.
pub(crate) fn outage(local: &Peer, plan: &Plan) -> Option<String> {
    match plan.problems.iter().find(|problem| problem.node == local.name) {
        _ if local.cidrs.is_empty() => Some(NO_CIDR.to_owned()),
        Some(problem) => Some(problem.to_string()),
        None => (plan.wanted > 0 && plan.present == 0).then(|| "no route to another node could be made".to_owned()),
    }
}

pub(crate) async fn set_condition(cluster: &Cluster, node: &str, outage: Option<&str>) -> Result<(), ApiError> {
    let (status, reason) = if outage.is_some() { ("True", "NoRouteCreated") } else { ("False", "RouteCreated") };
    let (message, now) = (outage.unwrap_or("Berth has made the node's routes"), berth_api::now());
    let condition = json!({
        "type": NETWORK_UNAVAILABLE, "status": status, "reason": reason, "message": message,
        "lastHeartbeatTime": now, "lastTransitionTime": now,
    });
    let (scope, patch) = (Scope::from(Resource::NODE).metadata_only(), json!({"status": {"conditions": [condition]}}));
    cluster.patch(scope, &[node, "status"], PatchKind::Strategic, &patch).await.map(drop)
}
