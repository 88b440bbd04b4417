//! Which network a row is on. Other tools name a port group or nothing, so often only its address tells.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use berth_core::{Addresses, Catalog, Link, Network, Pool, quote};

use super::Remarks;
use super::rows::Wanted;
use crate::sheet::cells::object_name;

pub struct Networks<'a> {
    pub catalog: &'a Catalog,
    /// Those that have a definition.
    pub defined: BTreeSet<Network>,
    /// What `--network` says that a cell means. The empty key is for every other row.
    pub given: BTreeMap<String, String>,
    /// Addresses that no pool has are left out, and are no error.
    pub skips_unpooled: bool,
    /// The addresses that reservations have. They stay, whatever has become of their pools.
    pub reserved: BTreeSet<IpAddr>,
}

impl Networks<'_> {
    /// The networks that a pool names, for workloads in a namespace. That namespace's own hides its namesakes.
    fn of_pool(&self, pool: &Pool<Addresses>, namespace: &str) -> BTreeSet<Network> {
        let of_pattern = |pattern: &berth_core::NetworkPattern| {
            let local = Network::new(&pattern.name, pattern.namespace.as_deref().unwrap_or(namespace));
            let others = Vec::from_iter(self.defined.iter().filter(|network| pattern.matches(network)).cloned());
            if others.is_empty() || others.contains(&local) { vec![local] } else { others }
        };
        pool.gives.networks.iter().flat_map(of_pattern).collect()
    }

    /// The network that a cell names, if the cluster knows one by that name.
    fn named(&self, cell: &str, namespace: &str) -> Option<Network> {
        let is_known = |network: &Network| {
            self.defined.contains(network)
                || self.catalog.addresses().any(|pool| pool.gives.names(&Link::Network(network.clone())))
        };
        let typed = Network::new(&cell.to_lowercase(), namespace);
        if cell.contains('/') && berth_core::is_dns_label(&typed.namespace) && berth_core::is_dns_subdomain(&typed.name)
        {
            return Some(typed);
        }
        let local = Network::new(&object_name(cell)?, namespace);
        let pooled = self.catalog.addresses().flat_map(|pool| self.of_pool(pool, namespace));
        let alike: BTreeSet<_> =
            pooled.chain(self.defined.iter().cloned()).filter(|other| other.name == local.name).collect();
        match alike.first() {
            Some(only) if alike.len() == 1 => Some(only.clone()),
            _ => Some(local).filter(is_known),
        }
    }

    /// The one network that the addresses' pools name. If they name several in one space, the reservation needs none.
    fn by_address(&self, wanted: &Wanted) -> Result<Option<Network>, String> {
        let Some(ip) = wanted.ips.first() else { return Ok(None) };
        let is_meant = |pool: &&Pool<Addresses>| {
            let is_named =
                wanted.pools.as_ref().is_none_or(|names| names.split(',').any(|name| name.trim() == pool.key.name));
            is_named && pool.gives.covers_ip(*ip)
        };
        let pools: Vec<_> = self.catalog.ips.iter().filter(is_meant).collect();
        if let Some(other) = pools.iter().find(|pool| pool.gives.space != pools[0].gives.space) {
            return Err(format!(
                "{ip} is in both {} and {}; name its network in a column or with --network",
                pools[0].key, other.key
            ));
        }
        let mut networks: BTreeSet<_> = pools.iter().flat_map(|pool| self.of_pool(pool, &wanted.namespace)).collect();
        Ok(networks.pop_first().filter(|_| networks.is_empty() && wanted.pools.is_none()))
    }

    fn leave_unpooled(&self, wanted: &mut Wanted, notes: &mut Remarks) -> Result<(), String> {
        let is_pooled =
            |ip: &IpAddr| self.reserved.contains(ip) || self.catalog.ips.iter().any(|pool| pool.gives.covers_ip(*ip));
        let (pooled, others): (Vec<_>, Vec<_>) = wanted.ips.iter().partition(|ip| is_pooled(ip));
        let shown = Vec::from_iter(others.iter().map(IpAddr::to_string)).join(" and ");
        match () {
            () if others.is_empty() => {}
            () if self.skips_unpooled => notes.push((wanted.row, format!("no IpPool has {shown}, which is left out"))),
            () => {
                return Err(format!(
                    "no IpPool has {shown}; add a pool, or leave such addresses out with --skip-unpooled"
                ));
            }
        }
        wanted.ips = pooled;
        Ok(())
    }

    pub fn resolve(&self, all: Vec<Wanted>, bad: &mut Remarks, notes: &mut Remarks) -> Vec<Wanted> {
        // What the addresses say of each cell that names no known network, for its rows that have only a MAC.
        let mut learnt = BTreeMap::<(String, String), (usize, BTreeSet<Option<Network>>)>::new();
        let mut known = BTreeMap::new();
        let mut first_pass = Vec::new();
        for mut wanted in all {
            let (cell, was_open) = (wanted.network.clone().unwrap_or_default(), wanted.is_open());
            let place = (wanted.namespace.clone(), cell.clone());
            let named = known.entry(place.clone()).or_insert_with(|| {
                let given = |key: &str| Some(Network::new(self.given.get(key)?, &wanted.namespace));
                given(&cell.to_lowercase()).or_else(|| self.named(&cell, &wanted.namespace)).or_else(|| given(""))
            });
            let found = self.leave_unpooled(&mut wanted, notes).and_then(|()| match &named {
                None => self.by_address(&wanted),
                Some(network) => Ok(Some(network.clone())),
            });
            match found {
                Err(why) => bad.push((wanted.row, why)),
                Ok(_) if wanted.is_open() && !was_open => {}
                Ok(network) => {
                    if named.is_none() && !cell.is_empty() && !wanted.ips.is_empty() {
                        learnt.entry(place).or_insert((wanted.row, BTreeSet::new())).1.insert(network.clone());
                    }
                    first_pass.push((wanted, network));
                }
            }
        }
        for ((_, cell), (row, networks)) in &learnt {
            let names = Vec::from_iter(networks.iter().flatten().map(Network::to_string)).join(" and ");
            let which = if names.is_empty() { "whichever their pool serves" } else { &names };
            notes.push((
                *row,
                format!("the network {} is not known here, so its addresses decide: {which}", quote(cell)),
            ));
        }
        let finish = |(wanted, network): (Wanted, Option<Network>)| {
            let cell = wanted.network.as_ref().filter(|_| network.is_none() && wanted.ips.is_empty());
            let told = cell.and_then(|cell| learnt.get(&(wanted.namespace.clone(), cell.clone())));
            let network = network.or_else(|| told.filter(|(_, all)| all.len() == 1)?.1.first()?.clone());
            let why = match cell {
                Some(cell) if network.is_none() && (wanted.target.is_some() || wanted.is_open()) => {
                    format!(
                        "the network {} is not known here; say which it is, with --network {}",
                        quote(cell),
                        quote(&format!("{cell}=NAME"))
                    )
                }
                _ if wanted.is_open() && network.is_none() && wanted.pools.is_none() => {
                    "it has no MAC and no address, nor a network to pick them on".to_owned()
                }
                _ => return Some(Wanted { network: network.map(|network| network.to_string()), ..wanted }),
            };
            bad.push((wanted.row, why));
            None
        };
        first_pass.into_iter().filter_map(finish).collect()
    }
}
