//! Whether a volume ties its workload to a place.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::meta::Meta;
use crate::names;

/// On a claim whose volume is being made for a node.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// A PersistentVolumeClaim or a PersistentVolume.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    metadata: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    volume_name: String,
    node_affinity: Option<IgnoredAny>,
}

impl Volume {
    /// The volume that a claim is bound to.
    pub fn bound_to(&self) -> Option<&str> {
        Some(self.spec.volume_name.as_str()).filter(|name| !name.is_empty())
    }

    /// Each storage driver has its own key for a zone, so any node affinity counts.
    pub fn is_tied(&self) -> bool {
        let zoned = [names::ZONE, names::OLD_ZONE].iter().any(|key| self.metadata.label(key).is_some());
        zoned || self.spec.node_affinity.is_some() || self.metadata.annotation(SELECTED_NODE).is_some()
    }
}
