//! What the definitions of Multus networks mean for workloads and pools.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::kinds::cni::definition::Definition;
use berth_api::kinds::cni::gap::Gap;
use berth_api::kinds::{cloudstack, cni};
use berth_core::{
    Addresses, Catalog, Link, MacField, MacWant, Network, NetworkPattern, Text, Wiring, Workload, closest,
    is_dns_label, is_dns_subdomain,
};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::ADVICE_LIMIT;
use crate::{ApiError, CacheState, Caches, Cluster, Scope};

/// For one workload, at most this many networks are read that the watch has not brought.
const MAX_UNSEEN: usize = 8;
/// How many names are compared with one that may be misspelt.
const MAX_ALIKE: usize = 256;

/// What those reads have found.
type Unseen = BTreeMap<Network, Option<Definition>>;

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
    pub fn network_changes(&self) -> watch::Receiver<CacheState<Definition>> {
        self.networks.changes()
    }

    /// The definition of a network, also of one that is too new for the watch. `None` if that is not known.
    async fn definition(
        &self,
        cluster: &Cluster,
        network: &Network,
        unseen: &mut Unseen,
    ) -> Result<Option<Option<Definition>>, ApiError> {
        let Network { namespace, name } = network;
        let (known, may_exist) = {
            let networks = self.networks.now();
            (networks.get(namespace, name).cloned(), !networks.synced || cluster.has(cni::NETWORK))
        };
        if known.is_some() || !(may_exist && is_dns_label(namespace) && is_dns_subdomain(name)) {
            return Ok(Some(known));
        }
        if !unseen.contains_key(network) && unseen.len() < MAX_UNSEEN {
            let json = cluster.get(Scope::within(cni::NETWORK, namespace), name).await?;
            unseen.insert(network.clone(), json.as_deref().map(Definition::read));
        }
        Ok(unseen.get(network).cloned())
    }

    /// A network with a definition that was probably meant: one that a pool names, or else one in the same namespace. A
    /// `tenant` is told only of its own networks, those in `default` and those of its pools.
    fn network_like(&self, typed: &Network, tenant: Option<&Text>) -> Option<Network> {
        let labels = tenant.map(|namespace| self.namespace(namespace).unwrap_or_default());
        let (networks, catalog) = (self.networks.now(), &self.pools().catalog);
        let pools =
            catalog.addresses().filter(|pool| labels.as_ref().is_none_or(|labels| pool.namespaces.matches(labels)));
        let patterns = pools.flat_map(|pool| &pool.gives.networks).filter(|pattern| pattern.name == typed.name);
        let mut pooled =
            patterns.map(|pattern| Network::new(&pattern.name, pattern.namespace.as_deref().unwrap_or("default")));
        let is_open = tenant.is_none_or(|tenant| *tenant == typed.namespace) || typed.namespace == "default";
        let from = networks.items.range((typed.namespace.clone(), Text::default())..).map(|(key, _)| key);
        let neighbours = from.take_while(|(namespace, _)| is_open && *namespace == typed.namespace).take(MAX_ALIKE);
        let near =
            || Some(Network::new(closest(&typed.name, neighbours.map(|(_, name)| name.as_str()))?, &typed.namespace));
        pooled.find(|other| networks.get(&other.namespace, &other.name).is_some()).or_else(near)
    }

    /// Notes on each interface what its network's definition means for it.
    pub async fn look_up_networks(&self, cluster: &Cluster, workloads: Vec<&mut Workload>) -> Result<(), ApiError> {
        let (mut unseen, gives_macs) = (Unseen::new(), !self.pools().catalog.macs.is_empty());
        let (patience, mut alike) = (Instant::now() + ADVICE_LIMIT, BTreeMap::new());
        for Workload { holder, interfaces, .. } in workloads {
            let cluster = cluster.for_tenant(&holder.namespace);
            for interface in interfaces.iter_mut().filter(|one| one.mac_want != MacWant::Never) {
                let Link::Network(network) = &interface.link else { continue };
                // Only a warning rests on the read, unless a MAC is to be picked.
                let found = match gives_macs && interface.mac == MacField::Empty {
                    true => self.definition(&cluster, network, &mut unseen).await?,
                    false => timeout_at(patience, self.definition(&cluster, network, &mut unseen))
                        .await
                        .ok()
                        .and_then(|found| found.ok()?),
                };
                match found {
                    Some(None) => {
                        let like = alike
                            .entry(network.clone())
                            .or_insert_with(|| self.network_like(network, Some(&holder.namespace)));
                        interface.wiring = Wiring::Missing(like.clone().map(Box::new));
                    }
                    Some(Some(Definition { takes_mac, needs_address, .. })) => {
                        interface.mac_want = if takes_mac { interface.mac_want } else { MacWant::Unfit };
                        interface.wiring = if needs_address { Wiring::NeedsAddress } else { Wiring::Plain };
                    }
                    None => {}
                }
            }
        }
        Ok(())
    }

    /// A pool's networks that have no definition, each with the one that was probably meant. A pattern for every
    /// namespace may be for CloudStack, or for namespaces to come, so it counts only if it looks like a slip.
    pub async fn undefined(
        &self,
        cluster: &Cluster,
        patterns: impl Iterator<Item = &NetworkPattern>,
    ) -> Vec<(NetworkPattern, Option<Network>)> {
        let (cluster, mut unseen, mut all) = (cluster.within(ADVICE_LIMIT), Unseen::new(), Vec::new());
        for pattern in Vec::from_iter(patterns.take(MAX_ALIKE)) {
            let Some(namespace) = &pattern.namespace else {
                let networks = self.networks.now();
                let like =
                    closest(&pattern.name, BTreeSet::from_iter(networks.items.keys().map(|(_, name)| name.as_str())));
                let is_defined = networks.items.keys().any(|(_, name)| *name == pattern.name);
                all.extend(like.filter(|_| !is_defined).map(|name| (pattern.clone(), Some(Network::new(name, "*")))));
                continue;
            };
            let network = Network::new(&pattern.name, namespace);
            match self.definition(&cluster, &network, &mut unseen).await {
                Ok(Some(None)) => all.push((pattern.clone(), self.network_like(&network, None))),
                Ok(_) => {}
                Err(_) => break,
            }
        }
        // CloudStack's networks have no definitions.
        if all.iter().any(|(_, like)| like.is_none()) && cluster.version(cloudstack::MACHINE.resource).await.is_ok() {
            all.retain(|(_, like)| like.is_some());
        }
        all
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
            let all = Vec::from_iter(
                all.map(|((namespace, name), definition)| (Network::new(name, namespace), Some(definition.clone()))),
            );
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
            let gap =
                definition.as_ref().map_or(Some(Gap::MISSING), |definition| definition.gap(pool, by_cloud_init))?;
            Some(NetworkGap { network, gap, definition })
        });
        Some(gaps.min_by_key(|found| !found.gap.is_fault))
    }
}
