//! What Berth uses of a Node.

use berth_core::Text;
use serde::Deserialize;

use crate::meta::{Condition, Meta};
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
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

impl Node {
    /// The node's zone, if it is Ready and takes new pods.
    pub fn open_zone(meta: &Meta, json: &str) -> Option<Text> {
        let zone = meta.label(names::ZONE).filter(|zone| !zone.is_empty())?;
        let Self { spec, status } = serde_json::from_str(json).ok()?;
        (!spec.unschedulable && status.conditions.iter().any(|own| own.is("Ready", true))).then(|| zone.into())
    }
}
