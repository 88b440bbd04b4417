//! The webhook's metrics.

use berth_api::kinds::kubevirt::VM;
use berth_api::kinds::pod::POD;
use berth_cluster::Metrics;
use prometheus::{Gauge, GaugeVec, HistogramVec, IntCounterVec};

pub(crate) struct WebhookMetrics {
    pub admissions: IntCounterVec,
    pub duration: HistogramVec,
    pub certificate_expiry: GaugeVec,
    pub ready: Gauge,
}

impl WebhookMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let admissions = metrics.counter(
            "berth_admissions_total",
            &["kind", "outcome"],
            "Admission reviews. The outcome is allowed, or why not: malformed, forbidden, held, unknown_pool, full, quota, paused, not_ready or busy.",
        );
        let duration = metrics.histogram(
            "berth_admission_duration_seconds",
            &["kind"],
            "Time from a review's arrival to its answer.",
        );
        // A counter that appears with its first count hides that count from `rate`.
        for kind in [VM.resource.kind, POD.resource.kind] {
            duration.with_label_values(&[kind]);
            for outcome in berth_core::Cause::ALL.map(berth_core::Cause::word).into_iter().chain(["allowed"]) {
                admissions.with_label_values(&[kind, outcome]);
            }
        }
        let certificate_expiry = metrics.gauge(
            "berth_certificate_expiry_timestamp_seconds",
            &[],
            "When the certificate that the webhook serves expires, in seconds since 1970.",
        );
        let ready = metrics.gauge_alone("berth_webhook_ready", "1 if this replica is ready to serve, else 0.");
        Self { admissions, duration, certificate_expiry, ready }
    }
}
