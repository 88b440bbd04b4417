//! A Prometheus registry that can also describe its metrics, for the reference page.

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TextEncoder};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Described {
    pub name: &'static str,
    pub kind: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

#[derive(Default)]
pub struct Metrics {
    registry: Registry,
    described: Mutex<Vec<Described>>,
}

const SECONDS: [f64; 13] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0];

impl Metrics {
    /// Names and labels are constants, and each is registered once at start-up, so a failure here is a bug.
    fn add<C: Collector + Clone + 'static>(&self, described: Described, metric: prometheus::Result<C>) -> C {
        self.described.lock().push(described);
        let registered = metric.and_then(|metric| self.registry.register(Box::new(metric.clone())).map(|()| metric));
        registered.expect("a well-formed metric that is registered once")
    }

    pub fn counter(&self, name: &'static str, labels: &'static [&'static str], help: &'static str) -> IntCounterVec {
        self.add(Described { name, kind: "counter", labels, help }, IntCounterVec::new(Opts::new(name, help), labels))
    }

    pub fn gauge(&self, name: &'static str, labels: &'static [&'static str], help: &'static str) -> GaugeVec {
        self.add(Described { name, kind: "gauge", labels, help }, GaugeVec::new(Opts::new(name, help), labels))
    }

    pub fn counter_alone(&self, name: &'static str, help: &'static str) -> prometheus::IntCounter {
        self.counter(name, &[], help).with_label_values::<&str>(&[])
    }

    pub fn gauge_alone(&self, name: &'static str, help: &'static str) -> prometheus::Gauge {
        self.gauge(name, &[], help).with_label_values::<&str>(&[])
    }

    /// A histogram of durations in seconds.
    pub fn histogram(&self, name: &'static str, labels: &'static [&'static str], help: &'static str) -> HistogramVec {
        let histogram = HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), labels);
        self.add(Described { name, kind: "histogram", labels, help }, histogram)
    }

    pub fn described(&self) -> Vec<Described> {
        self.described.lock().clone()
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
