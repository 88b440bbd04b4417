//! A cache of the ledger, with the entries that this process is still writing. It only ever suggests.

mod ended;
mod freed;
mod holders;
mod pending;
mod time;

use std::collections::{BTreeMap, btree_map};
use std::ops::RangeInclusive;
use std::sync::Arc;

use freed::Freed;
use holders::Holders;
use time::Ending;
pub use time::{FirstSeen, ReadStart, Uptime, Version};

use crate::{BLOCK_SIZE, Block, BlockId, Entry, HolderKey, Kind, Nonce, Note, Space, Text, Value, Values};

/// A stored entry, in its place.
#[derive(Clone, Copy, Debug)]
pub struct StoredEntry<'a> {
    pub id: &'a BlockId,
    pub entry: &'a Entry,
    pub stamp: &'a FirstSeen,
}

impl StoredEntry<'_> {
    pub fn value(&self) -> Value {
        self.id.space.value(self.entry.number)
    }
}

#[derive(Debug)]
struct Cached {
    id: Arc<BlockId>,
    version: Version,
    block: Block,
    /// One for each of `block.entries`.
    first_seen: Vec<FirstSeen>,
    changed: Uptime,
    closed_since: Uptime,
}

impl Cached {
    fn lines(&self) -> impl Iterator<Item = StoredEntry<'_>> {
        self.block.entries.iter().zip(&self.first_seen).map(|(entry, stamp)| StoredEntry { id: &self.id, entry, stamp })
    }

    fn holding(&self, number: u128) -> impl Iterator<Item = StoredEntry<'_>> {
        let start = self.block.entries.partition_point(|entry| entry.number < number);
        let rest = self.block.entries[start..].iter().zip(&self.first_seen[start..]);
        rest.take_while(move |(entry, _)| entry.number == number).map(|(entry, stamp)| StoredEntry {
            id: &self.id,
            entry,
            stamp,
        })
    }

    /// For each entry, the position of an equal one among `others`. Both are in order of value.
    fn matches(entries: &[Entry], others: &[Entry]) -> Vec<Option<usize>> {
        let (mut start, mut found) = (0, Vec::with_capacity(entries.len()));
        for run in entries.chunk_by(|one, other| one.number == other.number) {
            start += others[start..].iter().take_while(|other| other.number < run[0].number).count();
            let alike = (start..).zip(&others[start..]).take_while(|(_, other)| other.number == run[0].number);
            // One value can have hundreds of entries, in no order.
            if let [entry] = run {
                found.push(alike.into_iter().find_map(|(at, other)| (other == entry).then_some(at)));
            } else {
                let known = BTreeMap::from_iter(alike.map(|(at, other)| (other, at)));
                found.extend(run.iter().map(|entry| known.get(entry).copied()));
            }
        }
        found
    }
}

/// Some of the seats of a space.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Seats {
    All,
    /// Those whose holders are not leaving.
    Staying,
    /// The same, of the group with this namespace and name.
    Group(Text, Text),
    Unaddressed,
}

type Tally = (Space, Seats);

/// The maps after `blocks` follow from its changes. Only [`Index::swap`] writes any of them, but for `reserved`.
#[derive(Debug, Default)]
pub struct Index {
    blocks: BTreeMap<Arc<BlockId>, Cached>,
    taken: BTreeMap<Space, Values>,
    holders: Holders,
    seats: BTreeMap<Tally, u64>,
    /// How many pending entries each namespace has in each Block.
    pending: BTreeMap<(Text, Arc<BlockId>), u16>,
    /// Each object that a reservation is for, with that reservation's name.
    kept: BTreeMap<(HolderKey, Text), u16>,
    freed: BTreeMap<Space, Freed>,
    /// Entries on their way to the store.
    reserved: BTreeMap<(Value, Nonce), Entry>,
    tick: u64,
}

fn step<K: Ord, N: Copy + Default + PartialEq>(counts: &mut BTreeMap<K, N>, key: K, by: impl Fn(N) -> N) {
    match counts.entry(key) {
        btree_map::Entry::Vacant(place) => drop(place.insert(by(N::default()))),
        btree_map::Entry::Occupied(count) if by(*count.get()) == N::default() => drop(count.remove()),
        btree_map::Entry::Occupied(mut count) => drop(count.insert(by(*count.get()))),
    }
}

impl Index {
    pub fn start_read(&self, now: Uptime) -> ReadStart {
        ReadStart { at: now, tick: self.tick }
    }

    pub fn get(&self, id: &BlockId) -> Option<(Version, &Block)> {
        self.blocks.get(id).map(|cached| (cached.version, &cached.block))
    }

    pub fn blocks(&self) -> impl Iterator<Item = (&BlockId, Version, &Block)> {
        self.blocks.values().map(|cached| (&*cached.id, cached.version, &cached.block))
    }

    /// When the Block last changed.
    pub fn changed(&self, id: &BlockId) -> Option<Uptime> {
        self.blocks.get(id).map(|cached| cached.changed)
    }

    /// The closed Blocks, and when each closure was first seen.
    pub fn closures(&self) -> impl Iterator<Item = (&BlockId, Nonce, Uptime)> {
        self.blocks.values().filter_map(|cached| Some((&*cached.id, cached.block.closed?, cached.closed_since)))
    }

    /// Takes in a Block as it was at `version`. Returns the holders whose entries changed.
    pub fn put(&mut self, id: &BlockId, version: Version, mut block: Block, now: Uptime) -> Vec<HolderKey> {
        self.tick += 1;
        // Shrinking in place would leave the allocator scraps that no later Block fits.
        block.entries = block.entries.to_vec();
        let old = self.blocks.get(id);
        let known = Cached::matches(&block.entries, old.map_or(&[], |old| &old.block.entries));
        let stamp = |(entry, known): (&Entry, &Option<usize>)| {
            let new = FirstSeen { since: now, version, settled: false, tick: self.tick, ending: Ending::None };
            if let Some((old, at)) = old.zip(*known) {
                return old.first_seen[at];
            }
            let earlier = old.and_then(|old| old.holding(entry.number).find(|line| line.entry.nonce == entry.nonce));
            earlier.map_or(new, |line| {
                // That one object gave the value up says nothing of the namesake that the entry has passed to.
                let has_passed = line.stamp.was_given_up() && line.entry.holder != entry.holder;
                FirstSeen {
                    tick: self.tick,
                    ending: if has_passed { Ending::None } else { line.stamp.ending },
                    ..*line.stamp
                }
            })
        };
        let first_seen = block.entries.iter().zip(&known).map(stamp).collect();
        let closed_since = old.filter(|old| old.block.closed == block.closed).map_or(now, |old| old.closed_since);
        let shared = old.map_or_else(|| Arc::new(id.clone()), |old| old.id.clone());
        self.swap(id, Some(Cached { id: shared, version, block, first_seen, changed: now, closed_since }), &known)
    }

    /// Forgets a Block. Returns the holders that had entries in it.
    pub fn remove(&mut self, id: &BlockId) -> Vec<HolderKey> {
        self.swap(id, None, &[])
    }

    /// `known` has the position in the old Block of each entry of the new one.
    fn swap(&mut self, id: &BlockId, new: Option<Cached>, known: &[Option<usize>]) -> Vec<HolderKey> {
        let old = self.blocks.remove(id);
        let (mut touched, mut stays) = (Vec::new(), vec![false; old.as_ref().map_or(0, |old| old.first_seen.len())]);
        known.iter().flatten().for_each(|at| stays[*at] = true);
        for (side, same, added) in [(&old, stays, false), (&new, known.iter().map(Option::is_some).collect(), true)] {
            let Some(side) = side else { continue };
            for (entry, _) in side.block.entries.iter().zip(same).filter(|(_, same)| !same) {
                let key = entry.holder.key();
                let is_own = |line: StoredEntry<'_>| line.entry.holder.has_key(&key);
                let holds = added || new.as_ref().is_some_and(|new| new.holding(entry.number).any(is_own));
                self.holders.set(&key, &side.id, entry.number, holds);
                if !entry.is_bound() {
                    let place = (key.namespace.clone(), side.id.clone());
                    step(&mut self.pending, place, |n| if added { n + 1 } else { n - 1 });
                }
                if let Some((kept, name)) = entry.kept_for().zip(key.name.exact()) {
                    step(
                        &mut self.kept,
                        (kept.key(&key.namespace), name.clone()),
                        |n| if added { n + 1 } else { n - 1 },
                    );
                }
                let is_left = |new: &Cached| new.holding(entry.number).next().is_some();
                if !added && id.space.domain().is_none() && !new.as_ref().is_some_and(is_left) {
                    self.freed.entry(id.space.clone()).or_default().push(entry.number);
                }
                for tally in tallies(&id.space, entry) {
                    step(&mut self.seats, tally, |n| if added { n + 1 } else { n - 1 });
                }
                touched.push(key);
            }
        }
        let taken = self.taken.entry(id.space.clone()).or_default();
        taken.remove(id.numbers());
        if let Some(new) = new {
            let mut numbers = id.numbers().filter(|number| !new.block.is_pickable(id, *number)).peekable();
            while let Some(first) = numbers.next() {
                let mut last = first;
                while let Some(next) = numbers.next_if(|next| *next - 1 == last) {
                    last = next;
                }
                taken.insert(first..=last);
            }
            self.blocks.insert(new.id.clone(), new);
        } else if taken.is_empty() {
            self.taken.remove(&id.space);
        }
        touched
    }

    /// Notes that the admission behind an entry is over.
    pub fn settle(&mut self, value: &Value, nonce: Nonce) {
        if let Some(cached) = self.blocks.get_mut(&BlockId::of(value))
            && let Some(at) = cached.block.entries.iter().position(|e| e.number == value.number && e.nonce == nonce)
        {
            cached.first_seen[at].settled = true;
        }
    }

    /// The reservations that have entries for an object.
    pub fn reservations_for(&self, key: &HolderKey) -> impl Iterator<Item = HolderKey> {
        let from = self.kept.range((key.clone(), Text::default())..).map(|(pair, _)| pair);
        let names = from.take_while(move |(other, _)| other == key).map(|(_, name)| name);
        names.map(|name| HolderKey::new(Kind::RESERVATION, &key.namespace, name))
    }

    /// Makes an entry that is being written count as if it were stored, until [`Self::unreserve`].
    pub fn reserve(&mut self, space: &Space, entry: &Entry) {
        self.reserved.insert((space.value(entry.number), entry.nonce), entry.clone());
    }

    pub fn unreserve(&mut self, space: &Space, entry: &Entry) {
        self.reserved.remove(&(space.value(entry.number), entry.nonce));
    }

    /// The entries being written that are not also stored, and that do not renew a stored entry or each other.
    fn unstored(&self, wanted: impl Fn(&Space, &Entry) -> bool) -> impl Iterator<Item = (&Space, &Entry)> {
        self.unstored_in(None, wanted)
    }

    /// The same, of one space if that is given.
    fn unstored_in<F: Fn(&Space, &Entry) -> bool>(
        &self,
        space: Option<&Space>,
        wanted: F,
    ) -> impl Iterator<Item = (&Space, &Entry)> + use<'_, F> {
        let mut last: Option<(&Value, &Entry)> = None;
        let all = match space {
            Some(space) => self.reserved.range((space.value(0), Nonce(0))..=(space.value(u128::MAX), Nonce(u64::MAX))),
            None => self.reserved.range(..),
        };
        all.filter_map(move |((value, nonce), entry)| {
            let same = |other: &Entry| other.nonce == *nonce || other.holder.is(&entry.holder);
            let last = last.replace((value, entry));
            let repeat = || last.is_some_and(|(before, other)| before == value && same(other));
            let new = wanted(&value.space, entry) && !repeat() && !self.holding(value).any(|line| same(line.entry));
            new.then_some((&value.space, entry))
        })
    }

    pub fn lines(&self) -> impl Iterator<Item = StoredEntry<'_>> {
        self.blocks.values().flat_map(Cached::lines)
    }

    fn covering(&self, space: &Space, numbers: &RangeInclusive<u128>) -> impl Iterator<Item = &Cached> + use<'_> {
        let id = |number: &u128| BlockId::of(&space.value(*number));
        self.blocks.range::<BlockId, _>(id(numbers.start())..=id(numbers.end())).map(|(_, cached)| cached)
    }

    /// The stored entries of a space, in order of value.
    pub fn lines_in(&self, space: &Space) -> impl Iterator<Item = StoredEntry<'_>> + use<'_> {
        self.lines_around(space, &(0..=u128::MAX))
    }

    /// Those of the Blocks that have these numbers.
    pub(crate) fn lines_around(
        &self,
        space: &Space,
        numbers: &RangeInclusive<u128>,
    ) -> impl Iterator<Item = StoredEntry<'_>> + use<'_> {
        self.covering(space, numbers).flat_map(Cached::lines)
    }

    pub fn holding(&self, value: &Value) -> impl Iterator<Item = StoredEntry<'_>> + use<'_> {
        let number = value.number;
        self.blocks.get(&BlockId::of(value)).into_iter().flat_map(move |cached| cached.holding(number))
    }

    /// The value's entries, stored or reserved.
    pub(crate) fn entries_for(&self, value: &Value) -> impl Iterator<Item = &Entry> + use<'_> {
        let reserved = self.reserved.range((value.clone(), Nonce(0))..=(value.clone(), Nonce(u64::MAX)));
        self.holding(value).map(|line| line.entry).chain(reserved.map(|(_, entry)| entry))
    }

    /// A holder's entries, stored or reserved.
    pub(crate) fn entries_of<'a>(&'a self, key: &HolderKey) -> impl Iterator<Item = (&'a Space, &'a Entry)> {
        let reserved = self.unstored(move |_, entry| entry.holder.has_key(key));
        self.lines_of(key).map(|line| (&line.id.space, line.entry)).chain(reserved)
    }

    /// The entries of a namespace in a space, stored or reserved.
    pub(crate) fn entries_in<'a>(&'a self, namespace: &'a str, space: &'a Space) -> impl Iterator<Item = &'a Entry> {
        let ids = self.blocks_of(namespace).into_iter().filter(move |id| id.space == *space);
        let stored = ids.filter_map(|id| self.blocks.get(id)).flat_map(|cached| &cached.block.entries);
        let reserved = self.unstored(move |other, _| other == space).map(|(_, entry)| entry);
        stored.chain(reserved).filter(move |entry| entry.holder.namespace == namespace)
    }

    /// How many of these seats are taken or reserved. A claim that has lost its seat to another does not count.
    pub(crate) fn seats(&self, space: &Space, which: Seats) -> u64 {
        let tally = (space.clone(), which);
        let counted = |_: &Space, entry: &Entry| {
            tallies(space, entry).any(|counted_in| counted_in == tally)
                && self.holding(&space.value(entry.number)).next().is_none()
        };
        self.seats.get(&tally).copied().unwrap_or(0) + self.unstored_in(Some(space), counted).count() as u64
    }

    /// The values of `within` that no stored entry or closure keeps from being picked.
    pub(crate) fn free(&self, space: &Space, within: &Values) -> Values {
        self.taken.get(space).map_or_else(|| within.clone(), |taken| within.without(taken))
    }

    /// How many values of `within` may be picked.
    pub(crate) fn count_free(&self, space: &Space, within: &Values) -> u128 {
        let free = self.taken.get(space).map_or(within.size(), |taken| within.size() - within.overlap(taken));
        let reserved = self.unstored(|other, entry| other == space && within.contains(entry.number));
        free.saturating_sub(reserved.count() as u128)
    }

    /// The first value of `within`, from `from` on, that may be picked. It skips taken values by the range.
    pub(crate) fn next_free(
        &self,
        space: &Space,
        within: &Values,
        from: u128,
        skip: &impl Fn(&Value) -> bool,
    ) -> Option<Value> {
        let taken = self.taken.get(space);
        within.within(from..=u128::MAX).find_map(|range| {
            let mut number = *range.start();
            loop {
                number = taken.map_or(Some(number), |taken| taken.next_gap(number)).filter(|n| range.contains(n))?;
                let value = space.value(number);
                if self.entries_for(&value).next().is_none() && !skip(&value) {
                    return Some(value);
                }
                number = number.checked_add(1)?;
            }
        })
    }

    /// The Blocks in which values of `within` have no entry and yet cannot be picked, as Berth cannot read all that
    /// the Block says or cannot add to it. With each, how many such values it has.
    pub fn unusable<'a>(&'a self, space: &Space, within: &'a Values) -> impl Iterator<Item = (&'a BlockId, u128)> {
        self.unusable_values(space, &within.span())
            .filter_map(|(id, lost)| Some((id, lost.overlap(within))).filter(|(_, count)| *count > 0))
    }

    /// The same Blocks, each with all such values.
    pub(crate) fn unusable_values(
        &self,
        space: &Space,
        numbers: &RangeInclusive<u128>,
    ) -> impl Iterator<Item = (&BlockId, Values)> + use<'_> {
        let damaged = |cached: &&Cached| !cached.block.unknown.is_empty() || !cached.block.has_room();
        self.covering(space, numbers).filter(damaged).map(|cached @ Cached { id, block, .. }| {
            let lost = |number: &u128| {
                cached.holding(*number).next().is_none() && (!block.has_room() || block.hides(id, *number))
            };
            (&**id, Values::singles(id.numbers().filter(lost)))
        })
    }

    /// Whether some value of `within` is out of reach only because its Block is closed.
    pub(crate) fn has_closed(&self, space: &Space, within: &Values) -> bool {
        within.ranges().any(|range| {
            let free = |cached: &Cached, offset| {
                let number = cached.id.first + offset;
                let unheld = cached.holding(number).next().is_none() && !cached.block.hides(&cached.id, number);
                range.contains(&number) && unheld
            };
            let mut closed = self.covering(space, range).filter(|cached| cached.block.closed.is_some());
            closed.any(|cached| (0..BLOCK_SIZE).any(|offset| free(cached, offset)))
        })
    }
}

fn tallies(space: &Space, entry: &Entry) -> impl Iterator<Item = Tally> + use<> {
    let seat = space.domain().is_some();
    let stays = seat && entry.note != Note::Leaving;
    let group = || Seats::Group(entry.holder.namespace.clone(), entry.group.clone());
    let sets = [
        seat.then_some(Seats::All),
        stays.then_some(Seats::Staying),
        (stays && !entry.group.is_empty()).then(group),
        (seat && entry.note == Note::Unaddressed).then_some(Seats::Unaddressed),
    ];
    sets.map(|set| set.map(|set| (space.clone(), set))).into_iter().flatten()
}
