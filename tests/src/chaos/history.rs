//! Looks for duplicates in every version of every VM, pod and reservation. It watches etcd itself, so no restart
//! leaves it a gap.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::Testbed;
use crate::fixtures::{annotated, ips_of, macs_of, plain_pod, reservation, vm};

const LAST: &str = "end-of-history";

pub struct History {
    pub changes: usize,
    /// A value that is reserved for another object counts as one.
    pub duplicates: Vec<String>,
    pub retained: usize,
    pub taken_up: usize,
}

const VMS: &str = "/registry/kubevirt.io/virtualmachines";
const RESERVATIONS: &str = "/registry/berth.dev/addressreservations";

/// A revision, a key, the key of the object whose values these are or are for, and the values from then on.
type Change = (u64, String, String, Vec<String>);

async fn changes_under(bed: &Testbed, prefix: &str) -> Result<Vec<Change>> {
    let range = json!({"key": STANDARD.encode(format!("{prefix}/")), "range_end": STANDARD.encode(format!("{prefix}0")), "start_revision": 1});
    let (body, mut stream) =
        (json!({"create_request": range}).to_string(), TcpStream::connect(bed.control_plane.etcd_address()).await?);
    stream
        .write_all(format!("POST /v3/watch HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .await?;
    let (mut lines, mut changes) = (BufReader::new(stream).lines(), Vec::new());
    while let Some(line) = tokio::time::timeout(Duration::from_secs(120), lines.next_line()).await?? {
        let reply: Value = if line.starts_with('{') { serde_json::from_str(&line)? } else { continue };
        for stored in reply["result"]["events"].as_array().into_iter().flatten().map(|event| &event["kv"]) {
            let bytes = |field: &str| STANDARD.decode(stored[field].as_str().unwrap_or_default());
            let (key, value) = (String::from_utf8(bytes("key")?)?, bytes("value")?);
            if key.ends_with(LAST) {
                return Ok(changes);
            }
            // A delete has no value.
            let object = if value.is_empty() { Value::Null } else { serde_json::from_slice(&value)? };
            let target = object["spec"]["for"]["name"].as_str().map(|name| format!("{VMS}/default/{name}"));
            let ips = ips_of(&object).into_iter().filter_map(|ip| ip.split('/').next().map(String::from));
            changes.push((
                stored["mod_revision"].as_str().context("no revision")?.parse()?,
                key.clone(),
                target.unwrap_or(key),
                macs_of(&object).into_iter().chain(ips).collect(),
            ));
        }
    }
    bail!("etcd ended the watch on {prefix}")
}

/// All that has happened on a cluster with the chaos run's `setup`.
pub async fn history(bed: &Testbed) -> Result<History> {
    let unplaced = annotated(vm(LAST, &[]), "berth.dev/domain-pool", "none");
    for marker in [unplaced, plain_pod(LAST), reservation(LAST, json!({"mac": "0a:ff:ff:ff:ff:02"}))] {
        bed.api.create(&marker).await?;
    }
    let mut changes = Vec::new();
    for prefix in [VMS, RESERVATIONS, "/registry/pods"] {
        changes.extend(changes_under(bed, prefix).await?);
    }
    changes.sort();
    // For each value, the objects that have it, and whose it is by each.
    let (mut holders, mut duplicates) = (BTreeMap::<&String, Vec<(&String, &String)>>::new(), Vec::new());
    let (mut retained, mut taken_up) = (BTreeSet::new(), 0);
    for (revision, key, owner, values) in &changes {
        holders.values_mut().for_each(|all| all.retain(|(holder, _)| *holder != key));
        holders.retain(|_, all| !all.is_empty());
        retained.extend(key.contains("/retained-").then_some(key));
        taken_up += usize::from(key == owner && values.iter().any(|value| holders.contains_key(value)));
        for value in values {
            let all = holders.entry(value).or_default();
            let rival = all.iter().find(|(other, its_owner)| *its_owner != owner || *other == key);
            duplicates
                .extend(rival.map(|(other, _)| format!("at revision {revision}, {other} and {key} both have {value}")));
            all.push((key, owner));
        }
    }
    Ok(History { changes: changes.len(), duplicates, retained: retained.len(), taken_up })
}
