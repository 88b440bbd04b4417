//! The metrics of the agent and of the cloud's routes.

use berth_cluster::Metrics;
use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec};

use crate::plan::{Cause, Problem};

pub(crate) struct RouteMetrics {
    pub wanted: Gauge,
    pub present: Gauge,
    pub failing: Gauge,
    pub problems: GaugeVec,
    pub changes: IntCounterVec,
    pub errors: IntCounter,
}

/// Registers the agent's metrics without an agent, to describe them.
pub fn describe_metrics(metrics: &Metrics) {
    RouteMetrics::new(metrics);
}

impl RouteMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let changes =
            metrics.counter("berth_route_changes_total", &["action"], "Routes changed: add, replace or remove.");
        ["add", "replace", "remove"].iter().for_each(|action| changes.with_label_values(&[action]).reset());
        Self {
            wanted: metrics.gauge_alone("berth_routes_wanted", "Routes that are wanted: to each other node, or in a cloud to each node in each table."),
            present: metrics.gauge_alone("berth_routes_present", "Wanted routes that the table has."),
            failing: metrics.gauge_alone("berth_routes_failing", "Changes that have failed and will be tried again."),
            problems: metrics.gauge(
                "berth_route_problems",
                &["cause"],
                "Pod CIDRs that are not routed: outside the cluster CIDRs, shared by nodes, no_address of that family or no instance, or a foreign route in_the_way.",
            ),
            changes,
            errors: metrics.counter_alone("berth_route_errors_total", "Lists and changes of the table that failed."),
        }
    }

    pub fn show(&self, wanted: usize, present: usize, problems: &[Problem]) {
        self.wanted.set(wanted as f64);
        self.present.set(present as f64);
        for cause in Cause::ALL {
            let count = problems.iter().filter(|problem| problem.cause == cause).count();
            self.problems.with_label_values(&[cause.words().0]).set(count as f64);
        }
    }

    pub fn stand_down(&self) {
        self.show(0, 0, &[]);
        self.failing.set(0.0);
    }
}

pub(crate) struct CloudMetrics {
    pub active: Gauge,
    pub calls: IntCounterVec,
}

/// Registers the metrics that only the cloud's routes have, to describe them.
pub fn describe_cloud_metrics(metrics: &Metrics) {
    CloudMetrics::new(metrics);
}

impl CloudMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            active: metrics.gauge_alone(
                "berth_cloud_routes_active",
                "1 if this replica leads, and its last list of the route tables worked.",
            ),
            calls: metrics.counter(
                "berth_cloud_calls_total",
                &["action", "outcome"],
                "Calls to EC2: ok, throttled, credentials, denied, full, outdated, unreachable or failed.",
            ),
        }
    }
}
