//! Sets of values, kept as ranges so that their size costs nothing.

use std::ops::RangeInclusive;

use ipnet::IpNet;
use rangemap::RangeInclusiveSet;

use crate::ip_number;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values(RangeInclusiveSet<u128>);

impl Values {
    pub(crate) fn singles(numbers: impl IntoIterator<Item = u128>) -> Self {
        numbers.into_iter().map(|number| number..=number).collect()
    }

    pub fn insert(&mut self, range: RangeInclusive<u128>) {
        self.0.insert(range);
    }

    pub fn remove(&mut self, range: RangeInclusive<u128>) {
        self.0.remove(range);
    }

    pub fn contains(&self, number: u128) -> bool {
        self.0.contains(&number)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ranges(&self) -> impl Iterator<Item = &RangeInclusive<u128>> {
        self.0.iter()
    }

    /// From the first value to the last. For no values, it is that of zero alone.
    pub(crate) fn span(&self) -> RangeInclusive<u128> {
        self.0.first().zip(self.0.last()).map_or(0..=0, |(first, last)| *first.start()..=*last.end())
    }

    /// How many values there are. All of IPv6 counts as one fewer.
    pub fn size(&self) -> u128 {
        self.ranges().fold(0, |sum, range| sum.saturating_add(size(range)))
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        self.ranges().flat_map(|range| other.within(range.clone())).for_each(|range| rest.remove(range));
        rest
    }

    /// How many values are in both sets.
    pub(crate) fn overlap(&self, other: &Self) -> u128 {
        let shared = self.ranges().flat_map(|range| other.within(range.clone()));
        shared.fold(0, |sum, range| sum.saturating_add(size(&range)))
    }

    /// The parts of this set that lie in `window`.
    pub(crate) fn within(&self, window: RangeInclusive<u128>) -> impl Iterator<Item = RangeInclusive<u128>> {
        let (first, last) = (*window.start(), *window.end());
        self.0.overlapping(window).map(move |range| first.max(*range.start())..=last.min(*range.end()))
    }

    /// The parts of `window` that are not in this set.
    pub(crate) fn gaps<'a>(&'a self, window: &'a RangeInclusive<u128>) -> impl Iterator<Item = RangeInclusive<u128>> {
        self.0.gaps(window)
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        self.ranges().flat_map(|range| other.within(range.clone())).collect()
    }

    /// The first number at or after `from` that is not in the set.
    pub(crate) fn next_gap(&self, from: u128) -> Option<u128> {
        self.0.get(&from).map_or(Some(from), |range| range.end().checked_add(1))
    }

    pub(crate) fn nth(&self, mut position: u128) -> Option<u128> {
        for range in self.ranges() {
            match position.checked_sub(size(range)) {
                Some(rest) => position = rest,
                None => return Some(range.start() + position),
            }
        }
        None
    }
}

impl FromIterator<RangeInclusive<u128>> for Values {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<u128>>>(ranges: I) -> Self {
        Self(ranges.into_iter().collect())
    }
}

pub(crate) fn size(range: &RangeInclusive<u128>) -> u128 {
    (range.end() - range.start()).saturating_add(1)
}

pub(crate) fn span(net: IpNet) -> RangeInclusive<u128> {
    ip_number(net.network())..=ip_number(net.broadcast())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
            #[test]
            fn a_set_of_ranges_behaves_like_a_set_of_numbers(
                edits in prop::collection::vec((any::<bool>(), 0..90u128, 0..20u128), 0..12),
                from in 0..120u128,
            ) {
                let (mut values, mut model) = (Values::default(), BTreeSet::new());
                for (add, first, length) in edits {
                    let range = first..=first + length;
                    if add {
                        values.insert(range.clone());
                        model.extend(range);
                    } else {
                        values.remove(range.clone());
                        model.retain(|number| !range.contains(number));
                    }
                }
                prop_assert_eq!(values.size(), model.len() as u128);
                let window: Values = [from..=from + 9].into_iter().collect();
    prop_assert_eq!(values.overlap(&window), model.range(from..=from + 9).count() as u128);
    prop_assert!(window.without(&values).ranges().cloned().flatten().eq((from..=from + 9).filter(|number| !model.contains(number))));
    prop_assert_eq!(values.nth(from), model.iter().nth(from as usize).copied());
                prop_assert_eq!(values.next_gap(from), (from..).find(|number| !model.contains(number)));
                prop_assert!(values.within(from..=from + 9).flatten().eq(model.range(from..=from + 9).copied()));
            }
        }
}
