//! What Berth uses of a Node.

use std::net::IpAddr;
use std::sync::Arc;

use berth_core::{NodeFacts, Taint, Text};
use serde::Deserialize;

use crate::meta::{Condition, HostAddress, Meta};
use crate::names;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Option<Vec<StatedTaint>>,
    #[serde(rename = "podCIDR")]
    pod_cidr: Option<String>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    #[serde(rename = "providerID")]
    provider_id: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct StatedTaint {
    key: Text,
    value: Option<Text>,
    effect: Text,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
    addresses: Vec<HostAddress>,
}

impl Node {
    pub fn pod_cidrs(&self) -> &[String] {
        if self.spec.pod_cidrs.is_empty() { self.spec.pod_cidr.as_slice() } else { &self.spec.pod_cidrs }
    }

    pub fn provider_id(&self) -> &str {
        &self.spec.provider_id
    }

    /// The internal ones first.
    pub fn addresses(&self) -> Vec<IpAddr> {
        let of = |kind| self.status.addresses.iter().filter(move |host| host.r#type == kind);
        of("InternalIP").chain(of("ExternalIP")).filter_map(|host| host.address.parse().ok()).collect()
    }

    /// `None` if the node does not have the condition, or it is Unknown.
    pub fn condition(&self, name: &str) -> Option<bool> {
        [true, false]
            .into_iter()
            .find(|status| self.status.conditions.iter().any(|condition| condition.is(name, *status)))
    }

    /// The node's zone, if it is Ready and takes new pods.
    pub fn open_zone(meta: &Meta, json: &str) -> Option<Text> {
        let facts = Self::facts(meta, json, Arc::new);
        facts.zone.filter(|_| facts.is_open)
    }

    /// `share` gives the one copy of a label that all nodes use.
    pub fn facts(meta: &Meta, json: &str, share: impl FnMut((Text, Text)) -> Arc<(Text, Text)>) -> NodeFacts {
        let node: Self = serde_json::from_str(json).unwrap_or_default();
        let is_open = !node.spec.unschedulable && node.condition("Ready") == Some(true);
        // Kubernetes' own taints follow the node's conditions, and pass with them.
        let lasts =
            |taint: &StatedTaint| taint.effect != "PreferNoSchedule" && !taint.key.starts_with("node.kubernetes.io/");
        let taints = node.spec.taints.into_iter().flatten().filter(lasts);
        NodeFacts {
            zone: meta.label(names::ZONE).filter(|zone| !zone.is_empty()).map(Text::from),
            is_open,
            labels: meta.labels.iter().flatten().map(|(key, value)| (key.into(), value.into())).map(share).collect(),
            taints: taints
                .map(|StatedTaint { key, value, effect }| Taint { key, value: value.unwrap_or_default(), effect })
                .collect(),
        }
    }
}
