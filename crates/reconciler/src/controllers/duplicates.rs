//! Reports values that several live holders carry. Berth picks no such value, but it can find one or be told to allow
//! one.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use berth_cluster::{Caches, Subject, Triggers};
use berth_core::{Entry, Holder, Locator, Observed, Text, Value};
use berth_ledger::LedgerReader;

use crate::controllers::Reporter;
use crate::engine::EngineReader;
use crate::metrics::RESOURCES;

const PACE: Duration = Duration::from_millis(500);
const MAX_SERIES: usize = 1000;

/// A holder whose objects carry a value that another has too.
#[derive(Clone)]
struct Carrier {
    entry: Entry,
    running: bool,
    migrations: Vec<Text>,
}

fn are_rivals(one: &Entry, other: &Entry) -> bool {
    one.rivals(&other.holder, &other.slot, &other.group)
}

impl Carrier {
    /// Whether the two are on one wire, and are not the two ends of one migration.
    fn clashes_with(&self, other: &Self) -> bool {
        are_rivals(&self.entry, &other.entry) && !self.migrations.iter().any(|uid| other.migrations.contains(uid))
    }
}

pub(crate) struct Duplicates<'a> {
    pub caches: &'a Caches,
    pub ledger: LedgerReader<'a>,
    pub engine: EngineReader<'a>,
    /// Also export duplicate MACs under KubeMacPool's metric name.
    pub as_kubemacpool: bool,
    pub report: Reporter<'a>,
}

impl Duplicates<'_> {
    /// `all` are the value's entries. A pod that has one of them does not also carry the value for a VM.
    fn carrier(&self, value: &Value, entry: &Entry, all: &[Entry]) -> Option<Carrier> {
        let (key, catalog, namespace) = (
            entry.holder.key(),
            self.caches.pools().catalog.clone(),
            self.caches.namespace(&entry.holder.namespace).unwrap_or_default(),
        );
        self.engine.observations(&key, |observations| {
            let locator = Locator::new(&catalog, &namespace, &key, observations);
            let is_own =
                |object: &&Observed| object.key() == key || all.iter().all(|other| !other.holder.is(&object.holder));
            let carries = |object: &&Observed| locator.find(object, value, &entry.slot).is_some();
            let carrying: Vec<&Observed> = observations.iter().copied().filter(is_own).filter(carries).collect();
            let running = carrying.iter().any(|observed| observed.is_running());
            let migrations = observations.iter().flat_map(|observed| observed.migrations.iter().cloned()).collect();
            (!carrying.is_empty()).then(|| Carrier { entry: entry.clone(), running, migrations })
        })
    }

    fn find(&self) -> BTreeMap<Value, Vec<Carrier>> {
        let shared: Vec<(Value, Vec<Entry>)> = self.ledger.read(|index| {
            let blocks = index.blocks().filter(|(id, ..)| id.space.domain().is_none());
            let runs = blocks.flat_map(|(id, _, block)| {
                block.entries.chunk_by(|a, b| a.number == b.number).map(move |run| (id, run))
            });
            let bound = |run: &[Entry]| run.iter().filter(|entry| entry.is_bound()).cloned().collect();
            let is_contested = |run: &[Entry]| run.iter().any(|one| run.iter().any(|other| are_rivals(one, other)));
            runs.filter(|(_, run)| run.len() > 1 && is_contested(run))
                .map(|(id, run)| (id.space.value(run[0].number), bound(run)))
                .collect()
        });
        let live = shared.into_iter().filter_map(|(value, entries)| {
            let all: Vec<_> = entries.iter().filter_map(|entry| self.carrier(&value, entry, &entries)).collect();
            let clashing: Vec<_> =
                all.iter().filter(|one| all.iter().any(|other| one.clashes_with(other))).cloned().collect();
            (!clashing.is_empty()).then_some((value, clashing))
        });
        live.collect()
    }

    fn announce(&self, value: &Value, holder: &Holder, all: &[Carrier]) {
        let others = all.iter().map(|other| &other.entry.holder).filter(|other| *other != holder);
        let Some(other) = others.min_by_key(|other| other.namespace != holder.namespace) else { return };
        let other = other.told_to(&holder.namespace);
        tracing::warn!(%value, holder = %holder, "duplicate");
        if let Some(subject) = Subject::holder(holder) {
            self.report.events.warn(
                subject,
                "Duplicate",
                &value.to_string(),
                format!("{value} is also held by {other}; give one of them another value"),
            );
        }
    }

    pub(crate) async fn run(&self) -> Infallible {
        let (mut triggers, mut known) = (Triggers::paced(PACE).on(self.engine.progress()), BTreeSet::new());
        let mut series = BTreeSet::new();
        loop {
            let found = triggers.timed(|| self.find());
            let pairs = found
                .iter()
                .flat_map(|(value, all)| all.iter().map(|carrier| (value.clone(), carrier.entry.holder.clone())))
                .collect();
            let before: BTreeSet<(Value, Holder)> = std::mem::replace(&mut known, pairs);
            for (value, holder) in known.difference(&before) {
                self.announce(value, holder, &found[value]);
            }
            for (value, holder) in before.difference(&known) {
                if let Some(subject) = Subject::holder(holder) {
                    self.report.events.inform(
                        subject,
                        "DuplicateResolved",
                        &value.to_string(),
                        format!("{value} is no longer held twice"),
                    );
                }
            }
            for resource in RESOURCES.into_iter().filter(|resource| *resource != "seat") {
                let count = found.keys().filter(|value| value.space.resource() == resource).count();
                self.report.metrics.duplicates.with_label_values(&[resource]).set(count as f64);
            }
            if self.as_kubemacpool {
                series = self.export_collisions(&found, &series);
            }
            triggers.wait(false, Duration::from_secs(600)).await;
        }
    }

    /// Returns the MACs that now have a series.
    fn export_collisions(&self, found: &BTreeMap<Value, Vec<Carrier>>, before: &BTreeSet<String>) -> BTreeSet<String> {
        let gauge = &self.report.metrics.kubemacpool_collisions;
        let running = |(value, all): (&Value, &Vec<Carrier>)| {
            Some((value.as_mac()?.to_string(), all.iter().filter(|one| one.running).count()))
        };
        let collisions: BTreeMap<_, _> =
            found.iter().filter_map(running).filter(|(_, count)| *count > 1).take(MAX_SERIES).collect();
        for mac in before.iter().filter(|mac| !collisions.contains_key(*mac)) {
            let _ = gauge.remove_label_values(&[mac]);
        }
        collisions.iter().for_each(|(mac, count)| gauge.with_label_values(&[mac]).set(*count as f64));
        collisions.into_keys().collect()
    }
}

#[cfg(test)]
mod tests {
    use berth_core::Space;

    use super::*;

    fn carrier(holder: &str, subnet: &str, migration: Option<&str>) -> Carrier {
        let line = format!("02:00:00:00:00:01 bound {holder} - n1 2026-01-01T00:00:00Z 1 group={subnet}");
        Carrier {
            entry: Entry::parse(&line, &Space::Mac).unwrap(),
            running: true,
            migrations: Vec::from_iter(migration.map(Text::from)),
        }
    }

    #[test]
    fn two_holders_clash_unless_they_are_one_or_on_two_subnets_or_the_ends_of_a_migration() {
        let web = carrier("VirtualMachine/a/web", "lab", Some("move"));
        for (other, clashes) in [
            (carrier("VirtualMachine/b/web", "lab", None), true),
            (carrier("VirtualMachine/b/web", "-", Some("another")), true),
            (carrier("VirtualMachine/b/web", "shop", None), false),
            (carrier("VirtualMachine/b/web", "lab", Some("move")), false),
            (carrier("VirtualMachineInstance/a/web", "lab", None), false),
        ] {
            assert_eq!([web.clashes_with(&other), other.clashes_with(&web)], [clashes; 2], "{:?}", other.entry);
        }
    }
}
