//! Takes a running cluster back to an earlier state by editing etcd. That needs no controller, and no finalizer or
//! webhook can hold it up. The API server follows, as it watches etcd.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::fixtures::items;
use crate::http::http_post;

/// The API server keeps writing these by itself.
const ITS_OWN: [&str; 2] = ["/registry/leases/kube-system/", "/registry/masterleases/"];
const CRDS: &str = "/registry/apiextensions.k8s.io/";

struct Stored {
    revision: Value,
    /// In base64, as etcd's JSON gateway has it.
    value: Value,
}

/// Every object of a cluster at one moment, by its key.
pub(crate) struct Baseline {
    etcd: SocketAddr,
    objects: BTreeMap<String, Stored>,
}

async fn call(etcd: SocketAddr, verb: &str, request: Value) -> Result<Value> {
    let (code, body) = http_post(etcd, &format!("/v3/kv/{verb}"), &request.to_string()).await?;
    ensure!(code == 200, "etcd answered {code} {body}");
    Ok(serde_json::from_str(&body)?)
}

async fn read(etcd: SocketAddr, keys_only: bool) -> Result<BTreeMap<String, Stored>> {
    let (key, end) = (STANDARD.encode("/registry/"), STANDARD.encode("/registry0"));
    let reply = call(etcd, "range", json!({"key": key, "range_end": end, "keys_only": keys_only})).await?;
    let mut objects = BTreeMap::new();
    for pair in items(&reply["kvs"])? {
        let key = String::from_utf8(STANDARD.decode(pair["key"].as_str().context("no key")?)?)?;
        if !ITS_OWN.iter().any(|prefix| key.starts_with(prefix)) {
            objects.insert(key, Stored { revision: pair["mod_revision"].clone(), value: pair["value"].clone() });
        }
    }
    Ok(objects)
}

impl Baseline {
    pub async fn record(etcd: SocketAddr) -> Result<Self> {
        Ok(Self { etcd, objects: read(etcd, false).await? })
    }

    /// Deletes what is new, and writes back what has changed or gone. It ends once a pass finds nothing to do.
    pub async fn restore(&mut self) -> Result<()> {
        for _ in 0..10 {
            if self.undo_changes().await? == 0 {
                return Ok(());
            }
        }
        bail!("something is still writing to the cluster")
    }

    /// Returns how many keys it wrote or deleted.
    async fn undo_changes(&mut self) -> Result<usize> {
        let (now, mut undone) = (read(self.etcd, true).await?, Vec::new());
        for key in now.keys().filter(|key| !self.objects.contains_key(*key)) {
            call(self.etcd, "deleterange", json!({"key": STANDARD.encode(key)})).await?;
            undone.push(key);
        }
        for (key, stored) in &mut self.objects {
            if now.get(key).is_none_or(|now| now.revision != stored.revision) {
                let put = json!({"key": STANDARD.encode(key), "value": stored.value});
                stored.revision = call(self.etcd, "put", put).await?["header"]["revision"].take();
                undone.push(key);
            }
        }
        // The API server takes seconds to follow a change of a CRD, and the next test would not wait for that.
        ensure!(!undone.iter().any(|key| key.starts_with(CRDS)), "a test that changes CRDs needs its own cluster");
        Ok(undone.len())
    }
}
