//! How an installed KubeMacPool is set up.

use berth_core::{Mac, Space, Value};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::rbac::v1::ClusterRole;

use crate::Resource;

/// The ConfigMap with its range, and its webhook configuration.
pub const RANGE: &str = "kubemacpool-mac-range-config";
pub const MUTATOR: &str = "kubemacpool-mutator";
/// Its Deployment, and its ClusterRole.
pub const MANAGER: &str = "kubemacpool-mac-controller-manager";
pub const ROLE: &str = "kubemacpool-manager-role";
pub const DEPLOYMENT: Resource = Resource::v1("apps", "Deployment", "deployments");
pub const CLUSTER_ROLE: Resource = Resource::v1("rbac.authorization.k8s.io", "ClusterRole", "clusterroles");

/// The namespace that its webhook is served in, or else the usual one.
pub fn namespace(config: &MutatingWebhookConfiguration) -> &str {
    let mut services = config.webhooks.iter().flatten().filter_map(|hook| hook.client_config.service.as_ref());
    services.next().map_or("kubemacpool-system", |service| &service.namespace)
}

/// Of an image such as `quay.io/kubevirt/kubemacpool:v0.50.0`. A distribution's tags have its own versions.
fn minor_version(image: &str) -> Option<u32> {
    let (_, tag) = image.split('@').next()?.rsplit_once("kubemacpool:")?;
    tag.trim_start_matches('v').strip_prefix("0.")?.split('.').next()?.parse().ok()
}

/// Whether it is 0.51 or later, if that can be told. Operators pin the image by its digest, but the same version began
/// to watch VMIs, for which it needs a right.
pub fn admits_duplicates(manager: &Deployment, role: &ClusterRole) -> Option<bool> {
    let pods = manager.spec.iter().filter_map(|spec| spec.template.spec.as_ref());
    let version = pods.flat_map(|pod| &pod.containers).find_map(|one| minor_version(one.image.as_deref()?));
    let resources = || role.rules.iter().flatten().flat_map(|rule| rule.resources.iter().flatten());
    let by_role = || resources().any(|name| name == "virtualmachineinstances");
    version.map(|minor| minor >= 51).or_else(|| resources().any(|name| name == "virtualmachines").then(by_role))
}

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
    use serde_json::{from_value, json};

    #[test]
    fn the_version_is_told_by_the_images_tag_or_else_by_the_role() {
        const OLD: &[&str] = &["virtualmachines"];
        const NEW: &[&str] = &["virtualmachines", "virtualmachineinstances"];
        for (image, resources, expected) in [
            ("quay.io/kubevirt/kubemacpool:v0.50.0", NEW, Some(false)),
            ("registry.example:5000/kubemacpool:0.9.1@sha256:ab", &[], Some(false)),
            ("quay.io/kubevirt/kubemacpool:v0.51.1", &[], Some(true)),
            ("quay.io/kubevirt/kubemacpool@sha256:0051", OLD, Some(false)),
            ("registry.example/kubemacpool:v4.18.2", OLD, Some(false)),
            ("quay.io/kubevirt/kubemacpool:latest", NEW, Some(true)),
            ("quay.io/kubevirt/kubemacpool:latest", &[], None),
        ] {
            let pod = json!({"spec": {"containers": [{"name": "manager", "image": image}]}});
            let manager = from_value(json!({"spec": {"selector": {}, "template": pod}})).unwrap();
            let role = from_value(json!({"rules": [{"verbs": [], "resources": resources}]})).unwrap();
            assert_eq!(super::admits_duplicates(&manager, &role), expected, "{image}");
        }
    }

    #[test]
    fn a_range_is_split_around_its_multicast_macs() {
        let ranges = super::unicast("02:ff:00:00:00:00".parse().unwrap(), "04:00:00:00:00:09".parse().unwrap());
        assert_eq!(ranges, ["02:ff:00:00:00:00-02:ff:ff:ff:ff:ff", "04:00:00:00:00:00-04:00:00:00:00:09"]);
    }
}
