//! The Block as it is stored.

use berth_core::{Block, BlockId, Space, Version};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::meta::{Head, Meta};

/// The format that this version reads and writes. `format`, `space` and `first` keep their meaning in all formats.
const FORMAT: i64 = 1;

/// The entries of 64 consecutive values. Only Berth writes Blocks.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1", kind = "Block", root = "BlockObject")]
#[kube(doc = "Part of Berth's ledger: who holds which of 64 consecutive values.")]
#[kube(printcolumn = r#"{"name":"Space","type":"string","jsonPath":".spec.space"}"#)]
#[kube(printcolumn = r#"{"name":"First","type":"string","jsonPath":".spec.first"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
pub struct BlockSpec {
    /// The version of the format. A reader leaves a Block of a format that it does not know alone.
    pub format: i64,
    /// The set of values: mac, ipv4/SPACE, ipv6/SPACE or seat/POOL/DOMAIN.
    pub space: String,
    /// The first of the 64 values.
    pub first: String,
    /// Set for one hold on a Block that was deleted and has been rebuilt. Nothing is picked from it meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed: Option<String>,
    /// One line for each value and holder: value, state, holder, UID, slot, time, nonce.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub entries: Vec<String>,
}

#[derive(Deserialize)]
struct Object<S> {
    metadata: Meta,
    spec: S,
}

#[derive(Deserialize)]
struct Place {
    space: String,
    first: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub id: BlockId,
    pub version: Version,
    pub block: Block,
}

fn id(meta: &Meta, space: &str, first: &str) -> Option<BlockId> {
    let space: Space = space.parse().ok()?;
    let id = BlockId::of(&space.value(space.read(first)?));
    (id.name() == meta.name).then_some(id)
}

fn foreign(id: BlockId, meta: &Meta) -> Stored {
    Stored { id, version: meta.version(), block: Block { foreign: true, ..Block::default() } }
}

/// `None` for an object that does not say which values it covers, or is not named after them.
pub fn decode(json: &str) -> Option<Stored> {
    if let Ok(Object { metadata, spec }) = serde_json::from_str::<Object<BlockSpec>>(json)
        && spec.format == FORMAT
        && let Ok(closed) = spec.closed.as_deref().map(str::parse).transpose()
    {
        let id = id(&metadata, &spec.space, &spec.first)?;
        let block = Block::parse(&id, spec.entries.iter().map(String::as_str), closed);
        return Some(Stored { id, version: metadata.version(), block });
    }
    let Object { metadata, spec } = serde_json::from_str::<Object<Place>>(json).ok()?;
    Some(foreign(id(&metadata, &spec.space, &spec.first)?, &metadata))
}

/// Whatever stands under a Block's name takes its values, even if it makes no sense.
pub fn decode_as(id: &BlockId, json: &str) -> Stored {
    decode(json)
        .unwrap_or_else(|| foreign(id.clone(), &serde_json::from_str::<Head>(json).unwrap_or_default().metadata))
}

/// The body that creates the Block, or that replaces it at `version`.
pub fn encode(id: &BlockId, block: &Block, version: Option<Version>) -> serde_json::Value {
    let spec = BlockSpec {
        format: FORMAT,
        space: id.space.to_string(),
        first: id.space.show(id.first),
        closed: block.closed.map(|nonce| nonce.to_string()),
        entries: block.lines(&id.space),
    };
    json!({
        "apiVersion": "berth.dev/v1",
        "kind": "Block",
        "metadata": {
            "name": id.name(),
            "resourceVersion": version.map(|version| version.0.to_string()),
            // A restored Block would describe objects as they were, not as they are restored.
            "labels": {"velero.io/exclude-from-backup": "true"},
            // Turns field tracking off, which would cost the API server more than the write.
            "managedFields": [{}],
        },
        "spec": spec,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(name: &str, spec: serde_json::Value) -> Option<Stored> {
        decode(&json!({"metadata": {"name": name, "resourceVersion": "7"}, "spec": spec}).to_string())
    }

    #[test]
    fn a_later_format_is_left_alone() {
        let spec = json!({"format": 2, "space": "mac", "first": "02:00:00:00:00:40", "entries": {"new": "shape"}});
        let Stored { id, version, block } = stored("mac.020000000040", spec).unwrap();
        assert_eq!((id.first, version, block.foreign), (0x0200_0000_0040, Version(7), true));
    }

    #[test]
    fn an_object_under_another_name_is_not_the_block() {
        assert_eq!(stored("copy", json!({"format": 1, "space": "mac", "first": "02:00:00:00:00:40"})), None);
    }
}
