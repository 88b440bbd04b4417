//! The Block as it is stored.

use berth_core::{Block, BlockId, Nonce, Seal, Space, Version};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::meta::{Head, Meta};
use crate::names;

/// The format that this version reads and writes. `format`, `space` and `first` keep their meaning in all formats.
const FORMAT: i64 = 1;

/// A restored Block would describe objects as they were, not as they are restored. Every write of Berth's has the label.
const NO_BACKUP: &str = "velero.io/exclude-from-backup";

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
    /// Set for a hold or more on a Block that was deleted or edited by hand. Nothing is picked from it meanwhile.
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

impl BlockSpec {
    /// It is stored, so this function can never change.
    fn digest(&self) -> u64 {
        let lines = self.closed.iter().chain(&self.entries);
        let digest = lines.fold(Sha256::new(), |digest, line| digest.chain_update(line).chain_update("\n")).finalize();
        digest[..8].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
    }

    /// A write that changes nothing in the spec leaves the generation behind the seal's.
    fn seal(&self, meta: &Meta) -> Seal {
        let Some(text) = meta.annotation(names::SEAL) else {
            return if meta.generation <= 1 || meta.label(NO_BACKUP).is_some() { Seal::Absent } else { Seal::Broken };
        };
        let holds = match text.split('/').collect::<Vec<_>>()[..] {
            [generation, digest, uid] => {
                generation.parse().is_ok_and(|sealed: i64| meta.generation <= sealed)
                    && digest.parse() == Ok(Nonce(self.digest()))
                    && (uid.is_empty() || uid == meta.uid)
            }
            _ => false,
        };
        if holds { Seal::Intact } else { Seal::Broken }
    }
}

/// `None` for an object that is not named after any values. A Block whose seal is broken reads as closed.
pub fn decode(json: &str) -> Option<Stored> {
    if let Ok(Object { metadata, spec }) = serde_json::from_str::<Object<BlockSpec>>(json)
        && spec.format == FORMAT
        && let Ok(closed) = spec.closed.as_deref().map(str::parse).transpose()
        && let Some(id) = id(&metadata, &spec.space, &spec.first)
    {
        let (seal, generation) = (spec.seal(&metadata), metadata.generation);
        // Every reader derives the same nonce, and each further edit another.
        let closed =
            if seal == Seal::Broken { Some(Nonce(spec.digest() ^ generation.cast_unsigned())) } else { closed };
        let block = Block {
            seal,
            generation,
            uid: metadata.uid.clone(),
            ..Block::parse(&id, spec.entries.iter().map(String::as_str), closed)
        };
        return Some(Stored { id, version: metadata.version(), block });
    }
    let Head { metadata } = serde_json::from_str(json).ok()?;
    let stated = serde_json::from_str::<Object<Place>>(json)
        .ok()
        .and_then(|object| id(&metadata, &object.spec.space, &object.spec.first));
    Some(foreign(stated.or_else(|| BlockId::named(&metadata.name))?, &metadata))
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
    let seal = (block.seal == Seal::Intact)
        .then(|| json!({names::SEAL: format!("{}/{}/{}", block.generation, Nonce(spec.digest()), block.uid)}));
    json!({
        "apiVersion": "berth.dev/v1",
        "kind": "Block",
        "metadata": {
            "name": id.name(),
            "resourceVersion": version.map(|version| version.0.to_string()),
            "labels": {NO_BACKUP: "true"},
            "annotations": seal,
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
    fn a_block_that_says_other_values_than_its_name_takes_those_of_its_name() {
        let spec = json!({"format": 1, "space": "mac", "first": "02:00:00:00:00:80"});
        let Stored { id, block, .. } = stored("mac.020000000040", spec).unwrap();
        assert_eq!((id.first, block.foreign), (0x0200_0000_0040, true));
    }

    #[test]
    fn a_block_that_berth_did_not_write_last_is_closed() {
        let id = BlockId { space: Space::Mac, first: 0x0200_0000_0040 };
        let line = "02:00:00:00:00:41 bound Pod/default/web uid net1 2026-01-02T03:04:05Z 00000000000000ff";
        let mut block = Block { generation: 4, uid: "first".into(), ..Block::parse(&id, [line], None) };
        block.reseal();
        for (case, generation, edit, seal) in [
            ("as written", 5, json!({}), Seal::Intact),
            ("a write that changed nothing", 4, json!({}), Seal::Intact),
            ("an earlier release's write", 6, json!({"metadata": {"annotations": null}}), Seal::Absent),
            ("a line removed", 5, json!({"spec": {"entries": []}}), Seal::Broken),
            ("an old copy put back", 7, json!({}), Seal::Broken),
            ("a copy from before it was last deleted", 3, json!({"metadata": {"uid": "second"}}), Seal::Broken),
            ("written from scratch", 6, json!({"metadata": {"annotations": null, "labels": null}}), Seal::Broken),
        ] {
            let mut object = encode(&id, &block, None);
            json_patch::merge(
                &mut object,
                &json!({"metadata": {"generation": generation, "resourceVersion": "7", "uid": "first"}}),
            );
            json_patch::merge(&mut object, &edit);
            let read = decode(&object.to_string()).unwrap().block;
            assert_eq!((read.seal, read.closed.is_some()), (seal, seal == Seal::Broken), "{case}");
        }
    }

    #[test]
    fn an_object_under_another_name_is_not_the_block() {
        assert_eq!(stored("copy", json!({"format": 1, "space": "mac", "first": "02:00:00:00:00:40"})), None);
    }
}
