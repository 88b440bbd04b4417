//! `berth list -o csv`: one row for each reservation, and one for each interface whose values no reservation has.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use berth_api::crds::reservation::TargetKind;
use berth_api::kinds::ADAPTERS;
use berth_api::kinds::reservation::{RESERVATION, Reservation};
use berth_cluster::Cluster;
use berth_core::{Holder, HolderKey, Link, MacOrIp, Network, PoolKind, StoredEntry, Text};

use super::cells::guard;
use crate::snapshot::{self, Snapshot};

const HEADER: [&str; 11] =
    ["namespace", "reservation", "kind", "for", "interface", "network", "pool", "ips", "mac", "description", "expires"];

type Row = [String; HEADER.len()];

fn of_reservation(Reservation { metadata, spec, .. }: Reservation) -> Row {
    let target =
        spec.target.map(|target| [target.kind.holder().to_string(), target.name, target.interface.unwrap_or_default()]);
    let [kind, name, interface] = target.unwrap_or_default();
    [
        metadata.namespace.to_string(),
        metadata.name.to_string(),
        kind,
        name,
        interface,
        spec.network.map(|text| Network::new(&text, &metadata.namespace).to_string()).unwrap_or_default(),
        metadata.annotation(PoolKind::Ip.annotation()).unwrap_or_default().to_owned(),
        spec.ips.join(" "),
        spec.mac.unwrap_or_default(),
        spec.description.unwrap_or_default(),
        spec.expires.unwrap_or_default(),
    ]
}

/// The values of one interface. A holder that no reservation can be for is named in the description.
fn of_interface(holder: &Holder, slot: &Text, lines: &[StoredEntry<'_>], network: Option<&String>) -> Row {
    let values = || lines.iter().map(StoredEntry::value);
    let ips = Vec::from_iter(values().filter_map(|value| Some(value.as_ip()?.to_string())));
    let addressed = lines.iter().filter(|line| line.value().as_ip().is_some() && network.is_none());
    let pools = BTreeSet::from_iter(addressed.map(|line| line.entry.pool.as_str()).filter(|pool| !pool.is_empty()));
    let target =
        TargetKind::of(&holder.kind).map(|kind| [kind.holder().to_string(), holder.name.to_string(), slot.to_string()]);
    let description = if target.is_some() { String::new() } else { format!("Held by {} {}", holder.kind, holder.name) };
    let [kind, name, interface] = target.unwrap_or_default();
    [
        holder.namespace.to_string(),
        String::new(),
        kind,
        name,
        interface,
        network.cloned().unwrap_or_default(),
        Vec::from_iter(pools).join(","),
        ips.join(" "),
        values().find_map(|value| Some(value.as_mac()?.to_string())).unwrap_or_default(),
        description,
        String::new(),
    ]
}

/// `lines` are the entries to show. Of those, it leaves out seats and what no object has.
pub async fn export(
    cluster: &Cluster,
    snapshot: &Snapshot,
    lines: &[StoredEntry<'_>],
    has_header: bool,
) -> Result<String> {
    let keys: BTreeSet<_> = lines.iter().map(|line| line.entry.holder.key()).collect();
    // An entry does not name its network, and outlasts its object.
    let mut held = BTreeMap::<(HolderKey, String), Option<String>>::new();
    for adapter in ADAPTERS.iter().filter(|adapter| adapter.resource != RESERVATION.resource) {
        let each = |json: &str| {
            let object = adapter.parse(json).ok().and_then(|parsed| parsed.sighting);
            for (key, value) in
                object.iter().flat_map(|object| object.carried.iter().map(|value| (object.key(), value)))
            {
                let (text, network) = match &value.thing {
                    MacOrIp::Mac(mac) => (mac.to_string(), None),
                    MacOrIp::Ip(ip, Link::Network(network)) => (ip.to_string(), Some(network.to_string())),
                    MacOrIp::Ip(ip, _) => (ip.to_string(), None),
                };
                held.entry((key, text)).or_insert(network);
            }
        };
        cluster
            .list(&adapter.resource.into(), each)
            .await
            .with_context(|| format!("cannot list every {}", adapter.holder))?;
    }
    let mut interfaces = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        let (value, holder) = (line.value(), &line.entry.holder);
        let is_reserved = snapshot.index.holding(&value).any(|other| other.entry.holder.kind.is_reservation());
        let is_kept = holder.kind.is_keeper() && value.space.domain().is_none();
        if !is_reserved && (is_kept || held.contains_key(&(holder.key(), value.to_string()))) {
            interfaces.entry((holder.key(), line.entry.slot.clone())).or_default().push(*line);
        }
    }
    let of_group = |((key, slot), lines): (&(HolderKey, Text), &Vec<StoredEntry<'_>>)| {
        let network = lines.iter().find_map(|line| held.get(&(key.clone(), line.value().to_string()))?.as_ref());
        of_interface(&lines[0].entry.holder, slot, lines, network)
    };
    let mut reservations = snapshot::reservations(cluster).await?;
    reservations.retain(|one| keys.contains(&one.metadata.holder(RESERVATION.holder.clone()).key()));
    let mut rows: Vec<_> =
        reservations.into_iter().map(of_reservation).chain(interfaces.iter().map(of_group)).collect();
    rows.sort();
    let mut writer = csv::Writer::from_writer(Vec::new());
    has_header.then(|| writer.write_record(HEADER)).transpose()?;
    rows.iter().try_for_each(|row| writer.write_record(row.iter().map(|cell| guard(cell))))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}
