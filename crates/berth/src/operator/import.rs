//! `berth import`.

use anyhow::{Context, Result, ensure};
use berth_api::Resource;
use berth_api::kinds::kubemacpool;
use berth_cluster::Scope;
use berth_core::{Mac, Space, Value, quote};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::ConfigMap;

use super::connect;
use crate::cli::ClusterFlags;
use crate::output;

const RANGE: &str = "kubemacpool-mac-range-config";
const MUTATOR: &str = "kubemacpool-mutator";

/// The range without its multicast MACs, which are those with an odd first octet.
fn unicast(first: Mac, last: Mac) -> Vec<String> {
    let (first, last) = (Value::mac(first).number, Value::mac(last).number);
    let part = |octet: u128| {
        let (start, end) = (first.max(octet << 40), last.min(((octet + 1) << 40) - 1));
        (start <= end).then(|| format!("{}-{}", Space::Mac.show(start), Space::Mac.show(end)))
    };
    (0..256).step_by(2).filter_map(part).collect()
}

/// The mode in which a webhook selects namespaces by the label, if any does.
fn mode(config: &MutatingWebhookConfiguration, label: &str) -> Option<&'static str> {
    config.webhooks.iter().flatten().filter_map(|hook| hook.namespace_selector.as_ref()).find_map(|selector| {
        let required = selector.match_labels.as_ref().is_some_and(|labels| labels.contains_key(label));
        let rule = selector.match_expressions.iter().flatten().find(|rule| rule.key == label);
        let by_rule = rule.map(|rule| if rule.operator == "In" { "opt-in" } else { "opt-out" });
        required.then_some("opt-in").or(by_rule)
    })
}

pub async fn kubemacpool(namespace: &str, flags: ClusterFlags) -> Result<()> {
    let cluster = connect(flags).await?;
    let absent =
        || format!("there is no ConfigMap {RANGE} in {}; is KubeMacPool installed? See --namespace", quote(namespace));
    let json = cluster.get(Scope::within(Resource::CONFIG_MAP, namespace), RANGE).await?.with_context(absent)?;
    let data = serde_json::from_str::<ConfigMap>(&json)?.data.unwrap_or_default();
    let end = |key| data.get(key).map_or("", String::as_str).parse().with_context(|| format!("{key} of {RANGE}"));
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_range_is_split_around_its_multicast_macs() {
        let ranges = super::unicast("02:ff:00:00:00:00".parse().unwrap(), "04:00:00:00:00:09".parse().unwrap());
        assert_eq!(ranges, ["02:ff:00:00:00:00-02:ff:ff:ff:ff:ff", "04:00:00:00:00:00-04:00:00:00:00:09"]);
    }
}
