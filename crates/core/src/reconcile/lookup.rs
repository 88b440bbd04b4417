//! The objects of one reconciliation, arranged so that no entry has to be compared with them all. A tenant decides how
//! many there are.

use std::collections::BTreeMap;

use crate::{HeldValue, HolderKey, Kind, Observed, Text, Value};

pub(super) struct Lookup<'a> {
    observations: &'a [&'a Observed],
    /// The holder's own objects, a VM before its VMI.
    pub objects: Vec<&'a Observed>,
    /// Every held value, by its number and then by the place of its object.
    by_number: Vec<(u128, usize, &'a HeldValue)>,
    places: BTreeMap<*const Observed, usize>,
    zones: BTreeMap<&'a Text, Vec<&'a Observed>>,
    by_uid: BTreeMap<(&'a Kind, &'a Text), &'a Observed>,
    /// An object that counts as the holder cannot be read.
    pub has_opaque_dependent: bool,
    /// A guest runs under a name that the nameless holder could have got.
    pub has_guest: bool,
}

impl<'a> Lookup<'a> {
    pub fn new(key: &HolderKey, observations: &'a [&'a Observed]) -> Self {
        let all = || observations.iter().copied();
        let mut objects: Vec<_> = all().filter(|observed| observed.key() == *key).collect();
        objects.sort_by_key(|observed| observed.kind != key.kind);
        let each =
            |(at, object): (usize, &'a Observed)| object.carried.iter().map(move |one| (one.thing.number(), at, one));
        let mut by_number: Vec<_> = all().enumerate().flat_map(each).collect();
        by_number.sort_by_key(|(number, ..)| *number);
        let mut zones = BTreeMap::<_, Vec<_>>::new();
        for (object, placed) in all().filter_map(|object| Some((object, object.placed.as_ref()?))) {
            zones.entry(&placed.zone).or_default().push(object);
        }
        let mut lookup = Self {
            observations,
            objects,
            by_number,
            zones,
            places: all().map(std::ptr::from_ref).zip(0..).collect(),
            by_uid: all().map(|object| ((&object.kind, &object.uid), object)).collect(),
            has_opaque_dependent: false,
            has_guest: all().any(|object| object.runs_under(key)),
        };
        lookup.has_opaque_dependent = all().any(|dependent| {
            dependent.opaque && dependent.counts_as().as_ref() == Some(key) && lookup.is_proven(dependent)
        });
        lookup
    }

    pub fn is_proven(&self, dependent: &Observed) -> bool {
        dependent.is_proven(dependent.unproven_owner().and_then(|owner| self.by_uid.get(&owner).copied()).as_slice())
    }

    fn numbered(&self, number: u128) -> &[(u128, usize, &'a HeldValue)] {
        let rest = &self.by_number[self.by_number.partition_point(|(other, ..)| *other < number)..];
        &rest[..rest.partition_point(|(other, ..)| *other == number)]
    }

    /// What an object carries that has this number.
    pub fn alike(&self, observed: &Observed, number: u128) -> impl Iterator<Item = &'a HeldValue> {
        let (all, place) = (self.numbered(number), self.places.get(&std::ptr::from_ref(observed)).copied());
        let rest = all[all.partition_point(|(_, at, _)| Some(*at) < place)..].iter();
        rest.take_while(move |(_, at, _)| Some(*at) == place).map(|(.., held)| *held)
    }

    /// The objects that may carry a value, in the given order: those with its number, or for a seat those in its zone.
    pub fn carriers(&self, value: &Value) -> impl Iterator<Item = &'a Observed> + use<'a, '_> {
        let (seated, numbered) = match value.space.domain() {
            Some(domain) => (self.zones.get(domain).map_or(&[][..], Vec::as_slice), &[][..]),
            None => (&[][..], self.numbered(value.number)),
        };
        let numbered = numbered.chunk_by(|one, other| one.1 == other.1).map(|same| self.observations[same[0].1]);
        seated.iter().copied().chain(numbered)
    }
}
