//! The map of a subnet.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::{Addresses, Catalog, Index, Pool, PoolKey, Space, Standing, Values, span};

/// A map has a cell for each address up to this many bits. A larger one has [`SLICE_BITS`] of slices.
const DETAIL_BITS: u8 = 10;
const SLICE_BITS: u8 = 8;

/// One address of a map, or one slice of a large one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cell {
    pub numbers: RangeInclusive<u128>,
    pub counts: BTreeMap<Standing, u128>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubnetMap {
    pub space: Space,
    pub subnet: IpNet,
    /// The part that is drawn. Of a large subnet, that is the least that has its pools' ranges.
    pub drawn: IpNet,
    pub pools: Vec<PoolKey>,
    pub cells: Vec<Cell>,
}

/// The least network that has all these numbers.
fn enclosing(like: IpNet, values: &Values) -> Option<IpNet> {
    let (first, last) = (*values.ranges().next()?.start(), *values.ranges().last()?.end());
    let prefix = like.max_prefix_len() - (128 - (first ^ last).leading_zeros()) as u8;
    Some(IpNet::new(crate::Family::of(like.addr()).ip(first), prefix).ok()?.trunc())
}

fn cells(drawn: IpNet, pools: &[&Pool<Addresses>], index: &Index, held: &BTreeMap<u128, Standing>) -> Vec<Cell> {
    let mut layers = Vec::from_iter(pools.iter().flat_map(|pool| pool.gives.layers(index)));
    layers.extend(held.range(span(drawn)).map(|(number, standing)| (*standing, Values::singles([*number]))));
    layers.push((Standing::NoPool, [span(drawn)].into_iter().collect()));
    layers.sort_by_key(|(standing, _)| std::cmp::Reverse(*standing));
    let mut painted = rangemap::RangeInclusiveMap::new();
    for (standing, values) in layers {
        values.within(span(drawn)).for_each(|range| painted.insert(range, standing));
    }
    let bits = drawn.max_prefix_len() - drawn.prefix_len();
    let (count, width) = if bits <= DETAIL_BITS { (1 << bits, 1) } else { (1 << SLICE_BITS, 1 << (bits - SLICE_BITS)) };
    let cell = |nth: u128| {
        let first = span(drawn).start() + nth * width;
        let (numbers, mut counts) = (first..=first + (width - 1), BTreeMap::new());
        for (range, standing) in painted.overlapping(&numbers) {
            *counts.entry(*standing).or_default() += numbers.end().min(range.end()) - first.max(*range.start()) + 1;
        }
        Cell { numbers, counts }
    };
    (0..count).map(cell).collect()
}

impl Catalog {
    /// One for each subnet of each space.
    pub fn maps(&self, index: &Index) -> Vec<SubnetMap> {
        let mut subnets = BTreeMap::<_, Vec<_>>::new();
        for pool in &self.ips {
            let Addresses { subnets: pool_subnets, ranges, space, .. } = &pool.gives;
            let whole = |net: IpNet| if pool_subnets.are_single() { enclosing(net, ranges) } else { Some(net) };
            for net in BTreeSet::from_iter(pool_subnets.nets().filter_map(whole)) {
                subnets.entry((space, net)).or_default().push(pool);
            }
        }
        let mut held = BTreeMap::<&Space, BTreeMap<u128, Standing>>::new();
        for line in index.lines().filter(|line| line.value().as_ip().is_some()) {
            let standing = held.entry(&line.id.space).or_default().entry(line.entry.number).or_insert(Standing::NoPool);
            *standing = Standing::of_entry(&line).min(*standing);
        }
        let map = |((space, subnet), pools): ((&Space, IpNet), Vec<&Pool<Addresses>>)| {
            let ranges = pools.iter().flat_map(|pool| pool.gives.ranges.within(span(subnet))).collect();
            let is_large = subnet.max_prefix_len() - subnet.prefix_len() > DETAIL_BITS;
            let drawn = enclosing(subnet, &ranges).filter(|_| is_large).unwrap_or(subnet);
            let is_near = |pool: &&Pool<Addresses>| {
                pool.gives.space == *space && (pool.gives.ranges.within(span(drawn)).next().is_some())
            };
            let cells = cells(
                drawn,
                &Vec::from_iter(self.ips.iter().filter(is_near)),
                index,
                held.get(space).unwrap_or(&BTreeMap::new()),
            );
            SubnetMap {
                space: space.clone(),
                subnet,
                drawn,
                pools: pools.iter().map(|pool| pool.key.clone()).collect(),
                cells,
            }
        };
        subnets.into_iter().map(map).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_map_accounts_for_every_address_that_it_draws() {
        for (spec, drawn, cells, expected) in [
            ("192.0.2.10-20/24 gateway=192.0.2.1", "192.0.2.0/24", 256, "1 pending, 1 gateway, 10 free, 244 no-pool"),
            ("10.0.0.0/16", "10.0.0.0/16", 256, "1 pending, 65533 free, 2 network-or-broadcast"),
            ("2001:db8::10-1f/64", "2001:db8::10/124", 16, "1 pending, 15 free"),
            ("2001:db8::/64", "2001:db8::/64", 256, "1 pending, 18446744073709551614 free, 1 network-or-broadcast"),
            ("203.0.113.8-11 prefix=32", "203.0.113.8/30", 4, "1 pending, 3 free"),
        ] {
            let mut fixture = Fixture::new([described("blue", spec).unwrap()]);
            fixture.create(&vm("web")).unwrap();
            let [map] = &fixture.catalog.maps(&fixture.index)[..] else { panic!("{spec}") };
            let mut totals = BTreeMap::<_, u128>::new();
            map.cells
                .iter()
                .flat_map(|cell| &cell.counts)
                .for_each(|(standing, count)| *totals.entry(standing).or_default() += count);
            let totals = Vec::from_iter(totals.iter().map(|(standing, count)| format!("{count} {}", standing.word())));
            assert_eq!((&*map.drawn.to_string(), map.cells.len(), &*totals.join(", ")), (drawn, cells, expected));
        }
    }
}
