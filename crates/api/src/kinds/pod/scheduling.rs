//! The zone of a pod or a guest, which both keep in a `nodeSelector`.

use berth_core::{Placement, Text, Zone};
use serde::Deserialize;

use crate::meta::patch::Patch;
use crate::meta::{Map, Meta};
use crate::names;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Affinity {
    node_affinity: Option<Terms>,
    pod_affinity: Option<Terms>,
    pod_anti_affinity: Option<Terms>,
}

/// What the terms of an affinity mention. An admission may wait for seconds, so it keeps no more of them.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "serde_json::Value")]
struct Terms {
    zone: bool,
    place: bool,
}

impl From<serde_json::Value> for Terms {
    fn from(terms: serde_json::Value) -> Self {
        Self { zone: mentions(&terms, &ZONES), place: mentions(&terms, &PLACES) }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(from = "Vec<Spread>")]
pub(crate) struct Spreads {
    by_zone: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spread {
    topology_key: String,
}

impl From<Vec<Spread>> for Spreads {
    fn from(spreads: Vec<Spread>) -> Self {
        Self { by_zone: spreads.iter().any(|spread| ZONES.contains(&spread.topology_key.as_str())) }
    }
}

/// The claims that the volumes of a pod or a guest name.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Vec<Volume>")]
pub(crate) struct Volumes(Vec<Text>);

impl From<Vec<Volume>> for Volumes {
    fn from(volumes: Vec<Volume>) -> Self {
        Self(volumes.iter().filter_map(Volume::pvc).collect())
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<Source>,
    data_volume: Option<Source>,
    /// In a guest, this names a claim that is read and not written.
    ephemeral: Option<Box<Volume>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Source {
    #[serde(alias = "claimName")]
    name: Text,
}

impl Volume {
    fn pvc(&self) -> Option<Text> {
        let direct =
            self.persistent_volume_claim.as_ref().or(self.data_volume.as_ref()).map(|source| source.name.clone());
        direct.or_else(|| self.ephemeral.as_ref()?.pvc()).filter(|name| berth_core::is_dns_subdomain(name))
    }
}

/// The fields of a pod's or a VMI's spec that decide where it runs.
pub(crate) struct Scheduling<'a> {
    pub node_selector: Option<&'a Map>,
    pub affinity: Option<&'a Affinity>,
    pub spread: Option<&'a Spreads>,
    pub node_name: Option<&'a str>,
    pub volumes: Option<&'a Volumes>,
}

/// A longer explanation is not Berth's, and is not worth the reconciler's memory.
const MAX_WHY: usize = 4096;
const ZONES: [&str; 2] = [names::ZONE, names::OLD_ZONE];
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
    /// `placed` is the zone that Berth chose, which is no constraint of the workload's own.
    fn is_constrained(&self, placed: Option<&str>) -> bool {
        let places = [&ZONES[..], &PLACES].concat();
        let affinity = self.affinity.is_some_and(|affinity| {
            let near = [&affinity.node_affinity, &affinity.pod_affinity]
                .into_iter()
                .flatten()
                .any(|terms| terms.zone || terms.place);
            near || affinity.pod_anti_affinity.as_ref().is_some_and(|terms| terms.zone)
        });
        affinity
            || self.node_name.is_some_and(|name| !name.is_empty())
            || self
                .node_selector
                .into_iter()
                .flatten()
                .any(|(key, value)| places.contains(&key.as_str()) && !(key == names::ZONE && placed == Some(value)))
            || self.spread.is_some_and(|spreads| spreads.by_zone)
    }

    pub fn describe(&self, meta: &Meta, placement: &mut Placement) {
        let zone = self.node_selector.and_then(|selector| selector.get(names::ZONE)).filter(|zone| !zone.is_empty());
        placement.zone = zone.map(|name| read_zone(name, meta));
        placement.open = !self.is_constrained(meta.annotation(names::PLACED));
        placement.volumes = self.volumes.map(|Volumes(pvcs)| pvcs.clone()).unwrap_or_default();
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

pub(crate) fn read_zone(name: &str, meta: &Meta) -> Zone {
    let placed = meta.annotation(names::PLACED) == Some(name);
    let mark = |key| meta.annotation(key).filter(|text| placed && text.len() <= MAX_WHY);
    Zone {
        name: name.into(),
        placed,
        why: mark(names::PLACED_BECAUSE).unwrap_or_default().into(),
        movable: mark(names::MOVABLE).is_some(),
    }
}

/// The annotations that say that Berth chose the zone, and why.
pub(crate) fn placed(zone: Option<&Zone>) -> [(&'static str, Option<&str>); 2] {
    let zone = zone.filter(|zone| zone.placed);
    let why = zone.map(|zone| zone.why.as_str()).filter(|why| !why.is_empty());
    [(names::PLACED, zone.map(|zone| zone.name.as_str())), (names::PLACED_BECAUSE, why)]
}
