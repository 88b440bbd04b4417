//! `berth import kubemacpool`.

use anyhow::{Context, Result, ensure};
use berth_api::Resource;
use berth_api::kinds::kubemacpool;
use berth_api::kinds::kubemacpool::settings::{MUTATOR, RANGE, mode, unicast};
use berth_cluster::{Cluster, Scope};
use berth_core::quote;
use serde_json::Value;

use crate::output;

pub async fn kubemacpool(cluster: &Cluster, namespace: &str) -> Result<()> {
    let absent =
        || format!("there is no ConfigMap {RANGE} in {}; is KubeMacPool installed? See --namespace", quote(namespace));
    let json = cluster.get(Scope::within(Resource::CONFIG_MAP, namespace), RANGE).await?.with_context(absent)?;
    let data = &serde_json::from_str::<Value>(&json)?["data"];
    let end = |key: &str| data[key].as_str().unwrap_or_default().parse().with_context(|| format!("{key} of {RANGE}"));
    let ranges = unicast(end("RANGE_START")?, end("RANGE_END")?);
    ensure!(!ranges.is_empty(), "the range in {RANGE} is reversed, or all multicast");

    let config = cluster
        .get(Resource::WEBHOOKS, MUTATOR)
        .await?
        .map(|json| serde_json::from_str(&json))
        .transpose()?
        .unwrap_or_default();
    let setting = |(key, label)| Some(format!(" --set kubemacpool.{key}={}", mode(&config, label)?));
    let labels = [("vms", kubemacpool::VMS), ("pods", kubemacpool::PODS)];
    let advice = match labels.into_iter().filter_map(setting).collect::<String>() {
        settings if settings.is_empty() => {
            format!("{MUTATOR} does not tell KubeMacPool's modes; see kubemacpool.* in the chart's values.")
        }
        settings => format!("To read namespace labels as this KubeMacPool does, install Berth with{settings}"),
    };
    output::print(&format!(
        "# KubeMacPool admits a MAC that another VM has, so this pool says duplicates: Warn. Remove that to refuse them.\n\
         # {advice}\n\
         apiVersion: berth.dev/v1\nkind: MacPool\nmetadata:\n  name: kubemacpool\nspec:\n  ranges: {ranges:?}\n  duplicates: Warn\n"
    ))
}
