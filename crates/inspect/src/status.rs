//! `berth status`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use berth_api::Head;
use berth_api::crds::pools;
use berth_api::inquiry::PoolRow;
use berth_cluster::{Cluster, Scope};
use berth_core::{FreeCount, PoolKind, Text, Usage};

use crate::flags::{Format, StatusFlags};
use crate::listing::{Column, Listing};
use crate::object::PoolName;
use crate::output;
use crate::snapshot::Snapshot;
use crate::visible::Visible;

const BAR: usize = 20;

/// It rounds down, so that only a full pool looks full.
fn bar(used: f64) -> String {
    let filled = "#".repeat(BAR.min((used * BAR as f64) as usize));
    format!("[{filled:.<BAR$}] {:>3}%", (used * 100.0) as u64)
}

fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

const USUAL: [Column<PoolRow>; 10] = [
    ("POOL", |row| format!("{}/{}", row.kind, row.name)),
    ("READY", |row| output::yes_or_no(row.ready)),
    ("SIZE", |row| or_blank(row.size.as_ref())),
    ("FREE", |row| or_blank(row.free.as_ref())),
    ("PENDING", |row| row.pending.to_string()),
    ("BOUND", |row| row.bound.to_string()),
    ("OUTSIDE", |row| row.outside.to_string()),
    ("USED", |row| or_blank(row.problem.as_ref().map(|why| why.replace('"', "")).or(row.used().map(bar)))),
    ("SUBNET", |row| or_blank(row.subnet.as_ref())),
    ("GATEWAY", |row| or_blank(row.gateway.as_ref())),
];
const MORE: [Column<PoolRow>; 5] = [
    ("HELD", |row| or_blank(row.held)),
    ("QUOTA", |row| or_blank(row.quota)),
    ("WARNING", |row| or_blank(row.warning.as_ref().map(|why| &why.reason))),
    ("PRIORITY", |row| row.priority.to_string()),
    ("NETWORKS", |row| row.networks.join(",")),
];

/// Scripts read the usual columns by position, so the others come last. A plain table has only those in use.
fn columns(format: Format, rows: &[PoolRow], watches: bool) -> Vec<Column<PoolRow>> {
    let is_shown = |(name, _): &Column<PoolRow>| match *name {
        _ if format != Format::Table => true,
        "HELD" | "QUOTA" => rows.iter().any(|row| row.held.is_some()),
        "WARNING" => watches || rows.iter().any(|row| row.warning.is_some()),
        _ => false,
    };
    let as_number = |column: Column<PoolRow>| -> Column<PoolRow> {
        match column {
            ("USED", _) if format == Format::Csv => {
                ("USED", |row| or_blank(row.used().map(|used| format!("{used:.4}"))))
            }
            column => column,
        }
    };
    USUAL.into_iter().map(as_number).chain(MORE.into_iter().filter(is_shown)).collect()
}

/// The pools that have the labels, by kind and name.
async fn labelled(cluster: &Cluster, selector: &str) -> Result<BTreeSet<(Text, Text)>> {
    let mut all = BTreeSet::new();
    for kind in PoolKind::ALL {
        let scope = Scope::from(pools::resource(kind)).selected(Some(selector)).metadata_only();
        let each = |json: &str| {
            all.extend(serde_json::from_str(json).map(|head: Head| (kind.as_str().into(), head.metadata.name)))
        };
        cluster.list(&scope, each).await.context("cannot list the pools with the labels")?;
    }
    Ok(all)
}

/// A pool's conditions, and who has its values or what its domains have.
fn details(Snapshot { pools, catalog, index }: &Snapshot, row: &PoolRow) -> String {
    let is_it = |key: &berth_core::PoolKey| key.name == row.name && key.kind.as_str() == row.kind;
    let conditions = pools.iter().filter(|object| is_it(&object.key)).flat_map(|object| &object.status.conditions);
    let conditions = conditions.map(|condition| {
        [condition.type_.clone(), condition.status.clone(), condition.reason.clone(), condition.message.clone()]
    });
    let mut text = format!(
        "\n{}/{}\n{}",
        row.kind,
        row.name,
        output::table(["CONDITION", "STATUS", "REASON", "MESSAGE"], conditions)
    );
    if let Some(pool) = catalog.addresses().find(|pool| is_it(&pool.key)) {
        let lines = index.lines_in(&pool.gives.space).filter(|line| pool.gives.ranges.contains(line.entry.number));
        let mut numbers = BTreeMap::<_, BTreeSet<_>>::new();
        for line in lines {
            numbers.entry(&line.entry.holder.namespace).or_default().insert(line.entry.number);
        }
        let mut held = Vec::from_iter(numbers.into_iter().map(|(namespace, numbers)| (namespace, numbers.len())));
        held.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let rows =
            held.iter().map(|(namespace, count)| [namespace.to_string(), count.to_string(), or_blank(row.quota)]);
        text += &if held.is_empty() {
            String::new()
        } else {
            format!("\n{}", output::table(["NAMESPACE", "HELD", "QUOTA"], rows))
        };
    }
    if let Some(pool) = catalog.domains.iter().find(|pool| is_it(&pool.key)) {
        let cells = |(name, usage): (Text, Usage)| {
            [
                name.into(),
                or_blank(usage.size),
                or_blank(usage.free),
                usage.pending.to_string(),
                usage.bound.to_string(),
            ]
        };
        let rows = Usage::by_domain(pool, index).into_iter().map(cells);
        text += &format!("\n{}", output::table(["DOMAIN", "SIZE", "FREE", "PENDING", "BOUND"], rows));
        let skewed =
            pools.iter().find(|object| is_it(&object.key)).and_then(|object| object.spread.most_skewed.as_ref());
        text.extend(skewed.map(|message| format!("\nMost uneven: {}\n", berth_core::escape(message))));
        let cells = |count: &FreeCount| {
            let counted = count.free.map(|_| berth_api::crds::pools::time(count.counted).0);
            let error = count.error.clone().unwrap_or_default();
            [count.cluster.to_string(), count.domain.to_string(), or_blank(count.free), or_blank(counted), error]
        };
        if !pool.gives.counts.is_empty() {
            let head = ["CLUSTER", "DOMAIN", "FREE ADDRESSES", "COUNTED", "ERROR"];
            text += &format!("\n{}", output::table(head, pool.gives.counts.iter().map(cells)));
        }
    }
    text
}

pub async fn status(cluster: &Cluster, namespace: Option<&str>, flags: StatusFlags) -> Result<()> {
    let StatusFlags { pool, selection, output, all_namespaces } = &flags;
    let namespace = namespace.filter(|_| !all_namespaces);
    let visible = Visible::read(cluster, namespace, *all_namespaces).await?;
    let text = pool.join("/");
    let wanted = Some(PoolName::parse(&text)).filter(|_| !pool.is_empty());
    wanted.map(|wanted| wanted.check(&visible.names())).transpose()?;
    let chosen = async |visible: &Visible| {
        let labelled = match &selection.selector {
            Some(selector) => Some(labelled(cluster, selector).await?),
            None => None,
        };
        let has_labels =
            |(kind, name): (&str, &str)| labelled.as_ref().is_none_or(|all| all.contains(&(kind.into(), name.into())));
        anyhow::Ok(visible.pools(namespace, |pool| wanted.is_none_or(|wanted| wanted.is(pool)) && has_labels(pool)))
    };
    let rows = chosen(&visible).await?;
    let if_none = match &visible {
        _ if !visible.names().is_empty() => "No pool has these labels.",
        Visible::All(_) => "There are no pools, so Berth picks nothing.",
        Visible::Own(..) => "No pool serves this namespace, so Berth picks nothing in it.",
    };
    let mut listing = Listing::new(*output, "pools", [&columns(output.output, &rows, selection.watch), &[]], if_none);
    if selection.watch {
        listing.print_changes(rows, |_| None)?;
        let show = async |visible: &Visible| {
            let deleted = |row: &PoolRow| {
                let is_gone = !visible.names().contains(&(&row.kind, &row.name));
                is_gone.then(|| PoolRow { ready: false, problem: Some("deleted".to_owned()), ..row.clone() })
            };
            listing.print_changes(chosen(visible).await?, deleted)
        };
        return visible.watch(cluster, show).await;
    }
    listing.print(&rows)?;
    for row in rows.iter().filter(|_| output.is_table()) {
        match (&visible, &row.warning) {
            (Visible::All(snapshot), _) if wanted.is_some() && !output.no_headers => {
                output::print(&details(snapshot, row))?
            }
            (_, Some(why)) => output::note(&format!("Warning: {}/{}: {}", row.kind, row.name, why.message)),
            _ => {}
        }
    }
    Ok(())
}
