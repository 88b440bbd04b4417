//! A DomainPool's status. Each part has a writer of its own, and as a merge patch removes what it lacks.

use berth_core::limits::MAX_DOMAINS;
use berth_core::{FreeCount, Skew};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::health::list;
use super::{HealthStatus, PoolStatus, time};
use crate::meta::seconds;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct DomainPoolStatus {
    #[serde(flatten)]
    usage: PoolStatus,
    #[serde(flatten)]
    health: HealthStatus,
    #[serde(flatten)]
    spread: SpreadStatus,
    #[serde(flatten)]
    counts: CountsStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpreadStatus {
    /// How many more workloads one domain has than another, for the controller where that is the most.
    pub skew: Option<i64>,
    /// Which controller that is, and which two domains.
    pub most_skewed: Option<String>,
    /// The workloads in each domain, without those that are being deleted.
    domains: Option<Vec<DomainStatus>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
struct DomainStatus {
    name: String,
    workloads: i64,
}

impl From<&Skew> for SpreadStatus {
    fn from(skew: &Skew) -> Self {
        let domains = skew.workloads.iter().take(MAX_DOMAINS);
        Self {
            skew: Some(skew.by as i64),
            most_skewed: Some(skew.message.clone()).filter(|message| !message.is_empty()),
            domains: list(
                domains.map(|(name, count)| DomainStatus { name: name.to_string(), workloads: *count as i64 }),
            ),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CountsStatus {
    /// What the cloud last said of each failure domain, with freeAddressesFrom: CloudStack.
    free_addresses: Option<Vec<CountStatus>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CountStatus {
    /// The Cluster, as namespace/name.
    cluster: String,
    domain: String,
    /// The ID of the domain's network.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    network: String,
    /// How many addresses were free. Absent if they have never been counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    counted_at: Option<Time>,
    /// After this, the count is too old to be used.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<Time>,
    /// Why the last try to count failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl From<CountsStatus> for Vec<FreeCount> {
    fn from(status: CountsStatus) -> Self {
        let read = |item: CountStatus| FreeCount {
            cluster: item.cluster.into(),
            domain: item.domain.into(),
            network: item.network.into(),
            free: item.count.and_then(|count| count.try_into().ok()),
            counted: item.counted_at.as_ref().map_or(0, seconds),
            expires: item.expires.as_ref().map_or(0, seconds),
            error: item.error,
        };
        status.free_addresses.into_iter().flatten().map(read).collect()
    }
}

impl From<&[FreeCount]> for CountsStatus {
    fn from(counts: &[FreeCount]) -> Self {
        let show = |item: &FreeCount| CountStatus {
            cluster: item.cluster.to_string(),
            domain: item.domain.to_string(),
            network: item.network.to_string(),
            count: item.free.map(|count| count as i64),
            counted_at: item.free.map(|_| time(item.counted)),
            expires: item.free.map(|_| time(item.expires)),
            error: item.error.clone(),
        };
        Self { free_addresses: list(counts.iter().map(show)) }
    }
}
