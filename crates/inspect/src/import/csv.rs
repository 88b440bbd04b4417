//! `berth import csv`.

use std::collections::{BTreeMap, BTreeSet};

use std::process::ExitCode;

use anyhow::{Context, Result};
use berth_api::Head;
use berth_api::kinds::cni;
use berth_api::kinds::reservation::RESERVATION;
use berth_cluster::{ApiError, Cluster, Scope};
use berth_core::{Network, quote};

use serde_json::json;

use super::changes::{self, Step};
use super::networks::Networks;
use super::{Remarks, rows};
use crate::flags::{ClusterFlags, CsvFlags};
use crate::sheet::{MAX_BYTES, Sheet};
use crate::snapshot::{self, Snapshot, connect};
use crate::{input, output, progress};

/// Requests under way at once. Together they share writes of the ledger.
const WRITERS: usize = 64;

fn tell(mut remarks: Remarks, before: &str) {
    remarks.sort_by_key(|(row, _)| *row);
    remarks.iter().for_each(|(row, text)| output::note(&format!("{before}row {row}: {text}")));
}

fn cells(step: &Step) -> [String; 7] {
    let shown = |spec: &berth_api::crds::reservation::ReservationSpec| {
        let target = spec.target.as_ref().map(|target| {
            let interface = target.interface.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
            format!("{}/{}{interface}", target.kind.holder(), target.name)
        });
        [
            target.unwrap_or_default(),
            spec.network.clone().unwrap_or_default(),
            spec.ips.join(","),
            spec.mac.clone().unwrap_or_default(),
        ]
    };
    let mut now = shown(&step.spec);
    for (new, old) in now.iter_mut().zip(step.before.iter().flat_map(|before| shown(&before.spec))) {
        if *new != old && !old.is_empty() {
            *new = format!("{new} (was {old})");
        }
    }
    if step.picks() {
        now[2..].fill("picked".to_owned());
    }
    let ([target, network, ips, mac], action) = (now, if step.before.is_some() { "change" } else { "create" });
    [step.row.to_string(), action.to_owned(), format!("{}/{}", step.namespace, step.name), target, network, ips, mac]
}

async fn write(cluster: &Cluster, step: &Step, dry_run: bool) -> Result<(), ApiError> {
    let (scope, mut body) = (Scope::within(RESERVATION.resource, &step.namespace).metadata_only(), step.manifest());
    if let Some(before) = &step.before {
        body["metadata"]["uid"] = json!(before.metadata.uid);
    }
    cluster.submit(&scope, step.before.as_ref().map(|_| &*step.name), &body, dry_run).await.map(drop)
}

/// Returns the rows that failed.
async fn write_all(cluster: &Cluster, steps: Vec<&Step>, dry_run: bool) -> Remarks {
    let one = async |step: &Step| Some((step.row, output::reason(&write(cluster, step, dry_run).await.err()?)));
    progress::each("Writing reservations", steps.into_iter().map(one).collect(), WRITERS)
        .await
        .into_iter()
        .flatten()
        .collect()
}

async fn defined_networks(cluster: &Cluster) -> Result<BTreeSet<Network>> {
    let mut all = BTreeSet::new();
    let each = |json: &str| {
        let head = serde_json::from_str::<Head>(json);
        all.extend(head.map(|Head { metadata }| Network { namespace: metadata.namespace, name: metadata.name }));
    };
    cluster.list(&Scope::from(cni::NETWORK).metadata_only(), each).await.context("cannot list networks")?;
    Ok(all)
}

pub async fn csv(
    flags: &ClusterFlags,
    CsvFlags { file, network, skip_unpooled, change }: CsvFlags,
) -> Result<ExitCode> {
    let sheet = input::read(&file, MAX_BYTES)
        .and_then(|bytes| Sheet::read(&bytes))
        .with_context(|| format!("cannot import {}", quote(&file.to_string_lossy())))?;
    let cluster = &connect(flags).await?;
    let Snapshot { mut catalog, index, .. } = Snapshot::read(cluster).await?;
    // Whether a pool is Ready is for the webhook to say, and a request waits for that.
    catalog.macs.iter_mut().chain(&mut catalog.ips).for_each(|pool| pool.ready = true);
    let pair = |text: &String| match text.rsplit_once('=') {
        Some((cell, network)) => (cell.trim().to_lowercase(), network.to_owned()),
        None => (String::new(), text.clone()),
    };
    let (defined, given) = (defined_networks(cluster).await?, network.iter().map(pair).collect());
    let stored = snapshot::reservations(cluster).await?;
    let reserved = stored.iter().flat_map(|one| changes::ips_of(&one.spec)).collect();
    let networks = Networks { catalog: &catalog, defined, given, skips_unpooled: skip_unpooled, reserved };

    let (mut bad, mut notes) = Default::default();
    let wanted =
        rows::read_all(&sheet, flags.namespace.as_deref().unwrap_or(cluster.namespace()), &mut bad, &mut notes);
    let wanted = networks.resolve(wanted, &mut bad, &mut notes);
    let steps = changes::steps(wanted, &stored, &mut bad);
    changes::check(&steps, &catalog, index, &snapshot::namespaces(cluster).await?, &mut bad, &mut notes)?;
    let mut needed: Vec<_> = steps.iter().filter(|step| step.is_needed()).collect();
    if bad.is_empty() {
        // Only the API server knows of rights and policies, which go by namespace.
        let samples: BTreeMap<_, _> =
            needed.iter().rev().map(|step| ((&step.namespace, step.before.is_some()), *step)).collect();
        bad = write_all(cluster, samples.into_values().collect(), true).await;
    }

    if !sheet.header.ignored.is_empty() {
        output::note(&format!("Note: these columns are not read: {}", sheet.header.ignored.join(", ")));
    }
    if sheet.header.has_guest_names {
        eprintln!("Note: NetBox names interfaces as the guest does, so the reservations go by network instead");
    }
    tell(notes, "Note: ");
    if !bad.is_empty() {
        let count = BTreeSet::from_iter(bad.iter().map(|(row, _)| *row)).len();
        tell(bad, "");
        eprintln!("Bad rows: {count} of {}. Nothing was changed.", sheet.rows.len());
        return Ok(ExitCode::FAILURE);
    }
    if !needed.is_empty() {
        let header = ["ROW", "ACTION", "RESERVATION", "FOR", "NETWORK", "IPS", "MAC"];
        output::print(&output::table(header, needed.iter().copied().map(cells)))?;
    }
    let same = steps.len() - needed.len();
    let count = |steps: &[&Step], is_new: bool| steps.iter().filter(|step| step.before.is_none() == is_new).count();
    if !change.apply {
        let advice = if needed.is_empty() { "" } else { " Add --apply to do this." };
        let (new, changed) = (count(&needed, true), count(&needed, false));
        return output::print(&format!("{new} to create, {changed} to change, {same} unchanged.{advice}\n"))
            .map(|()| ExitCode::SUCCESS);
    }
    // Neighbours share the writes of a Block. The Blocks of addresses are the fullest, and so the dearest to write.
    needed.sort_by_cached_key(|step| (changes::ips_of(&step.spec).next(), changes::mac_of(&step.spec)));
    let (picked, stated) = needed.iter().partition(|step| step.picks());
    let failed = [write_all(cluster, stated, false).await, write_all(cluster, picked, false).await].concat();
    let rows = BTreeSet::from_iter(failed.iter().map(|(row, _)| *row));
    needed.retain(|step| !rows.contains(&step.row));
    output::print(&format!(
        "{} created, {} changed, {same} unchanged.\n",
        count(&needed, true),
        count(&needed, false)
    ))?;
    if failed.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    tell(failed, "");
    eprintln!("Rows that failed: {}. Run the import again to try only those.", rows.len());
    Ok(ExitCode::FAILURE)
}
