//! The routes that are wanted, against those that there are.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use berth_api::{Meta, Node};
use berth_core::Text;
use ipnet::IpNet;

use crate::table::Route;

pub(crate) const NETWORK_UNAVAILABLE: &str = "NetworkUnavailable";

/// A node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    pub name: Text,
    pub uid: Text,
    pub cidrs: Vec<IpNet>,
    /// In order of preference.
    pub addresses: Vec<IpAddr>,
    pub network_unavailable: Option<bool>,
}

impl Peer {
    pub fn read(meta: &Meta, json: &str) -> Option<Self> {
        Some(Self::of(meta, &serde_json::from_str(json).ok()?))
    }

    pub(crate) fn of(meta: &Meta, node: &Node) -> Self {
        // The API server has checked their form.
        let cidrs =
            node.pod_cidrs().iter().filter_map(|text| text.parse().ok()).map(|cidr: IpNet| cidr.trunc()).collect();
        let (name, uid) = (meta.name.clone(), meta.uid.clone());
        Self { name, uid, cidrs, addresses: node.addresses(), network_unavailable: node.condition(NETWORK_UNAVAILABLE) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step<G = IpAddr> {
    Add(Route<G>),
    /// In one operation, so that no packet finds no route.
    Replace(Route<G>),
    Remove(Route<G>),
}

impl<G> Step<G> {
    pub fn parts(&self) -> (&'static str, &Route<G>) {
        match self {
            Self::Add(route) => ("add", route),
            Self::Replace(route) => ("replace", route),
            Self::Remove(route) => ("remove", route),
        }
    }

    pub(crate) fn is_removal(&self) -> bool {
        matches!(self, Self::Remove(_))
    }
}

impl<G: fmt::Display> fmt::Display for Step<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, route) = self.parts();
        write!(f, "{verb} {}", route.destination)?;
        route.gateway.as_ref().map_or(Ok(()), |gateway| write!(f, " via {gateway}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Outside,
    Shared,
    NoAddress,
    InTheWay,
}

impl Cause {
    pub const ALL: [Self; 4] = [Self::Outside, Self::Shared, Self::NoAddress, Self::InTheWay];

    /// The word used in metrics, and the explanation.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Outside => ("outside", "it lies outside the cluster CIDRs"),
            Self::Shared => ("shared", "it overlaps a pod CIDR of another node"),
            Self::NoAddress => ("no_address", "the node has no address of that family"),
            Self::InTheWay => ("in_the_way", "a route that is not Berth's is in the way"),
        }
    }
}

/// A pod CIDR that is not routed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub node: Text,
    pub cidr: IpNet,
    pub cause: Cause,
}

impl Problem {
    pub(crate) fn because(&self, why: &str) -> String {
        format!("{} of the node {} is not routed: {why}", self.cidr, self.node)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.because(self.cause.words().1))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan<G = IpAddr> {
    pub steps: Vec<Step<G>>,
    pub problems: Vec<Problem>,
    /// How many routes are wanted, and how many of those there are.
    pub wanted: usize,
    pub present: usize,
}

impl Default for Plan {
    fn default() -> Self {
        Self::empty()
    }
}

impl<G> Plan<G> {
    fn empty() -> Self {
        Self { steps: Vec::new(), problems: Vec::new(), wanted: 0, present: 0 }
    }
}

/// A pod CIDR, its node, and the gateway to it if there is one.
type Wanted<'a, G> = (IpNet, &'a Text, Option<G>);

/// Each routable pod CIDR with its node and gateway. The others are added to `problems`.
fn routable<'a, G: Clone>(
    all: impl Iterator<Item = Wanted<'a, G>>,
    inside: impl Fn(&IpNet) -> bool,
    problems: &mut Vec<Problem>,
) -> BTreeMap<IpNet, (&'a Text, G)> {
    let (mut all, outside): (Vec<_>, Vec<_>) = all.partition(|(cidr, ..)| inside(cidr));
    let mut report = |cidr, node: &Text, cause| problems.push(Problem { node: node.clone(), cidr, cause });
    outside.into_iter().for_each(|(cidr, node, _)| report(cidr, node, Cause::Outside));
    // Two CIDRs overlap only if one holds the other, and in this order each is followed by those that it holds.
    all.sort_by_key(|(cidr, ..)| *cidr);
    let (mut rest, mut routable) = (&all[..], BTreeMap::new());
    while let Some((widest, ..)) = rest.first() {
        let (nested, later) = rest.split_at(rest.iter().take_while(|(cidr, ..)| widest.contains(cidr)).count());
        for &(cidr, node, ref gateway) in nested {
            match gateway {
                _ if nested.len() > 1 => report(cidr, node, Cause::Shared),
                Some(gateway) => drop(routable.insert(cidr, (node, gateway.clone()))),
                None => report(cidr, node, Cause::NoAddress),
            }
        }
        rest = later;
    }
    routable
}

/// The plan for the node `local`. `peers` must be all nodes, or the routes of the others are removed.
pub fn plan(local: &str, peers: &[Peer], cluster_cidrs: &[IpNet], table: &[Route]) -> Plan {
    let wanted = peers.iter().flat_map(|peer| {
        let gateway = |cidr: &IpNet| peer.addresses.iter().find(|ip| ip.is_ipv4() == cidr.addr().is_ipv4()).copied();
        peer.cidrs.iter().map(move |cidr| (*cidr, &peer.name, gateway(cidr)))
    });
    plan_via(Some(local), wanted, cluster_cidrs, table)
}

/// The plan for any table. One that is a node's own needs no route to that node.
pub(crate) fn plan_via<'a, G: Clone + PartialEq>(
    local: Option<&str>,
    wanted: impl Iterator<Item = Wanted<'a, G>>,
    cluster_cidrs: &[IpNet],
    table: &[Route<G>],
) -> Plan<G> {
    let inside = |cidr: &IpNet| cluster_cidrs.iter().any(|cluster| cluster.contains(cidr));
    let (mut plan, mut actual) = (Plan::empty(), BTreeMap::<IpNet, Vec<Route<G>>>::new());
    for route in table.iter().filter(|route| inside(&route.destination)) {
        actual.entry(route.destination).or_default().push(route.clone());
    }
    let wanted = routable(wanted, inside, &mut plan.problems);
    for (cidr, (node, gateway)) in wanted.into_iter().filter(|(_, (node, _))| Some(node.as_str()) != local) {
        let (mut ours, foreign): (Vec<_>, Vec<_>) =
            actual.remove(&cidr).into_iter().flatten().partition(|route| route.marked);
        let route = Route { destination: cidr, gateway: Some(gateway), metric: None, marked: true };
        let is_right = |other: &Route<G>| other.gateway == route.gateway;
        let right = ours.iter().position(is_right).map(|at| ours.remove(at));
        plan.wanted += 1;
        // A replacement takes the place of whichever route comes first, so none is made beside a foreign one.
        if !foreign.iter().all(is_right) {
            plan.problems.push(Problem { node: node.clone(), cidr, cause: Cause::InTheWay });
        } else if right.is_some() || !foreign.is_empty() {
            plan.present += 1;
        } else if ours.is_empty() {
            plan.steps.push(Step::Add(route));
        } else {
            plan.steps.push(Step::Replace(Route { metric: ours.remove(0).metric, ..route }));
        }
        plan.steps.extend(ours.into_iter().map(Step::Remove));
    }
    plan.steps.extend(actual.into_values().flatten().filter(|route| route.marked).map(Step::Remove));
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes are `NAME CIDR ADDRESS`, and routes are `CIDR GATEWAY OWNER`. The plan is that of the node `own`.
    fn planned(nodes: &str, routes: &str) -> String {
        let rows = |text: &str| {
            text.split_terminator(", ").map(|row| row.split(' ').map(String::from).collect()).collect::<Vec<Vec<_>>>()
        };
        let peer = |row: Vec<String>| Peer {
            name: row[0].as_str().into(),
            cidrs: vec![row[1].parse().unwrap()],
            addresses: vec![row[2].parse().unwrap()],
            ..Peer::default()
        };
        let route = |row: Vec<String>| Route {
            destination: row[0].parse().unwrap(),
            gateway: row[1].parse().ok(),
            metric: None,
            marked: row[2] == "berth",
        };
        let (peers, table): (Vec<_>, Vec<_>) =
            (rows(nodes).into_iter().map(peer).collect(), rows(routes).into_iter().map(route).collect());
        let plan = plan("own", &peers, &["10.0.0.0/16".parse().unwrap(), "fd00::/48".parse().unwrap()], &table);
        let problems = plan.problems.iter().map(|problem| format!("{} {}", problem.node, problem.cause.words().0));
        plan.steps.iter().map(ToString::to_string).chain(problems).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn only_berths_own_routes_are_changed() {
        const A: &str = "a 10.0.1.0/24 192.0.2.1";
        for (nodes, routes, expected) in [
            (A, "", "add 10.0.1.0/24 via 192.0.2.1"),
            (A, "10.0.1.0/24 192.0.2.1 berth", ""),
            (A, "10.0.1.0/24 192.0.2.9 berth", "replace 10.0.1.0/24 via 192.0.2.1"),
            (A, "10.0.1.0/24 192.0.2.9 berth, 10.0.1.0/24 192.0.2.1 berth", "remove 10.0.1.0/24 via 192.0.2.9"),
            (A, "10.0.1.0/24 192.0.2.1 other", ""),
            (A, "10.0.1.0/24 - other", "a in_the_way"),
            (
                A,
                "10.0.1.0/24 192.0.2.8 other, 10.0.1.0/24 192.0.2.9 berth",
                "remove 10.0.1.0/24 via 192.0.2.9, a in_the_way",
            ),
            ("own 10.0.1.0/24 192.0.2.1", "10.0.1.0/24 192.0.2.9 berth", "remove 10.0.1.0/24 via 192.0.2.9"),
            ("", "10.0.1.0/24 192.0.2.1 other, 10.1.0.0/24 192.0.2.1 berth, 10.0.0.0/15 192.0.2.1 berth", ""),
        ] {
            assert_eq!(planned(nodes, routes), expected, "{nodes} against {routes}");
        }
    }

    #[test]
    fn a_bad_pod_cidr_is_reported_and_stops_no_other() {
        for (bad, expected) in [
            ("b 10.1.0.0/24 192.0.2.2", "b outside"),
            ("b 0.0.0.0/0 192.0.2.2", "b outside"),
            ("b fd00::/64 192.0.2.2", "b no_address"),
            ("b 10.0.2.0/24 192.0.2.2, own 10.0.2.0/24 192.0.2.3", "b shared, own shared"),
            (
                "b 10.0.3.0/24 192.0.2.2, c 10.0.2.0/23 192.0.2.3, d 10.0.2.0/24 192.0.2.4",
                "c shared, d shared, b shared",
            ),
        ] {
            assert_eq!(
                planned(&format!("{bad}, a 10.0.1.0/24 192.0.2.1"), ""),
                format!("add 10.0.1.0/24 via 192.0.2.1, {expected}")
            );
        }
    }
}
