//! The zone of a pod or a guest, which both keep in a `nodeSelector`.

use berth_core::{Placement, Zone};
use serde::Deserialize;

use crate::meta::{Map, Meta};
use crate::names;
use crate::patch::Patch;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    node_affinity: Option<serde_json::Value>,
    pod_affinity: Option<serde_json::Value>,
    pod_anti_affinity: Option<serde_json::Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spread {
    topology_key: String,
}

/// The fields of a pod's or a VMI's spec that decide where it runs.
pub(super) struct Scheduling<'a> {
    pub node_selector: Option<&'a Map>,
    pub affinity: Option<&'a Affinity>,
    pub spread: Option<&'a [Spread]>,
    pub node_name: Option<&'a str>,
}

const ZONES: [&str; 2] = [names::ZONE, "failure-domain.beta.kubernetes.io/zone"];
/// Labels and fields that name a node or a region, and so may rule out any zone that Berth would choose.
const PLACES: [&str; 3] = ["kubernetes.io/hostname", "metadata.name", "topology.kubernetes.io/region"];

/// Whether any `key` or `topologyKey` in an affinity is one of `keys`.
fn mentions(value: &serde_json::Value, keys: &[&str]) -> bool {
    match value {
        serde_json::Value::Array(list) => list.iter().any(|item| mentions(item, keys)),
        serde_json::Value::Object(map) => map.iter().any(|(field, value)| match value.as_str() {
            Some(text) => matches!(field.as_str(), "key" | "topologyKey") && keys.contains(&text),
            None => mentions(value, keys),
        }),
        _ => false,
    }
}

impl Scheduling<'_> {
    fn is_constrained(&self) -> bool {
        let places = [&ZONES[..], &PLACES].concat();
        let affinity = self.affinity.is_some_and(|affinity| {
            let near = [&affinity.node_affinity, &affinity.pod_affinity]
                .into_iter()
                .flatten()
                .any(|term| mentions(term, &places));
            near || affinity.pod_anti_affinity.as_ref().is_some_and(|term| mentions(term, &ZONES))
        });
        affinity
            || self.node_name.is_some_and(|name| !name.is_empty())
            || self.node_selector.is_some_and(|selector| places.iter().any(|key| selector.contains_key(*key)))
            || self.spread.into_iter().flatten().any(|spread| ZONES.contains(&spread.topology_key.as_str()))
    }

    pub fn describe(&self, meta: &Meta, placement: &mut Placement) {
        let zone = self.node_selector.and_then(|selector| selector.get(names::ZONE)).filter(|zone| !zone.is_empty());
        placement.zone = zone.map(|name| read_zone(name, meta));
        placement.open = !self.is_constrained();
    }

    /// Makes the `nodeSelector` of the spec at `path` have the zone, or none.
    pub fn patch(&self, path: &[&str], zone: Option<&Zone>, patch: &mut Patch) {
        let blank = self.node_selector.and_then(|selector| selector.get(names::ZONE)).is_some_and(String::is_empty);
        if !blank {
            patch.entries(
                path,
                "nodeSelector",
                self.node_selector,
                &[(names::ZONE, zone.map(|zone| zone.name.as_str()))],
            );
        }
    }
}

pub(super) fn read_zone(name: &str, meta: &Meta) -> Zone {
    Zone { name: name.into(), placed: meta.annotation(names::PLACED) == Some(name) }
}

/// The annotation that says that Berth chose the zone.
pub(super) fn placed(zone: Option<&Zone>) -> (&'static str, Option<&str>) {
    (names::PLACED, zone.filter(|zone| zone.placed).map(|zone| zone.name.as_str()))
}
