//! Checks that come before parsing. Parsed JSON can take a hundred times the memory of its text.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// The bytes of an annotation or a field that Berth reads. Kubernetes allows no more for all annotations together.
pub const MAX_TEXT: usize = 256 << 10;
/// The items in it, at any depth.
pub const MAX_ITEMS: usize = 16_384;
/// An object's labels, annotations, owners or finalizers.
pub const MAX_KEYS: usize = 1024;
/// The bytes of its labels, owners and finalizers together, which caches keep.
pub const MAX_KEPT: usize = 64 << 10;

/// Says how a list or some JSON is too large to parse. Its items are counted by the signs that can start one.
pub fn check(text: &str) -> Result<(), String> {
    if text.len() > MAX_TEXT {
        return Err(format!("is longer than the {} KiB allowed", MAX_TEXT >> 10));
    }
    if text.len() > MAX_ITEMS && text.bytes().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count() > MAX_ITEMS {
        return Err(format!("has more than the {MAX_ITEMS} items allowed"));
    }
    Ok(())
}

/// Says that there are too many of something.
pub(crate) fn at_most(limit: usize, count: usize, things: &str) -> Result<(), String> {
    if count > limit { Err(format!("{count} {things} are more than the {limit} allowed")) } else { Ok(()) }
}

/// Parses the JSON in an annotation.
pub(crate) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<T> {
    check(text).map_err(|why| serde_json::Error::custom(format!("it {why}")))?;
    serde_json::from_str(text)
}

/// Reads a field, or fails if it is too large.
pub(crate) fn small<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    let text = <&RawValue>::deserialize(from)?.get();
    check(text).map_err(|why| D::Error::custom(format!("one of its fields {why}")))?;
    serde_json::from_str(text).map_err(D::Error::custom)
}

/// A list or a map of which one more than [`MAX_KEYS`] items are kept, so that its reader can tell that there were too
/// many.
#[derive(Debug)]
struct First<T>(T);

struct FirstVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for FirstVisitor<Vec<T>> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut list: S) -> Result<Self::Value, S::Error> {
        let first =
            std::iter::from_fn(|| list.next_element().transpose()).take(MAX_KEYS + 1).collect::<Result<_, _>>()?;
        IgnoredAny.visit_seq(list).map(|_| first)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for FirstVisitor<BTreeMap<String, T>> {
    type Value = BTreeMap<String, T>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let first = std::iter::from_fn(|| map.next_entry().transpose()).take(MAX_KEYS + 1).collect::<Result<_, _>>()?;
        IgnoredAny.visit_map(map).map(|_| first)
    }
}

impl<'de, T> Deserialize<'de> for First<T>
where
    FirstVisitor<T>: Visitor<'de, Value = T>,
{
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(FirstVisitor(PhantomData)).map(Self)
    }
}

/// Reads the start of a list. Unlike [`small`] it never fails by size, for metadata, without which nothing is known.
pub(crate) fn first_items<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Option::<First<Vec<T>>>::deserialize(from)?.map(|first| first.0))
}

/// The same for a map.
pub(crate) fn first_keys<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<BTreeMap<String, T>>, D::Error> {
    Ok(Option::<First<BTreeMap<String, T>>>::deserialize(from)?.map(|first| first.0))
}

/// Says that one of those was cut short.
pub(crate) fn check_whole(count: usize, things: &str) -> Result<(), String> {
    if count > MAX_KEYS { Err(format!("it has more than the {MAX_KEYS} {things} allowed")) } else { Ok(()) }
}
