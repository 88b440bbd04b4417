//! What the definitions of Multus networks mean for workloads and pools.

use std::collections::BTreeMap;

use berth_api::kinds::cni;
use berth_api::kinds::cni::definition::Definition;
use berth_api::kinds::cni::gap::Gap;
use berth_core::{
    Addresses, Catalog, Link, MacField, MacWant, Network, NetworkPattern, Workload, is_dns_label, is_dns_subdomain,
};

use crate::{ApiError, Caches, Cluster, Scope};

/// For one workload, at most this many networks are read that the watch has not brought.
const MAX_UNSEEN: usize = 8;

/// What a network lacks of a pool.
pub struct NetworkGap {
    pub network: Network,
    pub gap: Gap,
    definition: Option<Definition>,
}

impl NetworkGap {
    /// This goes through every pool, so it is left to callers that show the text.
    pub fn explain(&self, catalog: &Catalog) -> String {
        self.gap.explain(&self.network, self.definition.as_ref(), catalog)
    }
}

impl Caches {
    /// Marks the interfaces whose networks cannot take a MAC. It also finds a network that is too new for the watch.
    pub async fn mark_unfit(&self, cluster: &Cluster, workload: &mut Workload) -> Result<(), ApiError> {
        let may_exist = !self.networks.now().synced || cluster.has(cni::NETWORK);
        let mut unseen = BTreeMap::new();
        for interface in &mut workload.interfaces {
            let Link::Network(network @ Network { namespace, name }) = &interface.link else { continue };
            if interface.mac_want == MacWant::Never {
                continue;
            }
            let mut definition = self.networks.now().get(namespace, name).cloned();
            if definition.is_none() && may_exist && interface.mac == MacField::Empty {
                if !unseen.contains_key(network)
                    && unseen.len() < MAX_UNSEEN
                    && is_dns_label(namespace)
                    && is_dns_subdomain(name)
                {
                    let cluster = cluster.for_tenant(&workload.holder.namespace);
                    let json = cluster.get(Scope::within(cni::NETWORK, namespace), name).await?;
                    unseen.insert(network.clone(), json.as_deref().map(Definition::read));
                }
                definition = unseen.get(network).cloned().flatten();
            }
            if definition.is_some_and(|definition| !definition.takes_mac) {
                interface.mac_want = MacWant::Unfit;
            }
        }
        Ok(())
    }

    /// Each network that the patterns match, and without a definition each pattern that matches none. `None` until
    /// networks are listed.
    pub(crate) fn definitions(&self, patterns: &[NetworkPattern]) -> Option<Vec<(Network, Option<Definition>)>> {
        let networks = self.networks.now();
        let matching = |pattern: &NetworkPattern| {
            let all = match pattern.namespace.clone().map(|namespace| (namespace, pattern.name.clone())) {
                Some(key) => networks.items.range(key.clone()..=key),
                None => networks.items.range(..),
            };
            let all = all.filter(|((_, name), _)| *name == pattern.name);
            let all =
                Vec::from_iter(all.map(|((namespace, name), own)| (Network::new(name, namespace), Some(own.clone()))));
            if all.is_empty() { vec![(Network::new(&pattern.to_string(), ""), None)] } else { all }
        };
        networks.synced.then(|| patterns.iter().flat_map(matching).collect())
    }

    /// The first fault that these networks have for a pool's workloads, or else the first lesser gap. `None` until
    /// networks are listed.
    pub fn worst_gap(
        &self,
        patterns: &[NetworkPattern],
        pool: &Addresses,
        by_cloud_init: bool,
    ) -> Option<Option<NetworkGap>> {
        let gaps = self.definitions(patterns)?.into_iter().filter_map(|(network, definition)| {
            let gap = definition.as_ref().map_or(Some(Gap::MISSING), |own| own.gap(pool, by_cloud_init))?;
            Some(NetworkGap { network, gap, definition })
        });
        Some(gaps.min_by_key(|found| !found.gap.is_fault))
    }
}
