//! Which pools serve a workload. Picking, warnings and explanations all ask here, so they cannot disagree.

use super::pick_address::Source;
use super::{Planner, choice};
use crate::{Domains, Interface, IpWant, MacPolicy, MacWant, Pool};

/// Why a pool does not serve a workload, or one of its interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mismatch {
    Selector,
    /// The workload names other pools, or none.
    NotChosen,
    /// The pool serves only workloads that ask for it.
    NotAsked,
    /// The pool is for one zone, and the workload has none yet.
    Zoned,
    Namespace,
    Kind,
    Network,
}

/// The first reason that holds.
fn first<const N: usize>(reasons: [(bool, Mismatch); N]) -> Option<Mismatch> {
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}

impl<'a> Planner<'a> {
    pub(super) fn serves_namespace<T>(&self, pool: &Pool<T>) -> bool {
        pool.namespaces.matches(&self.request.namespace.labels)
    }

    fn mismatch<T>(&self, pool: &Pool<T>) -> Option<Mismatch> {
        first([
            (!self.serves_namespace(pool), Mismatch::Namespace),
            (!choice(&self.new.choices, pool.key.kind).allows(&pool.key.name), Mismatch::NotChosen),
            (!pool.selector.matches(&self.new.labels), Mismatch::Selector),
        ])
    }

    pub(super) fn mac_mismatch(&self, interface: &Interface, pool: Source<'a>) -> Option<Mismatch> {
        let asks = interface.mac_want == MacWant::Always
            || self.request.namespace.macs == MacPolicy::Asks
            || !self.new.choices.mac.named().is_empty();
        let is_general = pool.gives.networks.is_empty();
        first([(!is_general && !pool.gives.names(&interface.link), Mismatch::Network)])
            .or_else(|| self.mismatch(pool))
            .or(first([(is_general && !asks, Mismatch::NotAsked)]))
    }

    /// For one of the pools that are on the interface's link.
    pub(super) fn ip_mismatch(&self, interface: &Interface, pool: Source<'a>) -> Option<Mismatch> {
        let name = &pool.key.name;
        self.mismatch(pool).or(first([
            (interface.only_by.is_some_and(|delivery| delivery != pool.gives.delivery), Mismatch::Network),
            (!pool.gives.names(&interface.link) && !self.new.choices.ip.names(name), Mismatch::NotAsked),
            (interface.ip_want == IpWant::OneV4 && pool.gives.domain.is_some(), Mismatch::Zoned),
            (interface.renumber.as_ref().is_some_and(|choice| !choice.allows(name)), Mismatch::NotChosen),
        ]))
    }

    pub(super) fn domain_mismatch(&self, pool: &Pool<Domains>) -> Option<Mismatch> {
        first([(!pool.gives.kinds.contains(&self.new.holder.key().kind), Mismatch::Kind)]).or(self.mismatch(pool))
    }

    pub(super) fn mac_pools(&self, interface: &Interface) -> Vec<Source<'a>> {
        let is_allowed = self.request.namespace.macs != MacPolicy::Never;
        self.catalog.macs.iter().filter(|pool| is_allowed && self.mac_mismatch(interface, pool).is_none()).collect()
    }

    /// The pools that would serve an interface in some zone.
    pub(super) fn ip_pools(&self, interface: &Interface, family: crate::Family) -> Vec<Source<'a>> {
        let mut pools = self.catalog.on_link(&interface.link);
        pools.retain(|pool| pool.gives.family() == Some(family) && self.ip_mismatch(interface, pool).is_none());
        pools
    }

    pub(super) fn domain_pools(&self) -> Vec<&'a Pool<Domains>> {
        self.catalog.domains.iter().filter(|pool| self.domain_mismatch(pool).is_none()).collect()
    }
}
