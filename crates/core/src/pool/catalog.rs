//! All pools, in the order in which they serve.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::finder::Finder;
use crate::{
    Addresses, Choice, Coverage, Delivery, Domains, FieldError, Kind, Labels, Link, Pool, PoolKey, PoolKind, Selector,
    Space, Subnets, Text, Value,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    pub macs: Vec<Pool<Addresses>>,
    pub ips: Vec<Pool<Addresses>>,
    pub domains: Vec<Pool<Domains>>,
    /// Pools that cannot be used, and why. They serve nobody and stop nobody.
    pub broken: BTreeMap<PoolKey, String>,
    /// The pools that are not Ready because of an edit, and what they still serve.
    pub edited: BTreeMap<PoolKey, Coverage>,
    finder: Finder,
}

fn rank<T>(pool: &Pool<T>) -> (Reverse<i32>, &Text) {
    (Reverse(pool.priority), &pool.key.name)
}

fn in_order<T>(mut pools: Vec<Pool<T>>) -> Vec<Pool<T>> {
    pools.sort_by(|one, other| rank(one).cmp(&rank(other)));
    pools
}

fn namesake<'a, T>(pools: &'a mut [Pool<T>], pool: &Pool<T>) -> Option<&'a mut Pool<T>> {
    pools.binary_search_by(|other| rank(other).cmp(&rank(pool))).ok().map(|at| &mut pools[at])
}

impl Catalog {
    pub fn new(
        addresses: Vec<Pool<Addresses>>,
        domains: Vec<Pool<Domains>>,
        broken: BTreeMap<PoolKey, String>,
    ) -> Self {
        let (macs, mut ips): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|pool| pool.key.kind == PoolKind::Mac);
        let mut catalog = Self { macs: in_order(macs), domains: in_order(domains), broken, ..Self::default() };
        ips.sort_by_key(|pool| (pool.created, pool.key.name.clone()));
        for pool in ips {
            match catalog.check_space(&pool) {
                Ok(()) => {
                    catalog.finder.add(&pool.gives);
                    catalog.ips.push(pool);
                }
                Err(error) => drop(catalog.broken.insert(pool.key, error.to_string())),
            }
        }
        let mut ips = in_order(catalog.ips);
        let finder = Finder::new(&ips);
        let mut keep_back = |hosts: fn(&Subnets) -> Vec<IpAddr>, even_on_request: bool| {
            let values = |Pool { gives, .. }: &Pool<Addresses>| {
                Vec::from_iter(hosts(&gives.subnets).into_iter().map(|ip| Value::ip(gives.space_name(), ip)))
            };
            for value @ Value { number, .. } in BTreeSet::from_iter(ips.iter().flat_map(values)) {
                for at in finder.covering(&value) {
                    let Addresses { givable, pickable, .. } = &mut ips[at].gives;
                    if even_on_request || pickable.contains(number) {
                        givable.remove(number..=number);
                        pickable.remove(number..=number);
                    }
                }
            }
        };
        // A gateway is in use whichever pool of its space covers it.
        keep_back(|subnets| Vec::from_iter(subnets.gateway), true);
        // So is a DNS server or a router, but that can be a workload, which may ask for an address in `requestOnly`.
        keep_back(|subnets| subnets.servers().collect(), false);
        Self { ips, finder, ..catalog }
    }

    /// Takes in a pool of which only the readiness and the resting values have changed.
    pub fn update_addresses(&mut self, pool: Pool<Addresses>) {
        let pools = if pool.key.kind == PoolKind::Mac { &mut self.macs } else { &mut self.ips };
        if let Some(stored) = namesake(pools, &pool) {
            (stored.ready, stored.gives.freed) = (pool.ready, pool.gives.freed);
        }
    }

    /// Takes in a pool of which only the status has changed.
    pub fn update_domains(&mut self, pool: Pool<Domains>) {
        if let Some(stored) = namesake(&mut self.domains, &pool) {
            *stored = pool;
        }
    }

    /// The IpPools at these positions, in the order in which they serve. `ips` is public, so it may also have pools that
    /// the finder lacks.
    fn ips_at(&self, mut found: Vec<usize>) -> impl Iterator<Item = &Pool<Addresses>> + Clone + use<'_> {
        found.sort_unstable();
        found.dedup();
        found.into_iter().chain(self.finder.len..self.ips.len()).filter_map(|at| self.ips.get(at))
    }

    /// A network belongs to one space, or one address could be given twice on it.
    pub fn check_space(&self, pool: &Pool<Addresses>) -> Result<(), FieldError> {
        let elsewhere =
            |other: &&Pool<Addresses>| other.key != pool.key && other.gives.space_name() != pool.gives.space_name();
        for (at, network) in pool.gives.networks.iter().enumerate() {
            let shares =
                |other: &&Pool<Addresses>| other.gives.networks.iter().any(|pattern| pattern.overlaps(network));
            let near = self.finder.overlapping(&network.name, network.namespace.as_ref()).collect();
            if let Some(other) = self.ips_at(near).filter(elsewhere).find(shares) {
                let (space, owner) = (other.gives.space_name(), &other.key);
                let why = format!("{network} is in the space {space:?} of {owner}; a network belongs to one space");
                return Err(FieldError::new(format!("spec.networks[{at}]"), why));
            }
        }
        Ok(())
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Pool<Addresses>> {
        self.macs.iter().chain(&self.ips)
    }

    /// The namespaces that a usable pool serves, or `None` if there is no such pool.
    pub fn namespaces_of(&self, key: &PoolKey) -> Option<&Selector> {
        let addresses = self.addresses().map(|pool| (&pool.key, &pool.namespaces));
        let mut all = addresses.chain(self.domains.iter().map(|pool| (&pool.key, &pool.namespaces)));
        all.find(|(other, _)| *other == key).map(|(_, namespaces)| namespaces)
    }

    /// The pools whose ranges cover an address.
    pub fn covering<'a>(&'a self, value: &Value) -> impl Iterator<Item = &'a Pool<Addresses>> {
        let macs = self.macs.iter().take_while(|_| value.space == Space::Mac);
        macs.chain(self.ips_at(self.finder.covering(value))).filter(move |pool| pool.gives.covers(value))
    }

    /// Whether any pool could give the value now.
    pub fn gives(&self, value: &Value) -> bool {
        self.covering(value).any(|pool| pool.gives.givable.contains(value.number))
    }

    /// The pools of MACs and addresses that serve a namespace.
    pub fn serving(&self, namespace: &Labels) -> Self {
        let served = |pools: &[Pool<Addresses>]| {
            pools.iter().filter(|pool| pool.namespaces.matches(namespace)).cloned().collect()
        };
        let ips: Vec<_> = served(&self.ips);
        Self { macs: served(&self.macs), finder: Finder::new(&ips), ips, ..Self::default() }
    }

    /// The pool that retains a value when a holder of this kind is deleted, and for how long. An adopted MAC lies in no
    /// pool, so any MacPool of its namespace does.
    pub(crate) fn retaining(
        &self,
        value: &Value,
        kind: &Kind,
        namespace: &Labels,
    ) -> Option<(&Pool<Addresses>, Duration)> {
        let is_stray = || value.space == Space::Mac && self.covering(value).next().is_none();
        self.macs.iter().chain(self.ips_at(self.finder.covering(value))).find_map(|pool @ Pool { gives, .. }| {
            let (_, time) =
                gives.retain.as_ref().filter(|(retained, _)| retained == kind && gives.space == value.space)?;
            (gives.givable.contains(value.number) || pool.namespaces.matches(namespace) && is_stray())
                .then_some((pool, *time))
        })
    }

    /// The IpPools that could serve a link, whoever asks: those that name its network, then those that name none.
    pub fn on_link<'a>(&'a self, link: &Link) -> Vec<&'a Pool<Addresses>> {
        let near = self.ips_at(self.finder.on_link(link));
        let mut pools: Vec<_> = near.clone().filter(|pool| pool.gives.names(link)).collect();
        let space = pools.first().map(|pool| pool.gives.space_name());
        pools.extend(near.filter(|Pool { gives, .. }| match link {
            Link::Primary => gives.delivery.is_to_primary(),
            Link::Network(_) => {
                let same_space = space.is_none_or(|space| space == gives.space_name());
                gives.delivery == Delivery::Multus && gives.networks.is_empty() && same_space
            }
            Link::Unknown => true,
        }));
        pools
    }

    /// The IpPools that name a link's network.
    pub(crate) fn naming<'a>(&'a self, link: &Link) -> impl Iterator<Item = &'a Pool<Addresses>> {
        let near = if *link == Link::Unknown { Vec::new() } else { self.finder.on_link(link) };
        self.ips_at(near).filter(move |pool| pool.gives.names(link))
    }

    /// Whether an address on the link can be in any pool.
    pub fn may_serve(&self, link: &Link) -> bool {
        !self.on_link(link).is_empty()
    }

    /// The value that an address on a link is, or `None` while no pool says which space that is.
    pub fn locate(&self, link: &Link, ip: IpAddr, choice: &Choice) -> Option<Value> {
        self.locate_for(link, ip, choice, &Labels::default())
    }

    /// The same, for a workload in a namespace with these labels. Where no pool names the link and several cover the
    /// address, it is in the one that the workload names, else in one that serves its namespace.
    pub fn locate_for(&self, link: &Link, ip: IpAddr, choice: &Choice, namespace: &Labels) -> Option<Value> {
        let pools = self.on_link(link);
        let covering = || pools.iter().filter(|pool| pool.gives.covers_ip(ip));
        let pool = pools
            .first()
            .filter(|pool| pool.gives.names(link))
            .or_else(|| covering().find(|pool| choice.names(&pool.key.name)))
            // Without a link, the pool that it names says the space even once it has shrunk.
            .or_else(|| pools.iter().find(|pool| *link == Link::Unknown && choice.names(&pool.key.name)))
            .or_else(|| covering().find(|pool| pool.namespaces.matches(namespace)))
            .or_else(|| covering().next())?;
        Some(Value::ip(pool.gives.space_name(), ip))
    }

    /// Whether an address on a link may be this value. Only a pool that names the link rules other spaces out.
    pub fn may_be(&self, link: &Link, ip: IpAddr, value: &Value) -> bool {
        let named = || self.naming(link).next();
        value.as_ip() == Some(ip) && named().is_none_or(|pool| Value::ip(pool.gives.space_name(), ip) == *value)
    }

    /// The DomainPools that serve a workload.
    pub fn domain_pools(
        &self,
        kind: &Kind,
        labels: &Labels,
        namespace: &Labels,
        choice: &Choice,
    ) -> Vec<&Pool<Domains>> {
        let serves = |pool: &&Pool<Domains>| {
            let selected = pool.selector.matches(labels) && pool.namespaces.matches(namespace);
            selected && pool.gives.kinds.contains(kind) && choice.allows(&pool.key.name)
        };
        self.domains.iter().filter(serves).collect()
    }
}
