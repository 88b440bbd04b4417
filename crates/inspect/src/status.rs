//! `berth status`.

use anyhow::Result;
use berth_api::crds::pools::PoolObject;
use berth_core::{Text, Usage};
use serde::Serialize;
use serde_json::json;

use crate::flags::{Format, ReaderFlags};
use crate::output;
use crate::snapshot::{Snapshot, connect};

const BAR: usize = 20;

#[derive(Serialize)]
struct Row {
    kind: &'static str,
    name: Text,
    ready: bool,
    /// Why the pool is invalid.
    problem: Option<String>,
    /// In decimal, since IPv6 overflows JSON's numbers. Null if there is no limit.
    size: Option<String>,
    free: Option<String>,
    pending: u64,
    bound: u64,
    outside: u64,
    subnet: Option<String>,
    gateway: Option<String>,
    #[serde(skip)]
    used: Option<f64>,
}

fn row(snapshot: &Snapshot, object: &PoolObject) -> Row {
    let Usage { size, free, pending, bound, outside } = Usage::of(&object.key, &snapshot.catalog, &snapshot.index);
    let (subnet, gateway) = object.subnet_and_gateway();
    Row {
        subnet,
        gateway,
        kind: object.key.kind.as_str(),
        name: object.key.name.clone(),
        ready: object.is_ready(object.status.installation.as_deref().unwrap_or_default()),
        problem: snapshot.catalog.broken.get(&object.key).cloned(),
        size: size.map(|size| size.to_string()),
        free: free.map(|free| free.to_string()),
        pending,
        bound,
        outside,
        used: size.filter(|size| *size > 0).map(|size| (pending + bound) as f64 / size as f64),
    }
}

/// It rounds down, so that only a full pool looks full.
fn bar(used: f64) -> String {
    let filled = "#".repeat(BAR.min((used * BAR as f64) as usize));
    format!("[{filled:.<BAR$}] {:>3}%", (used * 100.0) as u64)
}

pub async fn status(flags: ReaderFlags) -> Result<()> {
    let snapshot = Snapshot::read(&connect(flags.cluster).await?).await?;
    let rows: Vec<_> = snapshot.pools.iter().map(|object| row(&snapshot, object)).collect();
    if flags.output == Format::Json {
        return output::print(&output::json(&json!({"pools": rows}))?);
    }
    if rows.is_empty() {
        return output::print("There are no pools, so Berth picks nothing.\n");
    }
    let cells = |row: Row| {
        [
            format!("{}/{}", row.kind, row.name),
            if row.ready { "yes" } else { "no" }.to_owned(),
            row.size.unwrap_or_default(),
            row.free.unwrap_or_default(),
            row.pending.to_string(),
            row.bound.to_string(),
            row.outside.to_string(),
            row.problem.map(|why| why.replace('"', "")).or(row.used.map(bar)).unwrap_or_default(),
            row.subnet.unwrap_or_default(),
            row.gateway.unwrap_or_default(),
        ]
    };
    let header = ["POOL", "READY", "SIZE", "FREE", "PENDING", "BOUND", "OUTSIDE", "USED", "SUBNET", "GATEWAY"];
    output::print(&output::table(header, rows.into_iter().map(cells)))
}
