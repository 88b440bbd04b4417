//! What the reconciler reports on a pool.

use berth_core::Usage;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";
pub const DELIVERABLE: &str = "Deliverable";
pub const DAMAGED: &str = "Damaged";
pub const DEGRADED: &str = "Degraded";

/// How full the pool is, and whether it may be used.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    /// An IpPool's subnets, separated by commas. Where each address stands alone, "each /32" or "each /128".
    pub subnet: Option<String>,
    /// An IpPool's gateway.
    pub gateway: Option<String>,
    /// How many values the pool can give, in decimal. Absent if there is no limit.
    pub size: Option<String>,
    /// How many values it can still pick, in decimal. Absent if there is no limit.
    pub free: Option<String>,
    /// Values that were given to objects not yet seen stored.
    #[serde(default)]
    pub pending: i64,
    /// Values that stored objects hold.
    #[serde(default)]
    pub bound: i64,
    /// Held values that came from the pool and that an edit has left outside it.
    #[serde(default)]
    pub outside: i64,
    /// How many holders have a value from the pool, or an address on one of its networks, that no pool gives now.
    #[serde(default)]
    pub holders_outside: i64,
    /// The values that were freed last, the latest at the end. They are picked only when no others are free.
    pub resting: Option<Vec<String>>,
    /// Addresses that are not given for now, because running workloads with a narrower subnet take them for a network
    /// or a broadcast address.
    pub withheld: Option<Vec<String>>,
    /// The installation of Berth for which the pool is Ready: the UID of its webhook configuration.
    pub installation: Option<String>,
    /// The spec with which the pool was last Ready. After an edit it goes on serving what that covered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Adopted>,
    /// Ready: the values already on objects are recorded. Deliverable: the pool's networks can take its addresses and
    /// routes.
    /// Damaged: some of its values are in a Block that Berth cannot read.
    /// Degraded: it can give nothing, gives what another pool excludes, has left holders outside, or is paused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Adopted {
    pub generation: i64,
    pub installation: String,
    /// In JSON.
    pub spec: String,
}

impl PoolStatus {
    pub fn usage(&self) -> Usage {
        let [size, free] = [&self.size, &self.free].map(|text| text.as_ref()?.parse().ok());
        let [pending, bound, outside] = [self.pending, self.bound, self.outside].map(i64::unsigned_abs);
        Usage { size, free, pending, bound, outside }
    }
    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == name)
    }
}
