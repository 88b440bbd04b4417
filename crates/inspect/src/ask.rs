//! Asks the webhook a question. See [`berth_api::inquiry`].

use anyhow::{Context, Result, anyhow, bail};
use berth_api::inquiry::{self, View};
use berth_api::kinds::kubevirt::VM;
use berth_api::kinds::pod::POD;
use berth_api::kinds::reservation::RESERVATION;
use berth_api::names;
use berth_cluster::{ApiError, Cluster, Scope};
use berth_core::quote;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::output;

/// Makes a dry run: of a merge patch for the object of this name, or without one of a create.
pub async fn ask<T: DeserializeOwned>(
    cluster: &Cluster,
    (scope, name): (&Scope, Option<&str>),
    mut body: Value,
    question: &str,
) -> Result<T> {
    let labels =
        body.get_mut("metadata").and_then(Value::as_object_mut).map(|all| all.entry("labels").or_insert(json!({})));
    let labels = labels.filter(|labels| labels.is_object() || labels.is_null()).context("its metadata is malformed")?;
    labels[names::EXPLAIN] = question.into();
    match cluster.submit(scope, name, &body, true).await {
        Ok(_) => bail!(
            "Berth does not see the namespace {}: it is Berth's own or one of the chart's skipNamespaces, or the chart \
             is not installed or older than this command",
            quote(&scope.namespace)
        ),
        Err(error) => serde_json::from_str(&output::reason(&error)).map_err(|_| match error.code() {
            Some(403) => {
                anyhow!(error).context("Berth is asked by a dry run, which needs the right to write the object")
            }
            _ => anyhow!(error),
        }),
    }
}

/// The user may write one of these kinds.
pub async fn view(cluster: &Cluster, namespace: &str) -> Result<View> {
    for (adapter, spec) in [(&RESERVATION, json!({})), (&VM, json!({})), (&POD, json!({"containers": []}))] {
        let (resource, metadata) = (adapter.resource, json!({"generateName": "berth-"}));
        cluster.choose_version(resource, Some("v1")).await?;
        let version = resource.api_version("v1");
        let body = json!({"apiVersion": version, "kind": resource.kind, "metadata": metadata, "spec": spec});
        match ask(cluster, (&Scope::within(resource, namespace), None), body, inquiry::NAMESPACE).await {
            Err(error) if matches!(error.downcast_ref().and_then(ApiError::code), Some(403 | 404)) => {}
            answer => return answer,
        }
    }
    bail!(
        "you may neither list pools and Blocks, nor create reservations, VMs or pods in the namespace {}; see -n",
        quote(namespace)
    )
}
