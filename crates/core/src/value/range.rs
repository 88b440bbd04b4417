//! Sets of values, kept as ranges so that their size costs nothing.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;
use rangemap::RangeInclusiveSet;

use crate::{Address, Family, Mac, ParseError, ip_number, quote};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values(RangeInclusiveSet<u128>);

impl Values {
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

/// Reads `first-last`, or one value. A hyphenated MAC has dashes of its own, so every dash is tried.
fn ends<T: Copy>(text: &str, read: impl Fn(&str) -> Option<T>) -> Option<(T, T)> {
    read(text).map(|one| (one, one)).or_else(|| {
        // The one in the middle comes after at most the five of the first end.
        let mut dashes = text.match_indices(['-', '\u{2013}']).take(6);
        dashes.find_map(|(at, dash)| Some((read(&text[..at])?, read(&text[at + dash.len()..])?)))
    })
}

fn ordered(text: &str, first: u128, last: u128) -> Result<RangeInclusive<u128>, String> {
    if first > last {
        return Err(format!("{} is reversed; put the lower end first", quote(text)));
    }
    Ok(first..=last)
}

pub(crate) fn mac_range(text: &str) -> Result<RangeInclusive<u128>, String> {
    let expected = "one MAC address or a range such as 02:b7:00:00:00:00-02:b7:00:ff:ff:ff";
    let (first, last) =
        ends(text, |end| end.parse::<Mac>().ok()).ok_or_else(|| ParseError::new(text, expected).to_string())?;
    ordered(text, first.number(), last.number())
}

/// A CIDR, `first-last`, or one address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IpRange {
    pub(crate) family: Family,
    pub(crate) numbers: RangeInclusive<u128>,
    /// Set if the range was written as a CIDR.
    pub(crate) cidr: Option<IpNet>,
}

impl IpRange {
    pub fn contains(&self, ip: IpAddr) -> bool {
        self.family == Family::of(ip) && self.numbers.contains(&ip_number(ip))
    }
}

impl FromStr for IpRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        ip_range(text)
    }
}

pub(crate) fn span(net: IpNet) -> RangeInclusive<u128> {
    ip_number(net.network())..=ip_number(net.broadcast())
}

pub(crate) fn ip_range(text: &str) -> Result<IpRange, String> {
    if let Ok(Address { ip, prefix: Some(prefix) }) = text.parse()
        && let Ok(net) = IpNet::new(ip, prefix)
    {
        return Ok(IpRange { family: Family::of(ip), numbers: span(net), cidr: Some(net.trunc()) });
    }
    let expected = "a CIDR, one IP address or a range such as 192.0.2.10-192.0.2.99";
    let bare = |end: &str| end.parse::<Address>().ok().filter(|address| address.prefix.is_none());
    let (first, last) = ends(text, bare).ok_or_else(|| ParseError::new(text, expected).to_string())?;
    if first.family() != last.family() {
        return Err(format!("{} mixes IPv4 and IPv6", quote(text)));
    }
    Ok(IpRange { family: first.family(), numbers: ordered(text, ip_number(first.ip), ip_number(last.ip))?, cidr: None })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ranges_are_read_as_people_type_them() {
        for text in [
            "02:b7:00:00:00:0a-02:b7:00:00:00:ff",
            " 02:B7:00:00:00:0A - 02:B7:00:00:00:FF ",
            "02-b7-00-00-00-0a-02-b7-00-00-00-ff",
            "02-b7-00-00-00-0a \u{2013} 02b7.0000.00ff",
        ] {
            assert_eq!(mac_range(text), Ok(0x02b7_0000_000a..=0x02b7_0000_00ff), "{text}");
        }
        for text in ["192.0.2.0/24", "192.0.2.77/24", "192.0.2.0 - 192.0.2.255"] {
            assert_eq!(ip_range(text).unwrap().numbers, 0xc000_0200..=0xc000_02ff, "{text}");
        }
        let long = ip_range("2001:0DB8:0000:0000:0000:0000:0000:0000-2001:db8::FF").unwrap();
        assert_eq!(long.numbers, ip_range("2001:db8::/120").unwrap().numbers);
    }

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
