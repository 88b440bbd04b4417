//! How an installed KubeMacPool is set up.

use berth_core::{Mac, Space, Value};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;

/// The ConfigMap with its range, and its webhook configuration.
pub const RANGE: &str = "kubemacpool-mac-range-config";
pub const MUTATOR: &str = "kubemacpool-mutator";

/// The range without its multicast MACs, which are those with an odd first octet.
pub fn unicast(first: Mac, last: Mac) -> Vec<String> {
    let (first, last) = (Value::mac(first).number, Value::mac(last).number);
    let part = |octet: u128| {
        let (start, end) = (first.max(octet << 40), last.min(((octet + 1) << 40) - 1));
        (start <= end).then(|| format!("{}-{}", Space::Mac.show(start), Space::Mac.show(end)))
    };
    (0..256).step_by(2).filter_map(part).collect()
}

/// The mode in which a webhook selects namespaces by the label, if any does.
pub fn mode(config: &MutatingWebhookConfiguration, label: &str) -> Option<&'static str> {
    config.webhooks.iter().flatten().filter_map(|hook| hook.namespace_selector.as_ref()).find_map(|selector| {
        let required = selector.match_labels.as_ref().is_some_and(|labels| labels.contains_key(label));
        let rule = selector.match_expressions.iter().flatten().find(|rule| rule.key == label);
        let by_rule = rule.map(|rule| if rule.operator == "In" { "opt-in" } else { "opt-out" });
        required.then_some("opt-in").or(by_rule)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_range_is_split_around_its_multicast_macs() {
        let ranges = super::unicast("02:ff:00:00:00:00".parse().unwrap(), "04:00:00:00:00:09".parse().unwrap());
        assert_eq!(ranges, ["02:ff:00:00:00:00-02:ff:ff:ff:ff:ff", "04:00:00:00:00:00-04:00:00:00:00:09"]);
    }
}
