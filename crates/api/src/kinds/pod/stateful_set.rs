//! The StatefulSet, which carries nothing itself, and keeps its ordinals' values between pods.

use berth_core::{Kind, Observed, Relation};
use serde::Deserialize;

use crate::Resource;
use crate::kinds::Object;
use crate::meta::Meta;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct StatefulSet {
    metadata: Meta,
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: Option<u32>,
    ordinals: Option<Ordinals>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

impl Object for StatefulSet {
    const RESOURCE: Resource = Resource::v1("apps", "StatefulSet", "statefulsets");
    const HOLDER: Kind = Kind::new("StatefulSet");

    fn meta(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    fn observe(&self, observed: Observed) -> Option<Observed> {
        let start = self.spec.ordinals.as_ref().map_or(0, |ordinals| ordinals.start);
        let ordinals = start..start.saturating_add(self.spec.replicas.unwrap_or(1));
        Some(Observed { relation: Some(Box::new(Relation::KeepsFor(ordinals))), ..observed })
    }
}
