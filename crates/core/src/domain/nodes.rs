//! Which zones have a node that a pod or a guest could run on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Operator, Requirement, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: Text,
}

/// What is `None` may be anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Toleration {
    pub key: Option<Text>,
    pub value: Option<Text>,
    pub effect: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFacts {
    pub zone: Option<Text>,
    /// It is Ready, and takes new pods.
    pub is_open: bool,
    /// In order of key. KubeVirt gives each node hundreds, so nodes share them.
    pub labels: Box<[Arc<(Text, Text)>]>,
    /// Those that keep pods away for good.
    pub taints: Box<[Taint]>,
}

/// All nodes, arranged so that a placement need not go through them all.
#[derive(Debug)]
pub struct Fleet {
    /// The nodes that take new pods, by zone.
    open: BTreeMap<Text, Vec<Arc<NodeFacts>>>,
    /// The keys of all nodes' labels.
    keys: BTreeSet<Text>,
    is_empty: bool,
}

impl Fleet {
    pub fn new(nodes: &[Arc<NodeFacts>], keys: BTreeSet<Text>) -> Self {
        let mut open = BTreeMap::<_, Vec<_>>::new();
        for (zone, node) in nodes.iter().filter(|node| node.is_open).filter_map(|node| Some((node.zone.clone()?, node)))
        {
            open.entry(zone).or_default().push(node.clone());
        }
        Self { open, keys, is_empty: nodes.is_empty() }
    }

    pub fn open_zones(&self) -> impl Iterator<Item = &Text> {
        self.open.keys()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeTest {
    Label(Requirement),
    Above(Text, i64),
    Below(Text, i64),
}

/// What a workload asks of its node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeNeeds {
    /// A node must pass every test of one term, in each of these lists.
    pub required: Vec<Vec<Vec<NodeTest>>>,
    /// Labels that its controller will ask for. One counts only if some node has its key.
    pub implied: Vec<(Text, Text)>,
    pub tolerations: Vec<Toleration>,
}

impl NodeFacts {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels.binary_search_by(|pair| pair.0.as_str().cmp(key)).ok().map(|at| self.labels[at].1.as_str())
    }

    fn passes(&self, test: &NodeTest) -> bool {
        let number = |key| self.label(key).and_then(|text| text.parse::<i64>().ok());
        match test {
            NodeTest::Label(requirement) => requirement.is_met(self.label(&requirement.key)),
            NodeTest::Above(key, limit) => number(key).is_some_and(|number| number > *limit),
            NodeTest::Below(key, limit) => number(key).is_some_and(|number| number < *limit),
        }
    }
}

impl Toleration {
    fn covers(&self, taint: &Taint) -> bool {
        let parts = [(&self.key, &taint.key), (&self.value, &taint.value), (&self.effect, &taint.effect)];
        parts.into_iter().all(|(tolerated, other)| tolerated.as_ref().is_none_or(|tolerated| tolerated == other))
    }
}

impl NodeNeeds {
    /// How many keys and values each node is compared with, at most.
    pub fn size(&self) -> usize {
        let size = |test: &NodeTest| match test {
            NodeTest::Label(Requirement { operator: Operator::In(values) | Operator::NotIn(values), .. }) => {
                values.len().max(1)
            }
            _ => 1,
        };
        let terms = self.required.iter().flatten();
        terms.map(|term| term.iter().map(size).sum::<usize>().max(1)).sum::<usize>() + self.tolerations.len()
    }

    /// Those of `zones` in which it could not run.
    ///
    /// A zone with no open node may get one from an autoscaler. Nothing tells that node's labels, so it will do only for
    /// a workload that asks for none, or if there is no node to learn from at all.
    pub fn unfit<'a>(&self, zones: BTreeSet<&'a Text>, fleet: &Fleet) -> Vec<&'a Text> {
        let implied = Vec::from_iter(self.implied.iter().filter(|(key, _)| fleet.keys.contains(key)));
        let suits = |node: &NodeFacts| {
            let meets = |term: &Vec<NodeTest>| !term.is_empty() && term.iter().all(|test| node.passes(test));
            implied.iter().all(|(key, value)| node.label(key) == Some(value))
                && self.required.iter().all(|terms| terms.iter().any(meets))
                && node.taints.iter().all(|taint| self.tolerations.iter().any(|toleration| toleration.covers(taint)))
        };
        let by_default = self.required.is_empty() || fleet.is_empty;
        let fits = |zone| fleet.open.get(zone).map_or(by_default, |nodes| nodes.iter().any(|node| suits(node)));
        zones.into_iter().filter(|zone| !fits(*zone)).collect()
    }
}
