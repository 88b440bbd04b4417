//! What a Multus network would do with the address and the MAC that Berth chose.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::ipam::StaticIpam;
use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undeliverable {
    #[error("has no NetworkAttachmentDefinition")]
    Missing,
    #[error("has a spec.config that is not JSON, or is too large")]
    Unreadable,
    #[error(r#"does not have "ipam": {{"type": "static"}}, so another address may be used"#)]
    NotStatic,
    #[error(r#"has addresses of its own, so the address is ignored or joins them; remove them, or set "capabilities": {{"ips": true}} on the plugin that has "ipam""#)]
    NoCapability,
    #[error(
        r#"has "subnets", from which OVN-Kubernetes allocates itself; use a layer2 or localnet network without them"#
    )]
    OwnSubnets,
    #[error("is served by Kube-OVN, which allocates itself and takes addresses from annotations of its own")]
    KubeOvn,
    #[error(r#"has "disableContainerInterface", so no plugin sets the address; give it to the guest by cloud-init"#)]
    NoInterface,
}

impl Undeliverable {
    /// As a condition's reason.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Missing => "NetworkMissing",
            Self::Unreadable => "NetworkUnreadable",
            Self::NotStatic | Self::KubeOvn => "NetworkNotStatic",
            Self::NoCapability => "NetworkLacksCapability",
            Self::OwnSubnets => "NetworkHasSubnets",
            Self::NoInterface => "NetworkHasNoInterface",
        }
    }
}

/// The IPAM of a network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Addressing {
    /// Nothing on the network allocates, so a guest may set its own address.
    None,
    Static(Arc<StaticIpam>),
    /// Another allocator, or one that Berth cannot see.
    Other,
}

/// What Berth needs to know of a NetworkAttachmentDefinition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub delivery: Result<(), Undeliverable>,
    /// An ipvlan interface shares the MAC of its parent.
    pub takes_mac: bool,
    /// Its IPAM is static, and has no address of its own.
    pub needs_address: bool,
    pub(super) addressing: Addressing,
    pub(super) mtu: Option<u16>,
}

impl Definition {
    /// One without a config refers to a file on each node, and is taken on trust.
    pub fn read(json: &str) -> Self {
        #[derive(Deserialize)]
        struct Object {
            #[serde(default, deserialize_with = "limits::small")]
            spec: Value,
        }
        let object = serde_json::from_str::<Object>(json).map(|object| object.spec);
        let trusted =
            Self { delivery: Ok(()), takes_mac: true, needs_address: false, addressing: Addressing::Other, mtu: None };
        let config = match object.iter().find_map(|spec| spec["config"].as_str()).filter(|text| !text.trim().is_empty())
        {
            None if object.is_ok() => return trusted,
            text => limits::parse::<Value>(text.unwrap_or_default()),
        };
        let Ok(config) = config else { return Self { delivery: Err(Undeliverable::Unreadable), ..trusted } };
        let plugins = config["plugins"].as_array().map_or(std::slice::from_ref(&config), Vec::as_slice);
        let delivery = delivery(plugins);
        Self {
            delivery,
            takes_mac: plugins.iter().all(|plugin| plugin["type"] != "ipvlan"),
            needs_address: plugins.iter().any(|plugin| plugin["ipam"]["type"] == "static" && !has_addresses(plugin)),
            addressing: addressing(plugins, delivery),
            mtu: plugins.iter().rev().find_map(|plugin| u16::deserialize(&plugin["mtu"]).ok()),
        }
    }
}

fn addressing(plugins: &[Value], delivery: Result<(), Undeliverable>) -> Addressing {
    let ipam = plugins
        .iter()
        .map(|plugin| &plugin["ipam"])
        .find(|ipam| ipam["type"].as_str().is_some_and(|name| !name.is_empty()));
    match (ipam, delivery) {
        (None, Ok(()) | Err(Undeliverable::NotStatic | Undeliverable::NoInterface)) => Addressing::None,
        (Some(ipam), Ok(())) => {
            StaticIpam::read(ipam).map_or(Addressing::Other, |ipam| Addressing::Static(ipam.into()))
        }
        _ => Addressing::Other,
    }
}

fn is_set(value: &Value) -> bool {
    !(value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty))
}

fn has_addresses(plugin: &Value) -> bool {
    is_set(&plugin["ipam"]["addresses"]) || is_set(&plugin["args"]["cni"]["ips"])
}

fn delivery(plugins: &[Value]) -> Result<(), Undeliverable> {
    let check_plugin = |plugin: &Value| match (plugin["type"].as_str(), plugin["ipam"]["type"].as_str()) {
        (Some("bridge"), _) if plugin["disableContainerInterface"] == true => Some(Err(Undeliverable::NoInterface)),
        (Some("ovn-k8s-cni-overlay"), _) if is_set(&plugin["subnets"]) || plugin["topology"] == "layer3" => {
            Some(Err(Undeliverable::OwnSubnets))
        }
        // It reads the pod's annotation itself.
        (Some("ovn-k8s-cni-overlay"), None | Some("")) => Some(Ok(())),
        (Some("kube-ovn"), _) | (_, Some("kube-ovn")) => Some(Err(Undeliverable::KubeOvn)),
        // Without the capability the address comes in CNI_ARGS, which does not replace the network's own.
        (_, Some("static")) => Some(if has_addresses(plugin) && plugin["capabilities"]["ips"] != true {
            Err(Undeliverable::NoCapability)
        } else {
            Ok(())
        }),
        _ => None,
    };
    plugins.iter().find_map(check_plugin).unwrap_or(Err(Undeliverable::NotStatic))
}

/// Whether a NetworkAttachmentDefinition's network would take the address.
pub fn check(json: &str) -> Result<(), Undeliverable> {
    Definition::read(json).delivery
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Undeliverable::*;
    use super::*;

    fn read(config: &Value) -> Definition {
        Definition::read(&json!({"spec": {"config": config.to_string()}}).to_string())
    }

    #[test]
    fn each_plugin_is_judged_by_how_it_takes_an_address() {
        let (ipam, capabilities) = (json!({"type": "static"}), json!({"ips": true}));
        let fixed = json!({"type": "static", "addresses": [{"address": "192.0.2.1/24"}]});
        let ovn = "ovn-k8s-cni-overlay";
        for (config, expected) in [
            (json!({"ipam": ipam, "capabilities": capabilities}), Ok(())),
            (json!({"plugins": [{"type": "tuning"}, {"ipam": ipam}]}), Ok(())),
            (json!({"ipam": fixed, "capabilities": capabilities}), Ok(())),
            (json!({"plugins": [{"ipam": fixed}, {"capabilities": capabilities}]}), Err(NoCapability)),
            (json!({"plugins": [{"ipam": fixed}], "capabilities": capabilities}), Err(NoCapability)),
            (json!({"ipam": ipam, "args": {"cni": {"ips": ["192.0.2.1/24"]}}}), Err(NoCapability)),
            (json!({"ipam": {"type": "whereabouts"}, "capabilities": capabilities}), Err(NotStatic)),
            (json!({"type": "bridge", "ipam": {}}), Err(NotStatic)),
            (json!({"type": "bridge", "disableContainerInterface": true, "ipam": ipam}), Err(NoInterface)),
            (json!({"type": ovn, "topology": "localnet"}), Ok(())),
            (json!({"type": ovn, "topology": "layer2", "subnets": ""}), Ok(())),
            (json!({"type": ovn, "topology": "layer2", "subnets": "10.3.0.0/24"}), Err(OwnSubnets)),
            (json!({"type": ovn, "topology": "layer3"}), Err(OwnSubnets)),
            (json!({"type": "macvlan", "ipam": {"type": "kube-ovn"}}), Err(KubeOvn)),
        ] {
            assert_eq!(read(&config).delivery, expected, "{config}");
        }
        assert_eq!([check(r#"{"spec": {}}"#), check(r#"{"spec": {"config": "{"}}"#)], [Ok(()), Err(Unreadable)]);
    }

    #[test]
    fn ipvlan_takes_no_mac_wherever_it_is_in_the_chain() {
        let chain = json!({"plugins": [{"type": "ipvlan"}, {"type": "tuning"}]});
        let takes =
            [json!({"type": "macvlan"}), json!({"type": "ipvlan"}), chain].map(|config| read(&config).takes_mac);
        assert_eq!(takes, [true, false, false]);
    }
}
