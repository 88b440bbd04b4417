//! Has the webhook change a VM. See [`berth_api::kinds::kubevirt::orders`].

use anyhow::Result;
use berth_api::Resource;
use berth_api::kinds::kubevirt::VM;
use berth_cluster::{Cluster, Scope};
use berth_core::Workload;
use serde_json::{Value, json};

use crate::output;

/// With its version stated, since a tenant may not read the CRD.
pub const VMS: Resource = Resource { version: Some("v1"), ..VM.resource };

pub enum Answer {
    /// The VM as the order leaves it, and the warnings.
    Done(Box<Workload>, Vec<String>),
    Refused(String),
}

/// `annotations` has the order under `key`.
pub async fn give(cluster: &Cluster, vm: &Workload, key: &str, annotations: &Value, dry_run: bool) -> Result<Answer> {
    let (scope, name) = (Scope::within(VMS, &vm.holder.namespace), vm.holder.name.to_string());
    let patch = |annotations: &Value| json!({"metadata": {"uid": vm.holder.uid, "annotations": annotations}});
    let answer = match cluster.submit(&scope, Some(&name), &patch(annotations), dry_run).await {
        Err(error) if matches!(error.code(), Some(400 | 403 | 404 | 409 | 422)) => {
            return Ok(Answer::Refused(output::reason(&error)));
        }
        other => other?,
    };
    let review = VM.review(&answer.json, None, &vm.holder.namespace)?;
    if review.meta.annotation(key).is_none() {
        return Ok(Answer::Done(Box::new(review.new), answer.warnings));
    }
    // Left there, it would take effect with some later edit.
    if !dry_run {
        cluster.submit(&scope, Some(&name), &patch(&json!({key: null})), false).await?;
    }
    Ok(Answer::Refused("the webhook did not act; it may skip this namespace, or be older than this command".to_owned()))
}
