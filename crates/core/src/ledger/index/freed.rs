//! The values that were freed last. Other hosts still have them in their ARP and DNS caches.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Index;
use crate::limits::MAX_RESTING;
use crate::{Space, Value};

/// Those of one space, each with its place in the order of freeing.
#[derive(Debug, Default)]
pub(super) struct Freed {
    places: BTreeMap<u128, u64>,
    numbers: BTreeMap<u64, u128>,
}

impl Freed {
    pub fn push(&mut self, number: u128) {
        let place = self.numbers.last_key_value().map_or(0, |(last, _)| last + 1);
        self.numbers.insert(place, number);
        if let Some(earlier) = self.places.insert(number, place) {
            self.numbers.remove(&earlier);
        }
        if self.numbers.len() > MAX_RESTING
            && let Some((_, oldest)) = self.numbers.pop_first()
        {
            self.places.remove(&oldest);
        }
    }
}

impl Index {
    /// Whether this process has lately seen the value's last entry go.
    pub(crate) fn was_freed(&self, value: &Value) -> bool {
        self.freed.get(&value.space).is_some_and(|freed| freed.places.contains_key(&value.number))
    }

    /// Those among some numbers of a space, the latest last. Some may be held again.
    pub(crate) fn freed(&self, space: &Space, numbers: RangeInclusive<u128>) -> impl Iterator<Item = u128> {
        let mut all =
            Vec::from_iter(self.freed.get(space).into_iter().flat_map(|freed| freed.places.range(numbers.clone())));
        all.sort_by_key(|(_, place)| *place);
        all.into_iter().map(|(number, _)| *number)
    }
}
