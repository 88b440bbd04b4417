//! `berth list` and `berth who`.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use berth_core::{Address, Mac, Space, StoredEntry, Text, Value, quote};
use serde::Serialize;
use serde_json::json;

use crate::flags::{Format, ListFlags, ListFormat, ReaderFlags};
use crate::output;
use crate::sheet::export::export;
use crate::snapshot::{Snapshot, connect};

#[derive(Serialize)]
struct Row {
    value: String,
    space: String,
    state: &'static str,
    kind: String,
    namespace: Text,
    /// It ends in `*` while only the object's `generateName` is known.
    name: String,
    uid: Option<Text>,
    slot: Text,
    /// The pools that have the value now, or else the one that it came from.
    pools: Vec<Text>,
    time: String,
}

fn row(snapshot: &Snapshot, line: StoredEntry<'_>) -> Row {
    let (value, entry) = (line.value(), line.entry);
    let mut pools: Vec<_> = snapshot.catalog.covering(&value).map(|pool| pool.key.name.clone()).collect();
    match &value.space {
        Space::Seat { pool, .. } => pools.push(pool.clone()),
        _ if pools.is_empty() && !entry.pool.is_empty() => pools.push(entry.pool.clone()),
        _ => {}
    }
    Row {
        value: value.to_string(),
        space: value.space.to_string(),
        state: entry.state.word(),
        kind: entry.holder.kind.to_string(),
        namespace: entry.holder.namespace.clone(),
        name: entry.holder.name.to_string(),
        uid: entry.holder.uid.clone(),
        slot: entry.slot.clone(),
        pools,
        time: entry.timestamp().to_string(),
    }
}

fn print(rows: Vec<Row>, format: Format, if_none: &str) -> Result<()> {
    let cells = |row: Row| {
        let holder = format!("{}/{}/{}", row.kind, row.namespace, row.name);
        [row.value, row.state.to_owned(), holder, row.slot.into(), row.pools.join(","), row.space, row.time]
    };
    output::print(&match format {
        Format::Json => output::json(&json!({"entries": rows}))?,
        Format::Table if rows.is_empty() => format!("{if_none}\n"),
        Format::Table => {
            output::table(["VALUE", "STATE", "HOLDER", "SLOT", "POOL", "SPACE", "TIME"], rows.into_iter().map(cells))
        }
    })
}

pub async fn list(ListFlags { pool, namespace, state, outside, output, cluster }: ListFlags) -> Result<()> {
    let cluster = connect(cluster).await?;
    let snapshot = Snapshot::read(&cluster).await?;
    let mut rows: Vec<_> = snapshot.index.lines().map(|line| (line, row(&snapshot, line))).collect();
    if let Some(pool) = pool {
        rows.retain(|(_, row)| row.pools.iter().any(|name| *name == pool));
        let exists = snapshot.pools.iter().any(|object| object.key.name == pool);
        ensure!(exists || !rows.is_empty(), "there is no pool {}", quote(&pool));
    }
    rows.retain(|(_, row)| namespace.as_ref().is_none_or(|wanted| row.namespace == *wanted));
    rows.retain(|(_, row)| state.as_ref().is_none_or(|wanted| row.state == wanted));
    rows.retain(|(line, _)| !outside || line.id.space.domain().is_none() && !snapshot.is_givable(&line.value()));
    let (lines, rows): (Vec<_>, _) = rows.into_iter().unzip();
    match output {
        ListFormat::Table => print(rows, Format::Table, "No entries."),
        ListFormat::Json => print(rows, Format::Json, ""),
        ListFormat::Csv => output::print_exactly(&export(&cluster, &snapshot, &lines).await?),
    }
}

pub async fn who(text: &str, reader: ReaderFlags) -> Result<ExitCode> {
    // An address is looked for in every space, so the one that it is given here does not matter.
    let wanted = match (text.parse::<Mac>(), text.parse::<Address>()) {
        (_, Ok(address)) => Value::ip("", address.ip),
        (Ok(mac), _) => Value::mac(mac),
        _ => bail!("{} is neither a MAC nor an IP address", quote(text)),
    };
    let snapshot = Snapshot::read(&connect(reader.cluster).await?).await?;
    let same = |value: Value| (value.as_mac(), value.as_ip()) == (wanted.as_mac(), wanted.as_ip());
    let rows: Vec<_> =
        snapshot.index.lines().filter(|line| same(line.value())).map(|line| row(&snapshot, line)).collect();
    let pools = snapshot
        .catalog
        .addresses()
        .filter(|pool| same(pool.gives.space.value(wanted.number)) && pool.gives.ranges.contains(wanted.number));
    let pools: Vec<_> = pools.map(|pool| pool.key.to_string()).collect();
    let place = if pools.is_empty() { "no pool".to_owned() } else { pools.join(" and ") };
    let code = ExitCode::from(u8::from(rows.is_empty()));
    print(rows, reader.output, &format!("Nobody holds {wanted}. It lies in {place}.")).map(|()| code)
}
