//! Finds the few IpPools that bear on a network or an address, among thousands.

use std::collections::BTreeSet;

use crate::{Addresses, Delivery, Link, Pool, Space, Text, Value};

/// From a pool's first address to its last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    space: Space,
    first: u128,
    /// The highest address of this span, and of those before it in its space.
    reach: u128,
    at: usize,
}

/// Gives positions in the list of pools that it was made from. It may give too many, and never too few.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Finder {
    pub len: usize,
    /// By the name and the namespace of a pattern.
    by_network: BTreeSet<(Text, Option<Text>, usize)>,
    /// The pools that can serve a link without naming it.
    general: Vec<usize>,
    spans: Vec<Span>,
}

impl Finder {
    pub fn add(&mut self, gives: &Addresses) {
        self.by_network
            .extend(gives.networks.iter().map(|pattern| (pattern.name.clone(), pattern.namespace.clone(), self.len)));
        if gives.networks.is_empty() || gives.delivery != Delivery::Multus {
            self.general.push(self.len);
        }
        self.len += 1;
    }

    pub fn new(pools: &[Pool<Addresses>]) -> Self {
        let mut finder = Self::default();
        for (at, Pool { gives, .. }) in pools.iter().enumerate() {
            finder.add(gives);
            let (first, reach) = gives.ranges.span().into_inner();
            finder.spans.push(Span { space: gives.space.clone(), first, reach, at });
        }
        finder.spans.sort();
        for alike in finder.spans.chunk_by_mut(|one, other| one.space == other.space) {
            (1..alike.len()).for_each(|at| alike[at].reach = alike[at].reach.max(alike[at - 1].reach));
        }
        finder
    }

    /// The pools with a pattern that overlaps this one.
    pub fn overlapping(&self, name: &Text, namespace: Option<&Text>) -> impl Iterator<Item = usize> {
        let from = |first: Option<&Text>| self.by_network.range((name.clone(), first.cloned(), 0)..);
        let everywhere = from(None).take_while(move |(other, theirs, _)| other == name && theirs.is_none());
        let here = from(namespace).take_while(move |(other, theirs, _)| {
            other == name && namespace.is_none_or(|namespace| theirs.as_ref() == Some(namespace))
        });
        everywhere.chain(here).map(|(.., at)| *at)
    }

    pub fn on_link(&self, link: &Link) -> Vec<usize> {
        let mut all = self.general.clone();
        match link {
            Link::Unknown => return (0..self.len).collect(),
            Link::Primary => {}
            Link::Network(network) => all.extend(self.overlapping(&network.name, Some(&network.namespace))),
        }
        all
    }

    pub fn covering(&self, Value { space, number }: &Value) -> Vec<usize> {
        let before = &self.spans[..self.spans.partition_point(|span| (&span.space, span.first) <= (space, *number))];
        before
            .iter()
            .rev()
            .take_while(|span| span.space == *space && span.reach >= *number)
            .map(|span| span.at)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::testing::ips_on;
    use crate::{Catalog, Link, Network, Pool, PoolKey, PoolKind, Value};

    const PATTERNS: [&str; 5] = ["*/blue", "a/blue", "b/blue", "a/green", "*/red"];

    proptest! {
        #[test]
        fn a_catalog_finds_the_pools_that_a_search_of_all_would(
            specs in prop::collection::vec((0..30u8, 0..30u8, 0..2usize, 0..32usize, 0..2i32), 0..8),
        ) {
            let pool = |(nth, &(first, size, space, patterns, priority)): (usize, &(u8, u8, usize, usize, i32))| {
                let range = format!("192.0.2.{}-192.0.2.{}", 1 + first, 1 + first + size);
                let mut pool = ips_on("blue", ["default", "lab"][space], &range);
                let named = PATTERNS.iter().enumerate().filter(|(at, _)| patterns >> at & 1 == 1);
                pool.gives.networks = named.map(|(_, text)| text.parse().unwrap()).collect();
                Pool { key: PoolKey { kind: PoolKind::Ip, name: nth.to_string().into() }, priority, ..pool }
            };
            let pools = Vec::from_iter(specs.iter().enumerate().map(pool));
            let (found, mut searched) = (Catalog::new(pools.clone(), Vec::new(), Default::default()), Catalog::default());
            // Pools that are put into the list directly are always searched.
            for pool in pools {
                let is_usable = searched.check_space(&pool).is_ok();
                prop_assert_eq!(is_usable, !found.broken.contains_key(&pool.key));
                searched.ips.extend(is_usable.then_some(pool));
            }
            searched.ips.clone_from(&found.ips);
            let networks = ["a/blue", "b/blue", "c/blue", "a/green", "b/green", "a/red"];
            let networks = networks.map(|name| Link::Network(Network::new(name, "")));
            for link in networks.into_iter().chain([Link::Primary, Link::Unknown]) {
                prop_assert_eq!(found.on_link(&link), searched.on_link(&link));
                prop_assert!(found.naming(&link).eq(searched.naming(&link)));
            }
            for value in (0..64).flat_map(|last| ["default", "lab"].map(|space| Value::ip(space, [192, 0, 2, last].into()))) {
                prop_assert!(found.covering(&value).eq(searched.covering(&value)));
            }
        }
    }
}
