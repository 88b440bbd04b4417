//! Looks for duplicates in every version of every VM and pod. It watches etcd itself, so no restart leaves it a gap.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::Testbed;
use crate::fixtures::{ips_of, macs_of, plain_pod, vm};

const LAST: &str = "end-of-history";

pub struct History {
    pub changes: usize,
    pub duplicates: Vec<String>,
}

/// A revision, a key, and the addresses that its object has from then on.
type Change = (u64, String, Vec<String>);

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
            changes.push((
                stored["mod_revision"].as_str().context("no revision")?.parse()?,
                key,
                [macs_of(&object), ips_of(&object)].concat(),
            ));
        }
    }
    bail!("etcd ended the watch on {prefix}")
}

/// All that has happened on a cluster with the chaos run's `setup`.
pub async fn history(bed: &Testbed) -> Result<History> {
    for marker in [crate::fixtures::annotated(vm(LAST, &[]), "berth.dev/domain-pool", "none"), plain_pod(LAST)] {
        bed.api.create(&marker).await?;
    }
    let mut changes = [
        changes_under(bed, "/registry/kubevirt.io/virtualmachines").await?,
        changes_under(bed, "/registry/pods").await?,
    ]
    .concat();
    changes.sort();
    let (mut holders, mut duplicates) = (BTreeMap::<&String, &String>::new(), Vec::new());
    for (revision, key, values) in &changes {
        holders.retain(|_, holder| *holder != key);
        for value in values {
            duplicates.extend(
                holders
                    .insert(value, key)
                    .map(|other| format!("at revision {revision}, {other} and {key} both have {value}")),
            );
        }
    }
    Ok(History { changes: changes.len(), duplicates })
}
