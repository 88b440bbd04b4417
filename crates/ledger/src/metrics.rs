//! The ledger's metrics.

use berth_cluster::Metrics;
use prometheus::{Gauge, IntCounter};

#[derive(Clone)]
pub struct LedgerMetrics {
    pub(crate) writes: IntCounter,
    pub(crate) conflicts: IntCounter,
    pub(crate) retries: IntCounter,
    pub(crate) restores: IntCounter,
    pub(crate) waiting: Gauge,
    pub(crate) shed: IntCounter,
}

impl LedgerMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            writes: metrics
                .counter_alone("berth_ledger_writes_total", "Creates, updates and deletes of Blocks that were sent."),
            conflicts: metrics.counter_alone(
                "berth_ledger_conflicts_total",
                "Writes that found the Block changed by another writer.",
            ),
            retries: metrics.counter_alone(
                "berth_ledger_retries_total",
                "Times that a Block was read again after a conflict or an error.",
            ),
            restores: metrics.counter_alone(
                "berth_ledger_lost_blocks_total",
                "Blocks that were seen to lose entries to a delete or an edit by hand.",
            ),
            waiting: metrics.gauge_alone("berth_admissions_waiting", "Admissions that are waiting for the ledger."),
            shed: metrics.counter_alone(
                "berth_admissions_shed_total",
                "Admissions refused at once because too many were waiting.",
            ),
        }
    }
}
