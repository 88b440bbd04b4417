//! The failures that a DomainPool's status remembers.

use berth_core::{Cooling, Health, Replacement};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PoolStatus;
use crate::meta::seconds;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct DomainPoolStatus {
    #[serde(flatten)]
    usage: PoolStatus,
    #[serde(flatten)]
    health: HealthStatus,
}

/// As a merge patch, it removes the lists that are empty.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct HealthStatus {
    /// The domains that have failed since their last success, oldest failure first.
    cooling: Option<Vec<CoolingStatus>>,
    /// The failed workloads that have been counted, by UID.
    counted: Option<Vec<String>>,
    /// What has been spent of spec.maxReplacements in the last hour.
    replacements: Option<Vec<ReplacementStatus>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CoolingStatus {
    /// The Cluster, as namespace/name. Empty for the VMs and pods of this cluster.
    #[serde(default)]
    cluster: String,
    domain: String,
    /// How many failures there were in a row. Those of workloads that were placed together count as one.
    failures: u32,
    last_failure: Time,
    /// The domain is avoided until then.
    until: Time,
    /// What the last failure was.
    reason: String,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct ReplacementStatus {
    #[serde(default)]
    cluster: String,
    /// The workload, by UID.
    attempt: String,
    time: Time,
}

pub fn time(seconds: u64) -> Time {
    Time(Timestamp::from_second(seconds as i64).unwrap_or(Timestamp::MAX))
}

fn list<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty())
}

impl From<HealthStatus> for Health {
    fn from(status: HealthStatus) -> Self {
        let cooling = status.cooling.into_iter().flatten().map(|own| Cooling {
            cluster: own.cluster.into(),
            domain: own.domain.into(),
            failures: own.failures,
            last_failure: seconds(&own.last_failure),
            until: seconds(&own.until),
            reason: own.reason,
        });
        let replacements = status.replacements.into_iter().flatten().map(|own| Replacement {
            cluster: own.cluster.into(),
            attempt: own.attempt.into(),
            time: seconds(&own.time),
        });
        let counted = status.counted.into_iter().flatten().map(Into::into).collect();
        Self { cooling: cooling.collect(), counted, replacements: replacements.collect() }
    }
}

impl From<&Health> for HealthStatus {
    fn from(health: &Health) -> Self {
        let cooling = health.cooling.iter().map(|own| CoolingStatus {
            cluster: own.cluster.to_string(),
            domain: own.domain.to_string(),
            failures: own.failures,
            last_failure: time(own.last_failure),
            until: time(own.until),
            reason: own.reason.clone(),
        });
        let replacements = health.replacements.iter().map(|own| ReplacementStatus {
            cluster: own.cluster.to_string(),
            attempt: own.attempt.to_string(),
            time: time(own.time),
        });
        let counted = health.counted.iter().map(ToString::to_string);
        Self { cooling: list(cooling), counted: list(counted), replacements: list(replacements) }
    }
}
