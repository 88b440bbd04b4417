//! The entries of 64 consecutive values: the unit that is stored, and written conditionally.

use std::ops::RangeInclusive;

use crate::{Entry, Family, Nonce, Space, Text, Value, digest};

pub const BLOCK_SIZE: u128 = 64;
/// Only duplicates take a Block past 64 entries. This bound keeps it well under etcd's limit for an object.
pub const MAX_ENTRIES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId {
    pub space: Space,
    pub first: u128,
}

impl BlockId {
    pub fn of(value: &Value) -> Self {
        Self { space: value.space.clone(), first: value.number - value.number % BLOCK_SIZE }
    }

    pub fn numbers(&self) -> RangeInclusive<u128> {
        self.first..=self.first + (BLOCK_SIZE - 1)
    }

    /// The reverse of [`Self::name`]. `None` for seats too, whose names have only a digest of their space.
    pub fn named(name: &str) -> Option<Self> {
        let hex = |text| u128::from_str_radix(text, 16).ok();
        let value = match name.splitn(3, '.').collect::<Vec<_>>()[..] {
            ["mac", first] => Space::Mac.value(hex(first)?),
            ["ipv4", space, first] => Value::ip(space, first.parse().ok()?),
            ["ipv6", space, first] => Value::ip(space, Family::V6.ip(hex(first)?)),
            _ => return None,
        };
        Some(Self::of(&value)).filter(|id| id.name() == name)
    }

    /// The object's name. All writers must agree on it, so it can never change.
    pub fn name(&self) -> String {
        match &self.space {
            Space::Mac => format!("mac.{:012x}", self.first),
            Space::Ip { family: Family::V4, name } => format!("ipv4.{name}.{}", self.space.show(self.first)),
            Space::Ip { family: Family::V6, name } => format!("ipv6.{name}.{:032x}", self.first),
            Space::Seat { pool, domain } => {
                // A domain need not be fit for a name, so the digest carries the identity.
                let tame = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
                let hint: String = format!("{pool}-{domain}").chars().map(tame).take(48).collect();
                format!("seat.{hint}-{}.{}", digest(&self.space.to_string()), self.first)
            }
        }
    }
}

/// Whether a Block is as Berth last wrote it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Seal {
    /// Its last writer was a version of Berth that seals nothing.
    #[default]
    Absent,
    Intact,
    /// Someone else has changed it, so it may lack entries.
    Broken,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// In order of value.
    pub entries: Vec<Entry>,
    /// Lines that this version does not understand. They are written back as they were, and their values are taken.
    pub unknown: Vec<String>,
    /// Set on a Block that someone deleted or edited. Nothing is picked from it until it has been rebuilt.
    pub closed: Option<Nonce>,
    /// The Block has a format that this version does not know. It is never written, and all its values are taken.
    pub foreign: bool,
    pub seal: Seal,
    /// The API server's count of the changes to it, and its UID, which tell an old copy from the present one. Whoever
    /// has just created it does not know the UID.
    pub generation: i64,
    pub uid: Text,
}

impl Block {
    pub fn parse<'a>(id: &BlockId, lines: impl IntoIterator<Item = &'a str>, closed: Option<Nonce>) -> Self {
        let mut block = Self { closed, ..Self::default() };
        for line in lines {
            match Entry::parse(line, &id.space).filter(|entry| id.numbers().contains(&entry.number)) {
                Some(entry) if block.holding(entry.number).any(|twin| *twin == entry) => {}
                Some(mut entry) => {
                    // A holder's values are usually neighbours, which can then share its long texts.
                    if let Some(neighbour) = block.entries.last().filter(|last| last.holder == entry.holder) {
                        entry.holder = neighbour.holder.clone();
                    }
                    block.insert(entry);
                }
                None => block.unknown.push(line.to_owned()),
            }
        }
        block
    }

    /// Makes it the Block that Berth's next write stores.
    pub fn reseal(&mut self) {
        (self.seal, self.generation) = (Seal::Intact, self.generation + 1);
    }

    pub fn lines(&self, space: &Space) -> Vec<String> {
        self.entries.iter().map(|entry| entry.line(space)).chain(self.unknown.iter().cloned()).collect()
    }

    /// Whether deleting the Block would lose nothing.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.unknown.is_empty() && self.closed.is_none() && !self.foreign
    }

    pub(crate) fn insert(&mut self, entry: Entry) {
        let at = self.entries.partition_point(|other| other.number <= entry.number);
        self.entries.insert(at, entry);
    }

    pub fn holding(&self, number: u128) -> impl Iterator<Item = &Entry> {
        let start = self.entries.partition_point(|entry| entry.number < number);
        self.entries[start..].iter().take_while(move |entry| entry.number == number)
    }

    /// Whether something that this version does not understand may hold the value.
    pub(crate) fn hides(&self, id: &BlockId, number: u128) -> bool {
        let named = |line: &String| id.space.read(line.split(' ').next()?).filter(|n| id.numbers().contains(n));
        self.foreign || self.unknown.iter().any(|line| named(line).is_none_or(|named| named == number))
    }

    pub(crate) fn is_pickable(&self, id: &BlockId, number: u128) -> bool {
        let held = self.entries.binary_search_by_key(&number, |entry| entry.number).is_ok();
        !held && self.closed.is_none() && self.has_room() && !self.hides(id, number)
    }

    /// Whether an entry can be added. If not, nothing is picked from the Block either.
    pub(crate) fn has_room(&self) -> bool {
        !self.foreign && self.entries.len() < MAX_ENTRIES
    }

    /// The last places are for values without an entry, so that duplicates of one value cannot use up its neighbours.
    pub(crate) fn has_room_for(&self, number: u128) -> bool {
        let is_crowded = self.entries.len() >= MAX_ENTRIES - BLOCK_SIZE as usize;
        self.has_room() && !(is_crowded && self.holding(number).next().is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::is_dns_subdomain;

    fn id(space: &str, value: &str) -> BlockId {
        let space: Space = space.parse().unwrap();
        BlockId::of(&space.value(space.read(value).unwrap()))
    }

    #[test]
    fn names_are_fixed_and_fit_for_kubernetes() {
        assert_eq!(id("mac", "02:b7:00:00:00:7f").name(), "mac.02b700000040");
        assert_eq!(id("ipv4/default", "192.0.2.200").name(), "ipv4.default.192.0.2.192");
        assert_eq!(id("ipv6/lab", "2001:db8::1").name(), "ipv6.lab.20010db8000000000000000000000000");
        for id in [id("mac", "02:b7:00:00:00:7f"), id("ipv4/a", "192.0.2.200"), id("ipv6/a", "2001:db8::99")] {
            assert_eq!(BlockId::named(&id.name()), Some(id));
        }
        assert_eq!(BlockId::named("mac.02b700000041"), None);
        let (upper, lower) = (id("seat/zones/Rack_1 é/", "70").name(), id("seat/zones/rack-1 é/", "70").name());
        assert!(is_dns_subdomain(&upper) && upper != lower, "{upper}");
    }

    #[test]
    fn a_line_that_is_not_understood_is_kept_and_takes_its_value() {
        let id = id("ipv4/default", "192.0.2.0");
        let block = Block::parse(&id, ["192.0.2.5 parked by a later version"], None);
        assert_eq!(block.lines(&id.space), ["192.0.2.5 parked by a later version"]);
        assert!(!block.is_pickable(&id, id.first + 5) && block.is_pickable(&id, id.first + 6));
        let garbled = Block::parse(&id, ["???"], None);
        assert!(id.numbers().all(|number| !garbled.is_pickable(&id, number)));
    }
}
