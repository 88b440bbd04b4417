//! What Berth uses of a Cluster API Cluster, in v1beta1 and v1beta2.

use serde::Deserialize;

use crate::meta::Meta;
use crate::names;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkloadCluster {
    pub paused: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    paused: Option<bool>,
}

impl WorkloadCluster {
    /// One that cannot be read counts as paused.
    pub fn read(meta: &Meta, json: &str) -> Self {
        let Ok(Object { spec }) = serde_json::from_str(json) else { return Self { paused: true } };
        Self { paused: spec.paused == Some(true) || meta.annotation(names::PAUSED).is_some() }
    }
}
