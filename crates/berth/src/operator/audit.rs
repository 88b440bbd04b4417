//! `berth audit`. It reads objects as the rest of Berth does, and shares none of the reconciler's judgement.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_api::adapter::{ADAPTERS, VMI, report};
use berth_api::{Head, Resource};
use berth_cluster::{Cluster, Scope};
use berth_core::{Carried, HolderKey, Kind, Labels, Line, Report, Role, Sighting, Text, Thing, Value};
use serde::Serialize;
use serde_json::json;

use super::{Books, connect};
use crate::cli::{Format, ReaderFlags};
use crate::output;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Finding {
    problem: &'static str,
    value: String,
    space: String,
    holders: Vec<String>,
}

impl Finding {
    fn new<'a>(problem: &'static str, value: &Value, holders: impl IntoIterator<Item = &'a HolderKey>) -> Self {
        let holders = holders.into_iter().map(ToString::to_string).collect();
        Self { problem, value: value.to_string(), space: value.space.to_string(), holders }
    }
}

/// One reading of the cluster. Its lists are of different moments, so it can show a problem that never was.
struct Reading {
    books: Books,
    /// Each object under every holder that it speaks for.
    objects: BTreeMap<HolderKey, Vec<Sighting>>,
    namespaces: BTreeMap<Text, Labels>,
    reports: Vec<Report>,
}

impl Reading {
    async fn take(cluster: &Cluster) -> Result<Self> {
        let (books, mut namespaces) = (Books::read(cluster).await?, BTreeMap::new());
        let (mut objects, mut reports) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for adapter in ADAPTERS {
            let each = |json: &str| {
                reports.extend((adapter.resource == VMI.resource).then(|| report::read(json)).flatten());
                for object in adapter.sight(json).into_iter().filter_map(|seen| seen.sighting) {
                    for key in [Some(object.key()), object.guest_key(), object.nameless_key()].into_iter().flatten() {
                        objects.entry(key).or_default().push(object.clone());
                    }
                }
            };
            let listed = cluster.list(&adapter.resource.into(), each).await;
            listed.with_context(|| format!("cannot list every {}", adapter.holder))?;
        }
        let each = |json: &str| {
            let head = serde_json::from_str(json);
            namespaces.extend(head.map(|Head { metadata }| (metadata.name.clone(), metadata.label_set())));
        };
        cluster
            .list(&Scope::from(Resource::NAMESPACE).metadata_only(), each)
            .await
            .context("cannot list namespaces")?;
        Ok(Self { books, objects, namespaces, reports })
    }

    fn of(&self, key: &HolderKey) -> impl Iterator<Item = &Sighting> + use<'_> {
        self.objects.get(key).into_iter().flatten()
    }

    fn is_in_use(&self, line: Line<'_>) -> bool {
        let (holder, value) = (&line.entry.holder, line.value());
        let uses = |object: &Sighting| {
            let running_pod = object.kind == Kind::POD && Some(&object.uid) == holder.uid.as_ref();
            object.slot_of(&value).is_some() || object.opaque || running_pod
        };
        let awaits_pod =
            holder.key().ordinal().filter(|_| holder.kind == Kind::STATEFUL_SET).is_some_and(|(set, ordinal)| {
                let stays =
                    !self.books.catalog.covering(&value).next().is_some_and(|pool| pool.gives.release_on_scale_down);
                self.of(&set)
                    .any(|set| stays || matches!(&set.role, Role::Set(ordinals) if ordinals.contains(&ordinal)))
            });
        let is_spare_seat = value.space.domain().is_some()
            && holder.name.exact().is_some()
            && self.values(&holder.key()).any(|other| other.space == value.space && other.number < value.number);
        (self.of(&holder.key()).any(uses) || awaits_pod) && !is_spare_seat
    }

    fn values<'a>(&'a self, key: &'a HolderKey) -> impl Iterator<Item = Value> {
        self.books.index.lines_of(key).map(|line| line.value())
    }

    fn has_entry(&self, object: &Sighting, fits: impl Fn(&Value) -> bool) -> bool {
        [Some(object.key()), object.nameless_key()]
            .iter()
            .flatten()
            .any(|key| self.values(key).any(|value| fits(&value)))
    }

    /// `None` for an address on a network that no pool serves.
    fn locate(&self, object: &Sighting, carried: &Carried) -> Option<Value> {
        match &carried.thing {
            Thing::Mac(mac) => Some(Value::mac(*mac)),
            Thing::Ip(ip, link) => self.books.catalog.locate(link, *ip, &object.ip_choice),
        }
    }

    fn missing_seat(&self, object: &Sighting) -> Option<Value> {
        let (placed, key) = (object.placed.as_ref().filter(|_| object.guest_key().is_none())?, object.key());
        let pools = self.books.catalog.domains_for(
            &key.kind,
            &placed.labels,
            self.namespaces.get(&key.namespace)?,
            &placed.choice,
        );
        let pool = pools.into_iter().find(|pool| pool.counts(&placed.zone))?;
        (!self.has_entry(object, |value| value.space.domain() == Some(&placed.zone)))
            .then(|| pool.space(&placed.zone).value(0))
    }

    fn is_one_migration(&self, holders: &BTreeSet<HolderKey>) -> bool {
        let migrations = |key| self.of(key).flat_map(|object| &object.migrations).collect::<BTreeSet<_>>();
        matches!(Vec::from_iter(holders)[..], [one, other] if !migrations(one).is_disjoint(&migrations(other)))
    }

    /// Addresses that guests use, and that a pool could give to another.
    fn warnings(&self) -> BTreeSet<Finding> {
        let Books { catalog, index, .. } = &self.books;
        let values = self
            .reports
            .iter()
            .flat_map(|report| report.own(|_| false).filter_map(move |own| Some((own.value(catalog)?, report))));
        let givable = |value: &Value| catalog.covering(value).any(|pool| pool.gives.givable.contains(value.number));
        let open = values.filter(|(value, _)| givable(value) && index.holding(value).next().is_none());
        open.map(|(value, report)| Finding::new("reported", &value, [&report.holder.key()])).collect()
    }

    fn findings(&self) -> BTreeSet<Finding> {
        let leaked = self.books.index.lines().filter(|line| !self.is_in_use(*line));
        let mut findings: BTreeSet<_> =
            leaked.map(|line| Finding::new("leak", &line.value(), [&line.entry.holder.key()])).collect();
        let mut carriers = BTreeMap::<Value, BTreeSet<HolderKey>>::new();
        for object in self.objects.iter().flat_map(|(key, all)| all.iter().filter(move |object| object.key() == *key)) {
            findings.extend(self.missing_seat(object).map(|seat| Finding::new("unrecorded", &seat, [&object.key()])));
            for value in object
                .carried
                .iter()
                .filter(|carried| carried.adoptable)
                .filter_map(|carried| self.locate(object, carried))
            {
                let recorded = self.has_entry(object, |own| *own == value);
                // A launcher pod's values are its VM's, unless it was given them itself.
                let guest = object.guest_key().filter(|_| !recorded);
                if !recorded && guest.is_none() {
                    findings.insert(Finding::new("unrecorded", &value, [&object.key()]));
                }
                carriers.entry(value).or_default().insert(guest.unwrap_or_else(|| object.key()));
            }
        }
        let shared = carriers.iter().filter(|(_, holders)| holders.len() > 1 && !self.is_one_migration(holders));
        findings.extend(shared.map(|(value, holders)| Finding::new("duplicate", value, holders)));
        findings
    }
}

/// Only what every reading shows is reported, so work in progress is no finding.
pub async fn audit(settle: Duration, flags: ReaderFlags) -> Result<ExitCode> {
    let (cluster, started) = (connect(flags.cluster).await?, Instant::now());
    let mut reading = Reading::take(&cluster).await?;
    let (mut findings, mut readings) = (reading.findings(), 1);
    // Waiting mends no duplicate, so a second reading is enough for those.
    while started.elapsed() < settle && findings.iter().any(|finding| finding.problem != "duplicate" || readings < 2) {
        if readings == 3 {
            eprintln!("Waiting up to {} s for {} findings to settle.", settle.as_secs(), findings.len());
        }
        tokio::time::sleep((started.elapsed() / 4).clamp(Duration::from_millis(500), Duration::from_secs(10))).await;
        reading = Reading::take(&cluster).await?;
        (findings, readings) = (&findings & &reading.findings(), readings + 1);
    }
    let (entries, warnings) = (reading.books.index.lines().count(), reading.warnings());
    let cells = |found: &Finding| {
        [found.problem.to_owned(), found.value.clone(), found.space.clone(), found.holders.join(", ")]
    };
    output::print(&match flags.output {
        Format::Json => output::json(&json!({"entries": entries, "findings": findings, "warnings": warnings}))?,
        Format::Table if findings.is_empty() => {
            format!("No duplicates, leaks or unrecorded values. Entries: {entries}.\n")
        }
        Format::Table => output::table(["PROBLEM", "VALUE", "SPACE", "HOLDERS"], findings.iter().map(cells)),
    })?;
    for Finding { value, holders, .. } in warnings.iter().filter(|_| flags.output == Format::Table) {
        output::print(&format!(
            "Warning: {} reports {value}, which lies in a pool and has no entry.\n",
            holders.concat()
        ))?;
    }
    Ok(ExitCode::from(u8::from(!findings.is_empty())))
}
