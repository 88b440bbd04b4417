//! What a pool's past has left: holders outside it, workloads with its old subnet, and values that were just freed.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::limits::MAX_RESTING_SHOWN;
use crate::{Addresses, Catalog, Family, HolderKey, Index, Link, MacOrIp, Observed, Pool, PoolKey, ip_number};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leftovers {
    /// The holders of a value that came from the pool or of an address on one of its networks, that no pool could give
    /// now.
    pub holders_outside: usize,
    pub resting: Vec<String>,
    pub withheld: Vec<String>,
}

/// What the objects on one link have.
struct OnLink<'a> {
    pools: Vec<&'a Pool<Addresses>>,
    subnets: BTreeSet<IpNet>,
    outside: BTreeSet<(Family, HolderKey)>,
}

/// Takes in every object, one at a time.
pub struct Survey<'a> {
    catalog: &'a Catalog,
    links: BTreeMap<Link, OnLink<'a>>,
}

impl<'a> Survey<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, links: BTreeMap::new() }
    }

    pub fn add(&mut self, object: &Observed) {
        for held in object.carried.iter().filter(|held| held.adoptable) {
            let MacOrIp::Ip(ip, link) = &held.thing else { continue };
            let new =
                || OnLink { pools: self.catalog.on_link(link), subnets: BTreeSet::new(), outside: BTreeSet::new() };
            let OnLink { pools, subnets, outside } = self.links.entry(link.clone()).or_insert_with(new);
            if pools.is_empty() {
                continue;
            }
            subnets.extend(held.prefix.and_then(|prefix| Some(IpNet::new(*ip, prefix).ok()?.trunc())));
            if !pools.iter().any(|pool| pool.gives.covers_ip(*ip) && pool.gives.givable.contains(ip_number(*ip))) {
                outside.insert((Family::of(*ip), object.counts_as().unwrap_or_else(|| object.key())));
            }
        }
    }

    pub fn finish(self, index: &Index) -> BTreeMap<PoolKey, Leftovers> {
        let mut found = BTreeMap::<&PoolKey, (BTreeSet<HolderKey>, BTreeSet<IpNet>)>::new();
        for (key, line) in self.catalog.left_outside(index).filter(|(_, line)| !self.catalog.gives(&line.value())) {
            found.entry(key).or_default().0.insert(line.entry.holder.key());
        }
        for (link, on_link) in &self.links {
            for Pool { key, gives, .. } in &on_link.pools {
                let (outside, subnets) = found.entry(key).or_default();
                subnets.extend(&on_link.subnets);
                let alike =
                    on_link.outside.iter().filter(|(family, _)| gives.family() == Some(*family) && gives.names(link));
                outside.extend(alike.map(|(_, holder)| holder.clone()));
            }
        }
        let of = |Pool { key, gives, .. }: &Pool<Addresses>| {
            let (outside, subnets) = found.remove(key).unwrap_or_default();
            let resting = gives.resting(index);
            let latest = &resting[resting.len().saturating_sub(MAX_RESTING_SHOWN)..];
            let leftovers = Leftovers {
                holders_outside: outside.len(),
                resting: latest.iter().map(|number| gives.space.show(*number)).collect(),
                withheld: gives.ends_among(&subnets).iter().map(ToString::to_string).collect(),
            };
            (key.clone(), leftovers)
        };
        self.catalog.addresses().map(of).collect()
    }
}
