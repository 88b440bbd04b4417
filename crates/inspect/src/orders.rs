//! Has the webhook change a VM. See [`berth_api::kinds::kubevirt::orders`].

use anyhow::{Result, ensure};
use berth_api::Resource;
use berth_api::kinds::kubevirt::VM;
use berth_cluster::{ApiError, Cluster, Scope};
use berth_core::Workload;
use serde_json::{Value, json};

/// With its version stated, since a tenant may not read the CRD.
pub const VMS: Resource = Resource { version: Some("v1"), ..VM.resource };

/// The VM as the order leaves it, and the warnings.
pub type Carried = (Workload, Vec<String>);

/// `annotations` has the order under `key`. The inner error is the API server's answer.
pub async fn give(
    cluster: &Cluster,
    vm: &Workload,
    key: &str,
    annotations: &Value,
    dry_run: bool,
) -> Result<Result<Carried, ApiError>> {
    let (scope, name) = (Scope::within(VMS, &vm.holder.namespace), vm.holder.name.to_string());
    let patch = |annotations: &Value| json!({"metadata": {"uid": vm.holder.uid, "annotations": annotations}});
    let answer = match cluster.submit(&scope, Some(&name), &patch(annotations), dry_run).await {
        Ok(answer) => answer,
        Err(error) => return Ok(Err(error)),
    };
    let review = VM.review(&answer.json, None, &vm.holder.namespace)?;
    let is_ignored = review.meta.annotation(key).is_some();
    // Left there, it would take effect with some later edit.
    if is_ignored && !dry_run {
        cluster.submit(&scope, Some(&name), &patch(&json!({key: null})), false).await?;
    }
    ensure!(
        !is_ignored,
        "the webhook did not act on {}; its namespace may be skipped, or Berth may be older than this command",
        vm.holder
    );
    Ok(Ok((review.new, answer.warnings)))
}
