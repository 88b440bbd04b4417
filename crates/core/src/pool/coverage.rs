//! What the reconciler has recorded for a pool. After an edit, the pool goes on serving that much.

use super::{Addresses, Delivery, Domains, NetworkPattern, Pool, PoolKind};
use crate::{Kind, Labels, Link, Selector, Text, Values, Workload, ip_number};

/// The parts of a pool's spec that decide which objects' values get entries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub(crate) values: Values,
    /// A pause is when a cluster or a ledger is rebuilt, so picking starts again only after a pass.
    pub(crate) paused: bool,
    /// `None` for all, as every MAC is recorded.
    networks: Option<Vec<NetworkPattern>>,
    /// For an IpPool that names no network.
    delivery: Option<Delivery>,
    namespaces: Selector,
    selector: Selector,
    /// The rest is for DomainPools only. `None` for all.
    kinds: Option<Vec<Kind>>,
    domains: Option<Vec<Text>>,
}

fn common<T: Clone + PartialEq>(one: Option<Vec<T>>, other: &Option<Vec<T>>) -> Option<Vec<T>> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.into_iter().filter(|item| other.contains(item)).collect()),
        (one, other) => one.or_else(|| other.clone()),
    }
}

fn both(Selector(mut one): Selector, Selector(other): &Selector) -> Selector {
    let more: Vec<_> = other.iter().filter(|requirement| !one.contains(requirement)).cloned().collect();
    one.extend(more);
    Selector(one)
}

impl Coverage {
    pub fn of_addresses(pool: &Pool<Addresses>) -> Self {
        let (Addresses { ranges, networks, delivery, .. }, is_ip) = (&pool.gives, pool.key.kind == PoolKind::Ip);
        // Where no pool names a network, the namespace helps to say which space an address is in.
        let unnamed = is_ip && networks.is_empty();
        // When a subnet grows, its old ends are new values: workloads may still take them for what they were.
        let ends = pool.gives.subnets.ends().map(|ip| ip_number(ip)..=ip_number(ip)).collect();
        Self {
            values: ranges.without(&ends),
            paused: pool.paused,
            networks: is_ip.then(|| networks.clone()),
            delivery: unnamed.then_some(*delivery),
            namespaces: if unnamed { pool.namespaces.clone() } else { Selector::default() },
            ..Self::default()
        }
    }

    pub fn of_domains(pool: &Pool<Domains>) -> Self {
        let Domains { kinds, listed, .. } = &pool.gives;
        Self {
            paused: pool.paused,
            namespaces: pool.namespaces.clone(),
            selector: pool.selector.clone(),
            kinds: Some(kinds.clone()),
            domains: (!listed.is_empty()).then(|| listed.iter().map(|domain| domain.name.clone()).collect()),
            ..Self::default()
        }
    }

    /// What is still covered after an edit. What it takes away goes unrecorded from then on, even if the next brings it
    /// back.
    pub fn and(self, next: &Self) -> Self {
        let narrower = |(one, other): (&NetworkPattern, &NetworkPattern)| {
            one.overlaps(other).then(|| if one.namespace.is_some() { one.clone() } else { other.clone() })
        };
        let networks = self.networks.zip(next.networks.as_ref()).map(|(before, next)| {
            let pairs = before.iter().flat_map(|one| next.iter().map(move |other| (one, other)));
            Vec::from_iter(pairs.filter_map(narrower).collect::<std::collections::BTreeSet<_>>())
        });
        Self {
            values: self.values.and(&next.values),
            paused: self.paused || next.paused,
            networks,
            delivery: self.delivery.filter(|before| next.delivery == Some(*before)),
            namespaces: both(self.namespaces, &next.namespaces),
            selector: both(self.selector, &next.selector),
            kinds: common(self.kinds, &next.kinds),
            domains: common(self.domains, &next.domains),
        }
    }

    pub(crate) fn has_workload(&self, workload: &Workload, namespace: &Labels) -> bool {
        let has_kind = self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&workload.holder.key().kind));
        has_kind && self.selector.matches(&workload.labels) && self.namespaces.matches(namespace)
    }

    /// For a link that the pool serves now.
    pub(crate) fn has_link(&self, link: &Link) -> bool {
        let names = |networks: &Vec<NetworkPattern>| match link {
            Link::Network(network) => networks.iter().any(|pattern| pattern.matches(network)),
            Link::Primary => false,
            Link::Unknown => true,
        };
        self.delivery.is_some() || self.networks.as_ref().is_none_or(names)
    }

    pub(crate) fn has_domain(&self, name: &Text) -> bool {
        self.domains.as_ref().is_none_or(|domains| domains.contains(name))
    }
}
