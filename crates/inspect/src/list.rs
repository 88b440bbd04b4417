//! `berth list`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use berth_api::Head;
use berth_api::inquiry::EntryRow;
use berth_api::kinds::kubevirt::launcher::owning_vm;
use berth_api::kinds::{ADAPTERS, resource_of};
use berth_cluster::{Cluster, Scope};
use berth_core::{Holder, HolderKey, PoolKind, Space};

use crate::flags::{Format, ListFlags, OutputFlags};
use crate::listing::Listing;
use crate::object::PoolName;
use crate::output;
use crate::sheet::export::export;
use crate::visible::Visible;

pub fn listing(flags: OutputFlags, if_none: &str) -> Listing<EntryRow> {
    Listing::<EntryRow>::new(
        flags,
        "entries",
        [
            &[
                ("VALUE", |row| row.value.clone()),
                ("STATE", |row| row.state.to_string()),
                ("HOLDER", EntryRow::holder),
                ("SLOT", |row| row.slot.to_string()),
                ("POOL", |row| row.pools.join(",")),
                ("SPACE", |row| row.space.clone()),
                ("TIME", |row| row.time.clone()),
            ],
            &[
                ("UID", |row| row.uid.clone().unwrap_or_default().into()),
                ("OUTSIDE", |row| output::yes_or_no(row.outside)),
            ],
        ],
        if_none,
    )
}

pub fn key_of(row: &EntryRow) -> Option<HolderKey> {
    row.holder().parse().ok().map(|holder: Holder| holder.key())
}

/// The holders of these rows whose objects have the labels.
async fn labelled(
    cluster: &Cluster,
    rows: &[EntryRow],
    namespace: Option<&str>,
    selector: &str,
) -> Result<BTreeSet<HolderKey>> {
    let holders = rows.iter().filter_map(|row| row.holder().parse::<Holder>().ok());
    let (resources, mut keys) =
        (BTreeSet::from_iter(holders.filter_map(|holder| resource_of(&holder.kind))), BTreeSet::new());
    for adapter in ADAPTERS.iter().filter(|adapter| resources.contains(&adapter.resource)) {
        let scope =
            Scope::within(adapter.resource, namespace.unwrap_or_default()).selected(Some(selector)).metadata_only();
        // The VMI of a VM has the labels of its template, and not the VM's.
        let each = |json: &str| {
            let meta = serde_json::from_str(json)
                .ok()
                .map(|head: Head| head.metadata)
                .filter(|meta| owning_vm(meta).is_none());
            keys.extend(meta.map(|meta| meta.holder(adapter.holder.clone()).key()));
        };
        cluster.choose_version(adapter.resource, None).await?;
        cluster
            .list(&scope, each)
            .await
            .with_context(|| format!("cannot list each {} with the labels", adapter.holder))?;
    }
    Ok(keys)
}

fn kind_of(row: &EntryRow) -> PoolKind {
    match row.space.parse() {
        Ok(Space::Mac) => PoolKind::Mac,
        Ok(Space::Ip { .. }) => PoolKind::Ip,
        _ => PoolKind::Domain,
    }
}

/// Tells a row that is gone from one that has changed, has got its name, or is only no longer chosen.
fn removal(all: &[EntryRow]) -> impl Fn(&EntryRow) -> Option<EntryRow> {
    let held = BTreeSet::from_iter(all.iter().map(|row| (&row.space, &row.value, row.holder())));
    move |row| {
        let start = row.holder().trim_end_matches('*').to_owned();
        let is_it = |(space, value, holder): &&(&String, &String, String)| {
            (*space, *value) == (&row.space, &row.value)
                && (*holder == start || row.name.ends_with('*') && holder.starts_with(&start))
        };
        let is_held = held.range((&row.space, &row.value, start.clone())..).next().filter(is_it).is_some();
        (!is_held).then(|| EntryRow { state: "removed".into(), ..row.clone() })
    }
}

pub async fn list(cluster: &Cluster, namespace: Option<&str>, flags: ListFlags) -> Result<()> {
    let ListFlags { pool, state, outside, all_namespaces, selection, output } = &flags;
    let (namespace, is_sheet) = (namespace.filter(|_| !all_namespaces), output.output == Format::Csv);
    ensure!(!(is_sheet && selection.watch), "a sheet cannot be watched; leave out --watch or -o csv");
    let visible = Visible::read(cluster, namespace, *all_namespaces).await?;
    let namespace = if let Visible::Own(tenant, _) = &visible { Some(&**tenant) } else { namespace };
    let wanted = pool.as_deref().map(PoolName::parse);
    let is_in_pool = |row: &EntryRow| {
        wanted.is_none_or(|wanted| row.pools.iter().any(|name| wanted.is((kind_of(row).as_str(), name))))
    };
    // The entries of a deleted pool still have its name.
    if let Some(wanted) = wanted.filter(|_| !visible.entries(None).iter().any(is_in_pool)) {
        wanted.check(&visible.names())?;
    }
    let chosen = async |visible: &Visible| {
        let mut rows = visible.entries(namespace);
        rows.retain(|row| {
            is_in_pool(row) && state.as_ref().is_none_or(|state| row.state == state) && (row.outside || !outside)
        });
        if let Some(selector) = &selection.selector {
            let keys = labelled(cluster, &rows, namespace, selector).await?;
            rows.retain(|row| key_of(row).is_some_and(|key| keys.contains(&key)));
        }
        anyhow::Ok(rows)
    };
    let rows = chosen(&visible).await?;
    if let (Visible::All(snapshot), true) = (&visible, is_sheet) {
        let rows = BTreeSet::from_iter(rows);
        let lines = Vec::from_iter(
            snapshot.index.lines().filter(|line| rows.contains(&EntryRow::new(&snapshot.catalog, *line))),
        );
        return output::print_exactly(&export(cluster, snapshot, &lines, !output.no_headers).await?);
    }
    if is_sheet {
        output::note("Note: these are the rows of the table. The sheet that berth import csv reads takes more rights.");
    }
    let mut listing = listing(*output, "No entries.");
    if !selection.watch {
        return listing.print(&rows);
    }
    listing.print_changes(rows, |_| None)?;
    let show =
        async |visible: &Visible| listing.print_changes(chosen(visible).await?, removal(&visible.entries(namespace)));
    visible.watch(cluster, show).await
}
