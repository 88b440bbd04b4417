//! The agent's metrics.

use berth_cluster::Metrics;
use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec};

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
            wanted: metrics.gauge_alone("berth_routes_wanted", "Pod CIDRs of other nodes that can be routed."),
            present: metrics.gauge_alone("berth_routes_present", "Wanted routes that the table has."),
            failing: metrics.gauge_alone("berth_routes_failing", "Changes that have failed and will be tried again."),
            problems: metrics.gauge(
                "berth_route_problems",
                &["cause"],
                "Pod CIDRs that are not routed: outside the cluster CIDRs, shared by nodes, no_address of that family, or a foreign route in_the_way.",
            ),
            changes,
            errors: metrics.counter_alone("berth_route_errors_total", "Lists and changes of the table that failed."),
        }
    }
}
