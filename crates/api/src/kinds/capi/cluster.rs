//! What Berth uses of a Cluster API Cluster, in v1beta1 and v1beta2.

use std::collections::BTreeMap;
use std::net::IpAddr;

use berth_core::limits::MAX_DOMAINS;
use berth_core::{MAX_DOMAIN_LENGTH, Text};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::machine::Reference;
use crate::kinds::capi;
use crate::limits::small;
use crate::meta::{Condition, Meta};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WorkloadCluster {
    pub paused: bool,
    /// Its failure domains. One that suits the control plane takes workers too.
    pub domains: Vec<Text>,
    /// The address of its control plane, which moves between that plane's machines.
    pub endpoint: Option<IpAddr>,
    /// Cluster API cannot reach it, and so cannot find any Machine's Node.
    pub is_unreachable: bool,
    /// It names no other provider.
    pub may_be_on_cloudstack: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    paused: Option<bool>,
    control_plane_endpoint: Endpoint,
    infrastructure_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    host: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(deserialize_with = "small")]
    failure_domains: Option<FailureDomains>,
    #[serde(deserialize_with = "small")]
    conditions: Option<Vec<Condition>>,
    /// Where v1beta1 has the newer conditions.
    v1beta2: Option<Box<Status>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum FailureDomains {
    V1beta1(BTreeMap<Text, IgnoredAny>),
    V1beta2(Vec<Named>),
}

#[derive(Deserialize)]
struct Named {
    name: Text,
}

impl WorkloadCluster {
    /// One that cannot be read counts as paused.
    pub fn read(meta: &Meta, json: &str) -> Self {
        let Ok(Object { spec, status }) = serde_json::from_str(json) else {
            return Self { paused: true, ..Self::default() };
        };
        let mut conditions = status.v1beta2.as_deref().unwrap_or(&status).conditions.iter().flatten();
        let is_unreachable = conditions.any(|condition| condition.is("RemoteConnectionProbe", false));
        let mut domains: Vec<Text> = match status.failure_domains {
            Some(FailureDomains::V1beta1(map)) => map.into_keys().collect(),
            Some(FailureDomains::V1beta2(list)) => list.into_iter().map(|domain| domain.name).collect(),
            None => Vec::new(),
        };
        domains.retain(|name| (1..=MAX_DOMAIN_LENGTH).contains(&name.len()));
        domains.truncate(MAX_DOMAINS);
        domains.shrink_to_fit();
        let may_be_on_cloudstack = spec.infrastructure_ref.is_none_or(|provider| provider.kind == "CloudStackCluster");
        let endpoint = spec.control_plane_endpoint.host.trim_matches(['[', ']']).parse().ok();
        Self {
            paused: spec.paused == Some(true) || meta.annotation(capi::PAUSED).is_some(),
            domains,
            endpoint,
            is_unreachable,
            may_be_on_cloudstack,
        }
    }
}
