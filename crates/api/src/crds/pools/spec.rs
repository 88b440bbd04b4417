//! What users write. The comments here are the descriptions that `kubectl explain` shows.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DomainPoolStatus, PoolStatus};

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Common {
    /// The labels of the workloads that the pool serves. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The labels of the namespaces that the pool serves. Others cannot ask for its values either. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// Pools serve in order of priority, higher first, then by name. A full pool spills into the next. Default: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// Honour supplied values and refuse to pick, as while restoring a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub enum DuplicatesSpec {
    Deny,
    Warn,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub enum ReleaseSpec {
    OnDelete,
    OnScaleDown,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddressSpec {
    /// The values: each item is first-last or one value, or in an IpPool a CIDR. Most other spellings work too.
    #[schemars(length(max = 1024))]
    pub ranges: Vec<String>,
    /// Ranges that are never given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub exclude: Vec<String>,
    /// Ranges that are given only when asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub request_only: Vec<String>,
    /// The Multus networks served, as namespace/name or */name. Without any, a MacPool serves all networks, and an
    /// IpPool only workloads that name it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub networks: Vec<String>,
    /// How many of the pool's values one namespace may hold. Concurrent replicas may overshoot it slightly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_per_namespace: Option<u32>,
    /// Whether a supplied value that another object holds is refused (Deny, the default) or admitted (Warn).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duplicates: Option<DuplicatesSpec>,
    /// When the values of a StatefulSet's ordinal return: with the StatefulSet (OnDelete, the default), or as soon as
    /// it is scaled away (OnScaleDown).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stateful_set_release: Option<ReleaseSpec>,
    /// For how long a deleted VM's values are kept for a VM of the same name, such as 24h or 7d. Default: not at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retain: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1", kind = "MacPool", status = "PoolStatus", category = "berth")]
#[kube(doc = "MAC addresses that Berth may give to VMs and pods.")]
pub struct MacPoolSpec {
    #[serde(flatten)]
    pub addresses: AddressSpec,
    #[serde(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub enum DeliverySpec {
    Multus,
    Calico,
    KubeOvn,
    NeonVm,
}

fn default_space() -> String {
    "default".to_owned()
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct DnsSpec {
    /// The addresses of the DNS servers. One in the pool's ranges is not given, unless it is in requestOnly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub servers: Vec<String>,
    /// The domains to search for short names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub search: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct RouteSpec {
    /// The destination: a CIDR, or one address.
    pub to: String,
    /// The router. One in the pool's ranges is not given, unless it is in requestOnly. Default: the gateway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1", kind = "IpPool", status = "PoolStatus", category = "berth")]
#[kube(doc = "IP addresses of one family that Berth may give to workloads.")]
#[serde(rename_all = "camelCase")]
pub struct IpPoolSpec {
    #[serde(flatten)]
    pub addresses: AddressSpec,
    /// The prefix length of the subnet. Default: that of the CIDR, else 24 or 64. With 32 or 128, each address stands
    /// alone.
    pub prefix: Option<u8>,
    /// The subnet's router. It is never given. One outside the subnet is reached by an on-link route.
    pub gateway: Option<String>,
    /// The DNS settings of guests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<DnsSpec>,
    /// Routes beside the default route.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub routes: Vec<RouteSpec>,
    /// The MTU of guests' interfaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    /// Write each guest's cloud-init network data as it starts. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud_init: Option<bool>,
    /// Addresses are unique within a space. Isolated networks that reuse a subnet name different spaces. Immutable.
    #[serde(default = "default_space")]
    #[schemars(length(max = 63))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "is immutable"}]))]
    pub space: String,
    /// Serve only workloads that are placed in this zone.
    pub domain: Option<String>,
    /// How an address reaches a workload: on a Multus network (the default), on the primary network through the
    /// annotation of Calico or KubeOvn, or in the status of a NeonVm. The last three serve those that name the pool.
    pub delivery: Option<DeliverySpec>,
    /// Make the gateway the default route for this family, even beside the pod network. For Multus delivery. For pods it
    /// fails in Multus 4.2.2 to 4.3.0.
    pub default_route: Option<bool>,
    #[serde(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub enum KindSpec {
    Machine,
    VirtualMachine,
    Pod,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub enum StrategySpec {
    Spread,
    MostFreeAddresses,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub enum AddressSourceSpec {
    IpPools,
    CloudStack,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub enum OnFailureSpec {
    Report,
    Remediate,
    Replace,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct DomainSpec {
    /// The zone, or the Cluster API failure domain.
    pub name: String,
    /// How many workloads Berth may place here. Default: no limit.
    pub capacity: Option<u32>,
    /// Place nothing new here.
    pub cordoned: Option<bool>,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1", kind = "DomainPool", status = "DomainPoolStatus", category = "berth")]
#[kube(doc = "Failure domains that Berth may place workloads in.")]
#[serde(rename_all = "camelCase")]
pub struct DomainPoolSpec {
    /// The kinds of workload to place. A VM that is pinned to a zone no longer migrates across zones.
    pub kinds: Vec<KindSpec>,
    /// The domains to place them in. Default: the failure domains of a Machine's Cluster, or the zones of Ready nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = berth_core::limits::MAX_DOMAINS))]
    pub domains: Vec<DomainSpec>,
    /// How a domain is chosen. Spread, the default, evens out each controller's workloads. MostFreeAddresses takes
    /// the domain that has the most addresses left.
    pub strategy: Option<StrategySpec>,
    /// Who gives out the addresses that MostFreeAddresses counts: Berth's IpPools, the default, or for Machines
    /// CloudStack. The chart's cloudStack.secretNamespaces must list where the credentials are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_addresses_from: Option<AddressSourceSpec>,
    /// How long a Machine with bootstrap data may stay unprovisioned, and then without a Node, or a VM
    /// unschedulable. Default: 10m.
    pub provision_timeout: Option<String>,
    /// How long a domain is avoided after a failure. Each further one doubles it, up to 32 times this. Default: 5m.
    pub cool_down: Option<String>,
    /// Report, the default, cools the domain and raises an Event. Remediate also asks Cluster API to replace the Machine.
    /// Replace deletes the Machine, or moves a VM that has never run. The chart must grant the rights for the last two.
    pub on_failure: Option<OnFailureSpec>,
    /// How many workloads of one cluster Berth may remediate, replace or move in an hour. Default: 10.
    pub max_replacements: Option<u32>,
    /// The CloudStack error codes that count as a failure at once. Default: 4250 and 9999.
    #[schemars(length(max = 256))]
    pub terminal_error_codes: Option<Vec<u32>>,
    #[serde(flatten)]
    pub common: Common,
}
