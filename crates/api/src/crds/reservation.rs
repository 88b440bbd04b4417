//! The AddressReservation as users write it. The comments here are the descriptions that `kubectl explain` shows.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub enum TargetKind {
    VirtualMachine,
    Pod,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub struct TargetSpec {
    pub kind: TargetKind,
    /// Its name, in the reservation's namespace. It need not exist yet.
    #[schemars(length(max = 253))]
    pub name: String,
    /// The name of its interface. Default: its first on spec.network that no other reservation is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub interface: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1", kind = "AddressReservation", namespaced, category = "berth")]
#[kube(status = "ReservationStatus", shortname = "reservation", shortname = "reservations")]
#[kube(doc = "A MAC, IP addresses or both, held for a VM or a pod whether or not it exists.")]
#[kube(printcolumn = r#"{"name":"Network","type":"string","jsonPath":".spec.network"}"#)]
#[kube(printcolumn = r#"{"name":"IPs","type":"string","jsonPath":".spec.ips"}"#)]
#[kube(printcolumn = r#"{"name":"MAC","type":"string","jsonPath":".spec.mac"}"#)]
#[kube(printcolumn = r#"{"name":"Kind","type":"string","jsonPath":".spec.for.kind"}"#)]
#[kube(printcolumn = r#"{"name":"For","type":"string","jsonPath":".spec.for.name"}"#)]
#[kube(printcolumn = r#"{"name":"In-Use","type":"boolean","jsonPath":".status.inUse"}"#)]
#[kube(printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".spec.expires"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name":"Interface","type":"string","jsonPath":".spec.for.interface","priority":1}"#)]
#[kube(printcolumn = r#"{"name":"Used-By","type":"string","jsonPath":".status.usedBy","priority":1}"#)]
#[kube(printcolumn = r#"{"name":"Description","type":"string","jsonPath":".spec.description","priority":1}"#)]
pub struct ReservationSpec {
    /// The Multus network, as name or namespace/name. Without it, the addresses are on whichever network their pool
    /// serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317))]
    pub network: Option<String>,
    /// The object that gets the values without asking. Without it, the values are only kept from being picked, and any
    /// object in this namespace may ask for them.
    #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
    pub target: Option<TargetSpec>,
    /// The addresses. With neither ips nor mac, Berth writes both here: those that the object has, or else new ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub ips: Vec<String>,
    /// The MAC address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<String>,
    /// For people to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub description: Option<String>,
    /// When Berth deletes the reservation, such as 2027-01-31T00:00:00Z. Default: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
}

/// Whether the values are in use. The default needs no write, which keeps a large import cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReservationStatus {
    /// An object that exists has one of the values.
    #[serde(default)]
    pub in_use: bool,
    /// That object, as KIND/NAME.
    pub used_by: Option<String>,
}
