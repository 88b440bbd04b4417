//! `berth import kubemacpool`.

use anyhow::{Context, Result, ensure};
use berth_api::kinds::kubemacpool;
use berth_api::kinds::kubemacpool::settings::{self, MANAGER, MUTATOR, RANGE, ROLE, mode, unicast};
use berth_api::kinds::kubevirt;
use berth_api::{Head, Resource};
use berth_cluster::{Cluster, Scope};
use berth_core::{is_dns_label, quote};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::output;

/// What only refines the result may be absent, or be closed to this user.
async fn get_or_default<T: DeserializeOwned + Default>(
    cluster: &Cluster,
    scope: impl Into<Scope>,
    name: &str,
) -> Result<T> {
    match cluster.get(scope, name).await {
        Err(error) if error.code() == Some(403) => Ok(T::default()),
        read => Ok(read?.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default()),
    }
}

/// That of the KubeVirt object. An operator that installs both puts KubeVirt beside KubeMacPool.
async fn kubevirt_namespace(cluster: &Cluster, beside: &str) -> Result<Option<String>> {
    let mut found = None;
    let each = |json: &str| found = serde_json::from_str(json).ok().map(|Head { metadata }| metadata.namespace.into());
    match cluster.list(&Scope::from(kubevirt::INSTALLATION).metadata_only(), each).await {
        Err(error) if error.code() != Some(403) => Err(error.into()),
        _ => Ok(found.or_else(|| kubevirt::SHARED_NAMESPACES.contains(&beside).then(|| beside.to_owned()))),
    }
}

pub async fn kubemacpool(cluster: &Cluster, namespace: Option<&str>) -> Result<()> {
    let config = cluster.get(Resource::WEBHOOKS, MUTATOR).await?;
    let config = config.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default();
    let namespace = namespace.unwrap_or_else(|| settings::namespace(&config));
    let absent =
        || format!("there is no ConfigMap {RANGE} in {}; is KubeMacPool installed? See --namespace", quote(namespace));
    let json = cluster.get(Scope::within(Resource::CONFIG_MAP, namespace), RANGE).await?.with_context(absent)?;
    let data = &serde_json::from_str::<Value>(&json)?["data"];
    let end = |key: &str| data[key].as_str().unwrap_or_default().parse().with_context(|| format!("{key} of {RANGE}"));
    let ranges = unicast(end("RANGE_START")?, end("RANGE_END")?);
    ensure!(!ranges.is_empty(), "the range in {RANGE} is reversed, or all multicast");

    let manager = get_or_default(cluster, Scope::within(settings::DEPLOYMENT, namespace), MANAGER).await?;
    let role = get_or_default(cluster, settings::CLUSTER_ROLE, ROLE).await?;
    let (policy, duplicates) = match settings::admits_duplicates(&manager, &role) {
        Some(true) => ("This KubeMacPool admits a MAC that another VM has", "Warn"),
        Some(false) => ("This KubeMacPool is older than 0.51, and refuses a MAC that another VM has", "Deny"),
        None => ("KubeMacPool's version is not to be seen. Since 0.51 it admits a MAC that another VM has", "Warn"),
    };
    let other = if duplicates == "Warn" { "Deny would refuse it" } else { "Warn would admit it" };

    let setting = |(key, label)| Some(format!(" --set kubemacpool.{key}={}", mode(&config, label)?));
    let labels = [("vms", kubemacpool::VMS), ("pods", kubemacpool::PODS)];
    let mut advice = match labels.into_iter().filter_map(setting).collect::<String>() {
        settings if settings.is_empty() => {
            format!("{MUTATOR} does not tell KubeMacPool's modes; see kubemacpool.* in the chart's values.")
        }
        settings => format!("To read namespace labels as this KubeMacPool does, install Berth with{settings}"),
    };
    let home = kubevirt_namespace(cluster, namespace).await?.filter(|home| home != "kubevirt" && is_dns_label(home));
    if let Some(home) = home {
        let user = format!("system:serviceaccount:{home}:kubevirt-controller");
        advice += &format!("\n# KubeVirt runs in {home}, so install Berth with --set 'kubevirt.users={{{user}}}'");
    }
    output::print(&format!(
        "# {policy}, so this pool says duplicates: {duplicates}. {other}.\n\
         # {advice}\n\
         apiVersion: berth.dev/v1\nkind: MacPool\nmetadata:\n  name: kubemacpool\nspec:\n  ranges: {ranges:?}\n  \
         duplicates: {duplicates}\n"
    ))
}
