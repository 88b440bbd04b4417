//! The nodes, which are watched only once someone needs them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_api::kinds::capi;
use berth_api::{Meta, Node, Resource};
use berth_core::{Fleet, NodeFacts, Text};
use parking_lot::Mutex;

use crate::{ApiError, Cache, Caches, Cluster};

const LIST_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Nodes {
    pub fleet: Fleet,
    facts: Vec<Arc<NodeFacts>>,
    /// The name of each.
    names: Vec<Text>,
    zones: Arc<[Text]>,
}

impl Nodes {
    pub fn zone_of(&self, node: &str) -> Option<&Text> {
        self.facts[self.names.binary_search_by(|name| name.as_str().cmp(node)).ok()?].zone.as_ref()
    }
}

impl Caches {
    pub(super) async fn listed_nodes(&self) -> Result<Arc<Nodes>, ApiError> {
        let mut nodes = self.nodes.subscribe();
        let listed = tokio::time::timeout(LIST_LIMIT, nodes.wait_for(Option::is_some)).await;
        listed.ok().and_then(|nodes| nodes.ok()?.clone()).ok_or(ApiError::Timeout(LIST_LIMIT))
    }

    /// The zones that have a Ready, schedulable node. Empty unless the nodes are being watched.
    pub fn open_zones(&self) -> Vec<Text> {
        self.nodes.borrow().as_ref().map(|nodes| nodes.fleet.open_zones().cloned().collect()).unwrap_or_default()
    }

    /// The zones that nodes have, Ready or not. `None` if there is no node, or they have yet to be listed.
    pub async fn zones_of_nodes(&self) -> Option<Arc<[Text]>> {
        // Only the first to ask waits, so a list that fails delays nobody else.
        if !self.nodes_wanted.send_replace(true) {
            let _ = tokio::time::timeout(super::ADVICE_LIMIT, self.listed_nodes()).await;
        }
        self.nodes.borrow().as_ref().filter(|nodes| !nodes.facts.is_empty()).map(|nodes| nodes.zones.clone())
    }

    pub(super) async fn follow_nodes(&self, cluster: &Cluster) -> Infallible {
        let (mut pools, mut wanted) = (self.pool_changes(), self.nodes_wanted.subscribe());
        let places_here = |pools: &Arc<super::Pools>| {
            pools.catalog.domains.iter().flat_map(|pool| &pool.gives.kinds).any(|kind| *kind != capi::MACHINE.holder)
        };
        tokio::select! {
            _ = pools.wait_for(places_here) => {}
            _ = wanted.wait_for(|wanted| *wanted) => {}
        }
        let (cache, labels) = (Cache::<Arc<NodeFacts>>::default(), Mutex::new(BTreeSet::<Arc<(Text, Text)>>::new()));
        let share = |label: (Text, Text)| {
            let mut labels = labels.lock();
            let shared = labels.get(&label).cloned().unwrap_or_else(|| Arc::new(label));
            labels.insert(shared.clone());
            shared
        };
        let read = |meta: &Meta, json: &str| Some(Arc::new(Node::facts(meta, json, share)));
        let gather = async {
            let mut changes = cache.changes();
            cache.synced().await;
            loop {
                let (names, facts): (_, Vec<_>) = changes
                    .borrow_and_update()
                    .items
                    .iter()
                    .map(|((_, name), node)| (name.clone(), node.clone()))
                    .unzip();
                let zones = Arc::from_iter(BTreeSet::from_iter(facts.iter().filter_map(|node| node.zone.clone())));
                // The last list of nodes must let go of its labels before those that are left are counted.
                self.nodes.send_modify(|nodes| {
                    let mut labels = labels.lock();
                    *nodes = None;
                    labels.retain(|label| Arc::strong_count(label) > 1);
                    let fleet = Fleet::new(&facts, labels.iter().map(|label| label.0.clone()).collect());
                    *nodes = Some(Arc::new(Nodes { fleet, facts, names, zones }));
                });
                let _ = changes.changed().await;
            }
        };
        tokio::select! {
            never = cache.follow(cluster, Resource::NODE.into(), read) => never,
            never = gather => never,
        }
    }
}
