//! `berth who`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use berth_api::Head;
use berth_api::inquiry::EntryRow;
use berth_api::kinds::pod::POD;
use berth_cluster::{Cluster, Scope};
use berth_core::{Address, Kind, Mac, Standing, Text, Value, quote};
use serde_json::json;

use crate::flags::OutputFlags;
use crate::list::{key_of, listing};
use crate::object::Object;
use crate::output;
use crate::snapshot::Snapshot;
use crate::visible::Visible;

/// What a value is to a tenant that does not hold it.
const UNKNOWN: &str = "unknown";

pub enum Wanted {
    /// An address is looked for in every space, so the one that it has here does not matter.
    Value(Value),
    Object(Object),
}

impl Wanted {
    pub fn parse(words: &[String]) -> Result<Self> {
        let text = words.join("/");
        let neither = || anyhow!("{} is neither a MAC nor an IP address, nor an object such as vm/web", quote(&text));
        match (text.parse::<Mac>(), text.parse::<Address>()) {
            (_, Ok(address)) => Ok(Self::Value(Value::ip("", address.ip))),
            (Ok(mac), _) => Ok(Self::Value(Value::mac(mac))),
            _ if text.contains('/') => Object::parse(words).map(Self::Object).map_err(|_| neither()),
            _ => Err(neither()),
        }
    }
}

/// What a pool makes of a value that nobody holds.
fn said(standing: Standing, pool: &str) -> String {
    match standing {
        Standing::Gateway => format!("It is the gateway of {pool}."),
        Standing::Withheld => format!("It lies in {pool}, which withholds it while workloads have a narrower subnet."),
        Standing::Unreadable => {
            format!("It lies in {pool}, and may be held in a Block that Berth cannot read; run berth audit.")
        }
        Standing::OnRequest => format!("It lies in {pool}, which gives it only on request."),
        Standing::Excluded => format!("It lies in {pool}. It is excluded there."),
        Standing::Edge => format!("It lies in {pool}, as the network or the broadcast address."),
        Standing::Server => format!("It lies in {pool}, which keeps it back for a router, a DNS server or KubeVirt."),
        _ => format!("It lies in {pool}. It is free."),
    }
}

fn standings(Snapshot { catalog, index, .. }: &Snapshot, wanted: &Value) -> Vec<(String, Standing)> {
    let spaces = BTreeSet::from_iter(catalog.addresses().map(|pool| &pool.gives.space));
    let values = spaces.into_iter().map(|space| space.value(wanted.number));
    let alike = values.filter(|value| (value.as_mac(), value.as_ip()) == (wanted.as_mac(), wanted.as_ip()));
    let mut all = Vec::from_iter(
        alike
            .flat_map(|value| catalog.standings(&value, index))
            .map(|(pool, standing)| (pool.key.to_string(), standing)),
    );
    all.sort_by_key(|(_, standing)| *standing);
    all
}

fn is_reservation(row: &EntryRow) -> bool {
    row.kind == Kind::RESERVATION.as_str()
}

/// The rows, what the value is in one word, and the same in sentences.
fn of_value(visible: &Visible, wanted: &Value) -> (Vec<EntryRow>, &'static str, String) {
    let rows: Vec<_> = match visible {
        Visible::All(snapshot) => {
            let same = |value: Value| (value.as_mac(), value.as_ip()) == (wanted.as_mac(), wanted.as_ip());
            let lines = snapshot.index.lines().filter(|line| same(line.value()));
            lines.map(|line| EntryRow::new(&snapshot.catalog, line)).collect()
        }
        Visible::Own(_, view) => view.entries.iter().filter(|row| row.value == wanted.to_string()).cloned().collect(),
    };
    let users = || rows.iter().filter(|row| !is_reservation(row));
    let (word, text) = match (rows.first(), visible) {
        _ if users().any(|row| row.state == "bound") => (Standing::Bound.word(), String::new()),
        _ if users().next().is_some() => (Standing::Pending.word(), String::new()),
        (Some(row), _) => {
            let whom =
                if row.slot.is_empty() { format!("the namespace {}", row.namespace) } else { row.slot.to_string() };
            (Standing::Reserved.word(), format!("{wanted} is reserved for {whom}, and nothing uses it."))
        }
        (None, Visible::Own(namespace, _)) => {
            (UNKNOWN, format!("Nobody in the namespace {} holds {wanted}, and you may see no other.", quote(namespace)))
        }
        (None, Visible::All(snapshot)) => {
            let all = standings(snapshot, wanted);
            let sentences = Vec::from_iter(all.iter().map(|(pool, standing)| said(*standing, pool))).join(" ");
            let place = if all.is_empty() { "It lies in no pool." } else { &sentences };
            (
                all.first().map_or(Standing::NoPool, |(_, standing)| *standing).word(),
                format!("Nobody holds {wanted}. {place}"),
            )
        }
    };
    (rows, word, text)
}

/// Its own entries, those of the VM that it runs, and those of the reservations for it.
async fn of_object(
    cluster: &Cluster,
    visible: &Visible,
    namespace: Option<&str>,
    object: &Object,
) -> Result<Vec<EntryRow>> {
    let mut holders = vec![(None, object.clone())];
    if object.adapter.resource == POD.resource {
        let scope = Scope::within(POD.resource, namespace.unwrap_or_default()).named(&object.name).metadata_only();
        let each = |json: &str| {
            let Ok(Head { metadata }) = serde_json::from_str(json) else { return };
            if let Some(guest) = object.source(&metadata) {
                output::note(&format!("{object} is a launcher of {guest}."));
                holders.push((Some(metadata.namespace), guest));
            }
        };
        cluster.list(&scope, each).await.context("cannot list pods")?;
    }
    let is_its = |row: &EntryRow, (within, Object { adapter, name }): &(Option<Text>, Object)| {
        let kind = adapter.holder.shared();
        let is_for = is_reservation(row) && row.slot.split('/').take(2).eq([kind.as_str(), name]);
        within.as_ref().is_none_or(|within| *within == row.namespace)
            && (is_for || row.name == *name && key_of(row).is_some_and(|key| key.kind == kind))
    };
    Ok(visible.entries(namespace).into_iter().filter(|row| holders.iter().any(|holder| is_its(row, holder))).collect())
}

pub async fn who(
    cluster: &Cluster,
    (namespace, everywhere): (Option<&str>, bool),
    wanted: Wanted,
    flags: OutputFlags,
) -> Result<ExitCode> {
    let searched = Some(namespace.unwrap_or(cluster.namespace())).filter(|_| !everywhere);
    let (rows, status, text) = match wanted {
        Wanted::Value(value) => {
            let (rows, word, text) = of_value(&Visible::read(cluster, namespace, everywhere).await?, &value);
            (rows, Some(word), text)
        }
        Wanted::Object(object) => {
            let rows =
                of_object(cluster, &Visible::read(cluster, searched, everywhere).await?, searched, &object).await?;
            let place =
                searched.map_or("any namespace".to_owned(), |searched| format!("the namespace {}", quote(searched)));
            let text = format!("No {object} in {place} holds anything; see berth explain.");
            let text = if rows.is_empty() { text } else { String::new() };
            (rows, None, text)
        }
    };
    if !flags.print_document(&json!({"entries": rows, "status": status}))? {
        listing(flags, "").print(&rows)?;
        if !text.is_empty() {
            flags.remark(&text)?;
        }
    }
    Ok(ExitCode::from(if status == Some(UNKNOWN) { 2 } else { rows.is_empty().into() }))
}
