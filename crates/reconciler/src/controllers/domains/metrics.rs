//! The metrics of each domain.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use berth_cluster::Metrics;
use berth_core::{Domains, Index, Pool, PoolKey, Skew, Text, Usage, escape};
use parking_lot::Mutex;
use prometheus::{GaugeVec, IntCounterVec};

/// A tenant can name any zone in a pool that lists none. Past this many, domains share the label `other`.
const MAX_DOMAIN_SERIES: usize = 1000;

/// A pool, a domain, its seats, and the clusters that it is cooling for.
type Figures = (Text, Text, u64, usize);

/// The seats that are taken, by pool and domain.
pub(crate) type Seats = BTreeMap<(Text, Text), u64>;

pub(crate) fn seats(pools: &[Pool<Domains>], index: &Index) -> Seats {
    let usages =
        pools.iter().flat_map(|pool| Usage::by_domain(pool, index).into_iter().map(move |usage| (pool, usage)));
    usages
        .map(|(pool, (domain, usage))| ((pool.key.name.clone(), domain), usage.pending + usage.bound + usage.outside))
        .collect()
}

pub(crate) struct DomainMetrics {
    seats: GaugeVec,
    cooling: GaugeVec,
    skew: GaugeVec,
    placements: IntCounterVec,
    failures: IntCounterVec,
    replacements: IntCounterVec,
    counted: Mutex<BTreeSet<(Text, Text)>>,
    reported: Mutex<Vec<Figures>>,
}

impl DomainMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        const DOMAIN: &[&str] = &["pool", "domain"];
        Self {
            seats: metrics.gauge("berth_domain_seats", DOMAIN, "Workloads in the domain, pending or bound."),
            cooling: metrics.gauge("berth_domain_cooling", DOMAIN, "Clusters for which the domain is cooling down."),
            skew: metrics.gauge(
                "berth_domain_skew",
                &["pool"],
                "How many more workloads one domain has than another, for the controller where that is the most.",
            ),
            placements: metrics.counter("berth_domain_placements_total", DOMAIN, "Stored workloads for which Berth chose the domain."),
            failures: metrics.counter(
                "berth_domain_failures_total",
                &["pool", "domain", "cause"],
                "Workloads that failed in the domain: timeout, no_node, health_check, failure_reason, vm_create_failed, cloudstack or unschedulable.",
            ),
            replacements: metrics.counter(
                "berth_domain_replacements_total",
                &["pool", "domain", "action"],
                "Failed workloads that Berth acted on: remediated, deleted or moved.",
            ),
            counted: Mutex::default(),
            reported: Mutex::default(),
        }
    }

    fn label<'a>(&self, pool: &Text, domain: &'a Text) -> Cow<'a, str> {
        let (mut counted, pair) = (self.counted.lock(), (pool.clone(), domain.clone()));
        if counted.len() >= MAX_DOMAIN_SERIES && !counted.contains(&pair) {
            return "other".into();
        }
        counted.insert(pair);
        escape(domain)
    }

    pub fn placed(&self, pool: &Text, domain: &Text) {
        self.placements.with_label_values(&[pool, &*self.label(pool, domain)]).inc();
    }

    pub fn failed(&self, pool: &Text, domain: &Text, cause: &str) {
        self.failures.with_label_values(&[pool, &*self.label(pool, domain), cause]).inc();
    }

    pub fn replaced(&self, pool: &Text, domain: &Text, action: &str) {
        self.replacements.with_label_values(&[pool, &*self.label(pool, domain), action]).inc();
    }

    pub fn report_skews(&self, skews: &BTreeMap<PoolKey, Skew>) {
        self.skew.reset();
        skews.iter().for_each(|(key, skew)| self.skew.with_label_values(&[&key.name]).set(skew.by as f64));
    }

    /// Sets the gauges of the fullest of these domains, and removes those of all others.
    pub fn report(&self, pools: &[Pool<Domains>], seats: &Seats, now: u64) {
        let mut all: BTreeMap<_, _> = seats.iter().map(|(place, seats)| (place.clone(), (*seats, 0))).collect();
        for pool in pools {
            for cooling in &pool.gives.health.cooling {
                all.entry((pool.key.name.clone(), cooling.domain.clone())).or_default().1 +=
                    usize::from(now < cooling.until);
            }
        }
        let mut figures: Vec<Figures> =
            all.into_iter().map(|((pool, domain), (seats, cooling))| (pool, domain, seats, cooling)).collect();
        figures.sort_by_key(|(.., seats, cooling)| Reverse((*cooling, *seats)));
        figures.truncate(MAX_DOMAIN_SERIES);
        figures.iter_mut().for_each(|(_, domain, ..)| *domain = escape(domain).into());
        let mut reported = self.reported.lock();
        let present: BTreeSet<_> = figures.iter().map(|(pool, domain, ..)| (pool, domain)).collect();
        for (pool, domain, ..) in reported.iter().filter(|(pool, domain, ..)| !present.contains(&(pool, domain))) {
            let _ = [&self.seats, &self.cooling].map(|gauge| gauge.remove_label_values(&[pool, domain]));
        }
        for (pool, domain, seats, cooling) in &figures {
            self.seats.with_label_values(&[pool, domain]).set(*seats as f64);
            self.cooling.with_label_values(&[pool, domain]).set(*cooling as f64);
        }
        *reported = figures;
    }
}
