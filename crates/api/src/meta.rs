//! The part of an object's metadata that Berth uses.

use std::collections::BTreeMap;

use berth_core::{Choice, Choices, Holder, Kind, Labels, Name, PoolKind, Text, Version};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) type Map = BTreeMap<String, String>;

/// Reads a map that no schema has held to strings. Go takes `null` for an empty one.
pub(crate) fn loose_map<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Map>, D::Error> {
    let text = |value| match value {
        serde_json::Value::String(text) => text,
        serde_json::Value::Null => String::new(),
        other => other.to_string(),
    };
    let map = Option::<BTreeMap<String, serde_json::Value>>::deserialize(from)?;
    Ok(map.map(|map| map.into_iter().map(|(key, value)| (key, text(value))).collect()))
}

/// Any object, read for its metadata alone.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Head {
    #[serde(default)]
    pub metadata: Meta,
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
    pub labels: Option<Map>,
    pub annotations: Option<Map>,
    pub owner_references: Option<Vec<Owner>>,
    pub finalizers: Option<Vec<String>>,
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
        self.finalizers.iter().flatten().any(|own| own == finalizer)
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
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
            uid: Some(self.uid.clone()).filter(|uid| !uid.is_empty()),
        }
    }

    pub(crate) fn choices(&self) -> Choices {
        let choice = |kind: PoolKind| Choice::parse(self.annotation(kind.annotation()));
        Choices { mac: choice(PoolKind::Mac), ip: choice(PoolKind::Ip), domain: choice(PoolKind::Domain) }
    }
}
