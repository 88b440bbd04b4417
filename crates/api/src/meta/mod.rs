//! What all objects have in common: metadata, a resource, limits on their size, and patches.

pub mod limits;
pub mod names;
pub(crate) mod patch;
pub(crate) mod resource;

use std::collections::BTreeMap;

use berth_core::limits::{MAX_NAME, MAX_WORD};
use berth_core::{Choice, Choices, Holder, Kind, Labels, Name, PoolKind, Text, Version, bounded};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::limits::{MAX_KEPT, check_whole, first_items, first_keys, small};

pub(crate) type Map = BTreeMap<String, String>;

/// Reads a map that no schema has held to strings. Go takes `null` for an empty one.
pub(crate) fn loose_map<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Map>, D::Error> {
    let text = |value: &RawValue| match serde_json::from_str::<Option<String>>(value.get()) {
        Ok(text) => text.unwrap_or_default(),
        Err(_) => value.get().to_owned(),
    };
    Ok(first_keys(from)?.map(|map| map.into_iter().map(|(key, value)| (key, text(value))).collect()))
}

/// Any object, read for its metadata alone.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Head {
    #[serde(default)]
    pub metadata: Meta,
}

impl Head {
    /// The status of any object.
    pub fn status(json: &str) -> serde_json::Result<Value> {
        #[derive(Deserialize)]
        struct Object {
            #[serde(default, deserialize_with = "small")]
            status: Value,
        }
        serde_json::from_str(json).map(|Object { status }| status)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: Text,
    pub generate_name: Text,
    pub namespace: Text,
    pub uid: Text,
    pub resource_version: Text,
    pub generation: i64,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    #[serde(deserialize_with = "first_keys")]
    pub labels: Option<Map>,
    #[serde(deserialize_with = "first_keys")]
    pub annotations: Option<Map>,
    #[serde(deserialize_with = "first_items")]
    pub owner_references: Option<Vec<Owner>>,
    #[serde(deserialize_with = "first_items")]
    pub finalizers: Option<Vec<String>>,
    #[serde(rename = "managedFields", deserialize_with = "is_present")]
    pub has_managers: bool,
}

fn is_present<'de, D: serde::Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    Ok(Option::<serde::de::IgnoredAny>::deserialize(from)?.is_some())
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: Text,
    pub kind: Text,
    pub name: Text,
    pub uid: Text,
    pub controller: Option<bool>,
}

impl Owner {
    /// The API server takes any text in an owner reference.
    fn may_exist(&self) -> bool {
        [&self.api_version, &self.kind, &self.name].iter().all(|text| text.len() <= MAX_NAME)
            && self.uid.len() <= MAX_WORD
    }
}

/// One of the conditions in any object's status.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    r#type: Text,
    status: Text,
    pub last_transition_time: Option<Time>,
}

impl Condition {
    pub fn is(&self, name: &str, status: bool) -> bool {
        self.r#type == name && self.status == if status { "True" } else { "False" }
    }
}

/// One of the addresses in the status of a Node or a Machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct HostAddress {
    pub r#type: Text,
    pub address: Text,
}

/// The time of day, to write into an object.
pub fn now() -> Time {
    Time(Timestamp::now())
}

/// Seconds since 1970.
pub(crate) fn seconds(time: &Time) -> u64 {
    time.0.as_second().try_into().unwrap_or(0)
}

impl Meta {
    /// Zero if the object has none, or one that is not a number.
    pub fn version(&self) -> Version {
        Version(self.resource_version.parse().unwrap_or(0))
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn label_set(&self) -> Labels {
        self.labels.iter().flatten().collect()
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().flatten().any(|name| name == finalizer)
    }

    /// Says which list or map was too long to be read or kept whole.
    pub fn check_whole(&self) -> Result<(), String> {
        check_whole(self.labels.as_ref().map_or(0, Map::len), "labels")?;
        check_whole(self.annotations.as_ref().map_or(0, Map::len), "annotations")?;
        check_whole(self.owner_references.as_ref().map_or(0, Vec::len), "owners")?;
        check_whole(self.finalizers.as_ref().map_or(0, Vec::len), "finalizers")?;
        let labels = self.labels.iter().flatten().flat_map(|(key, value)| [key.len(), value.len()]);
        let owners = self
            .owner_references
            .iter()
            .flatten()
            .flat_map(|owner| [&owner.api_version, &owner.kind, &owner.name, &owner.uid]);
        let sizes =
            labels.chain(owners.map(|text| text.len())).chain(self.finalizers.iter().flatten().map(String::len));
        if sizes.sum::<usize>() > MAX_KEPT {
            return Err(format!(
                "its labels, owners and finalizers are longer than the {} KiB allowed",
                MAX_KEPT >> 10
            ));
        }
        Ok(())
    }

    /// What is worth keeping in a cache: of the annotations, only whether these are there. Of too many labels, only
    /// these.
    pub fn slim(mut self, flags: &[&str]) -> Self {
        if self.check_whole().is_err() {
            self.labels.iter_mut().for_each(|all| all.retain(|key, _| flags.contains(&key.as_str())));
            self.owner_references = self.controller().cloned().map(|owner| vec![owner]);
        }
        self.annotations.iter_mut().for_each(|all| all.retain(|key, _| flags.contains(&key.as_str())));
        self.annotations.iter_mut().flat_map(Map::values_mut).for_each(|text| *text = String::new());
        self
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().flatten().find(|owner| owner.controller == Some(true) && owner.may_exist())
    }

    /// The controller, if it is of this API group and kind.
    pub fn controlled_by(&self, group: &str, kind: &str) -> Option<&Owner> {
        self.controller().filter(|owner| owner.kind == kind && owner.api_version.split('/').next() == Some(group))
    }

    pub fn holder(&self, kind: Kind) -> Holder {
        let name = if self.name.is_empty() {
            Name::Prefix(self.generate_name.clone())
        } else {
            Name::Exact(self.name.clone())
        };
        Holder {
            kind,
            namespace: self.namespace.clone(),
            name,
            uid: Some(if self.uid.len() > MAX_WORD { bounded(&self.uid, MAX_WORD) } else { self.uid.clone() })
                .filter(|uid| !uid.is_empty()),
        }
    }

    pub(crate) fn choices(&self) -> Choices {
        let choice = |kind: PoolKind| Choice::parse(self.annotation(kind.annotation()));
        Choices { mac: choice(PoolKind::Mac), ip: choice(PoolKind::Ip), domain: choice(PoolKind::Domain) }
    }
}
