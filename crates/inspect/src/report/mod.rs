//! `berth report`: one HTML page that needs nothing else.
//!
//! Everything that users wrote is in one block of JSON, which the page's script only ever shows as text.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use berth_api::crds::pools::PoolObject;
use berth_api::inquiry::{EntryRow, PoolRow};
use berth_cluster::Cluster;
use berth_core::{Catalog, Cell, Index, Standing, SubnetMap, Text, Usage, Value, escape};
use serde_json::{Value as Json, json};

use crate::audit::{self, Audit};
use crate::output;
use crate::snapshot::Snapshot;

/// The page shows this many findings, and as many warnings.
const MAX_FINDINGS: usize = 200;
const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// Counts are in decimal text, since IPv6 overflows JSON's numbers.
fn counts(all: &BTreeMap<Standing, u128>) -> BTreeMap<&'static str, String> {
    all.iter().map(|(standing, count)| (standing.word(), count.to_string())).collect()
}

/// `rows` has the first row of each value in the table of holders.
fn map(SubnetMap { space, subnet, drawn, pools, cells }: &SubnetMap, rows: &BTreeMap<Value, usize>) -> Json {
    let width = cells.first().map_or(1, |cell| cell.numbers.end() - cell.numbers.start() + 1);
    let row = |cell: &Cell| rows.get(&space.value(*cell.numbers.start())).filter(|_| width == 1);
    let mut totals = BTreeMap::<Standing, u128>::new();
    for (standing, count) in cells.iter().flat_map(|cell| &cell.counts) {
        let total = totals.entry(*standing).or_default();
        *total = total.saturating_add(*count);
    }
    let runs = cells.chunk_by(|one, next| one.counts == next.counts && row(next).is_none());
    json!({
        "space": space.to_string(), "subnet": subnet.to_string(), "drawn": drawn.to_string(),
        "pools": Vec::from_iter(pools.iter().map(|key| &key.name)), "totals": counts(&totals),
        "first": cells.first().map(|cell| cell.numbers.start().to_string()), "width": width.to_string(),
        "runs": Vec::from_iter(runs.map(|run| json!([run.len(), counts(&run[0].counts), row(&run[0])]))),
    })
}

/// How many holders of each kind each zone has. A zone that a pool lists is there even if it has none.
fn zones(audit: &Audit) -> Json {
    let listed = audit.snapshot().catalog.domains.iter().flat_map(|pool| &pool.gives.listed);
    let mut zones = BTreeMap::<&Text, BTreeSet<_>>::from_iter(listed.map(|domain| (&domain.name, BTreeSet::new())));
    for object in audit.objects().filter(|object| object.counts_as().is_none()) {
        if let Some(placed) = &object.placed {
            zones.entry(&placed.zone).or_default().insert(object.key());
        }
    }
    let zone = |(name, holders): (&Text, BTreeSet<berth_core::HolderKey>)| {
        let mut kinds = BTreeMap::<String, usize>::new();
        holders.iter().for_each(|key| *kinds.entry(key.kind.to_string()).or_default() += 1);
        json!({"name": name, "count": holders.len(), "kinds": kinds})
    };
    zones.into_iter().map(zone).collect()
}

/// The rows of the table. Most cells repeat, so they are numbers of the words that come with the rows.
fn holders(catalog: &Catalog, index: &Index) -> (Vec<Json>, Vec<Text>) {
    let (mut words, mut numbers) = (Vec::new(), BTreeMap::new());
    let mut word = |text: &str| {
        *numbers.entry(Text::from(text)).or_insert_with(|| {
            words.push(text.into());
            words.len() - 1
        })
    };
    let row = |line| {
        let (state, EntryRow { value, kind, namespace, name, slot, pools, space, time, .. }) =
            (Standing::of_entry(&line), EntryRow::new(catalog, line));
        json!([
            value,
            word(state.word()),
            word(&kind),
            word(&namespace),
            name,
            word(&slot),
            word(&pools.join(", ")),
            word(&space),
            word(&time)
        ])
    };
    (index.lines().map(row).collect(), words)
}

fn first_rows(index: &Index) -> BTreeMap<Value, usize> {
    let mut rows = BTreeMap::new();
    for (at, line) in index.lines().enumerate() {
        rows.entry(line.value()).or_insert(at);
    }
    rows
}

/// In a script element, only `<` can end the JSON or change how it is read.
fn page(data: &Json) -> String {
    let data = escape(&data.to_string()).replace('<', "\\u003c");
    PAGE.replacen("/*STYLE*/", STYLE, 1).replacen("/*SCRIPT*/", SCRIPT, 1).replacen("/*DATA*/", &data, 1)
}

pub async fn report(cluster: &Cluster, settle: Duration) -> Result<()> {
    let audit = audit::run(cluster, settle).await?;
    let Snapshot { pools, catalog, index } = audit.snapshot();
    let usages = Usage::of_all(catalog, index);
    let pool = |object: &PoolObject| {
        let row = PoolRow::new(object, catalog, *usages.get(&object.key).unwrap_or(&Usage::NONE), None);
        json!({"used": row.used(), "row": row})
    };
    let (holders, words) = holders(catalog, index);
    let rows = first_rows(index);
    output::print_own(&page(&json!({
        "made": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        "cluster": cluster.host(),
        "pools": Vec::from_iter(pools.iter().map(pool)),
        "maps": Vec::from_iter(catalog.maps(index).iter().map(|subnet| map(subnet, &rows))),
        "zones": zones(&audit),
        "findings": Vec::from_iter(audit.findings.iter().take(MAX_FINDINGS)),
        "warnings": Vec::from_iter(audit.warnings.iter().take(MAX_FINDINGS)),
        "findingCount": audit.findings.len(),
        "warningCount": audit.warnings.len(),
        "holders": holders,
        "words": words,
    })))
}
