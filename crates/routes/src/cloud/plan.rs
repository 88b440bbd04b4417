//! What to change in the cloud, and what each node's condition is to say. Nothing here makes a call.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use berth_api::{Meta, Node};
use berth_clouds::ec2::{self, Instance, RouteTable};
use berth_core::Text;
use ipnet::IpNet;

use crate::plan::{Cause, Peer, Problem, Step, plan_via};
use crate::report::NO_CIDR;
use crate::table::Route;

/// A node, with its instance in place of its addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Member {
    pub peer: Peer,
    pub instance: Option<Text>,
    pub is_ready: bool,
}

/// Of `aws:///ZONE/INSTANCE`, or of the ID alone.
fn instance_of(provider_id: &str) -> Option<Text> {
    let id = provider_id.strip_prefix("aws://").map_or(Some(provider_id), |path| path.rsplit('/').next())?;
    let digits = id.strip_prefix("i-").filter(|digits| (1..=32).contains(&digits.len()))?;
    digits.bytes().all(|byte| byte.is_ascii_alphanumeric()).then(|| id.into())
}

impl Member {
    pub fn read(meta: &Meta, json: &str) -> Option<Self> {
        let node: Node = serde_json::from_str(json).ok()?;
        let peer = Peer { addresses: Vec::new(), ..Peer::of(meta, &node) };
        Some(Self { peer, instance: instance_of(node.provider_id()), is_ready: node.condition("Ready") == Some(true) })
    }
}

/// The cloud as it was last listed, with Berth's own changes since.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct View {
    pub tables: Vec<RouteTable>,
    /// Those of the nodes that are known to be up.
    pub instances: BTreeMap<Text, Instance>,
}

impl View {
    pub fn add_instances(&mut self, instances: Vec<Instance>) {
        self.instances.extend(instances.into_iter().filter(Instance::is_up).map(|one| (Text::from(&one.id), one)));
    }

    /// Takes in a step that has been taken, which EC2's lists may not show for a while.
    pub fn apply(&mut self, table: &str, step: &Step<Text>) {
        let Route { destination, gateway, .. } = step.parts().1;
        for RouteTable { routes, .. } in self.tables.iter_mut().filter(|candidate| candidate.id == table) {
            routes.retain(|route| route.destination != *destination);
            if !step.is_removal() {
                let (destination, instance) = (*destination, gateway.as_ref().map(Text::to_string));
                routes.push(ec2::Route {
                    destination,
                    instance,
                    interface: None,
                    is_blackhole: false,
                    is_local: false,
                });
            }
        }
    }

    /// EC2 has no room for a mark. So Berth takes for its own a route to the pod CIDR of an instance, wherever that
    /// leads, and any other route that leads or led to an instance.
    fn read(&self, route: &ec2::Route, owners: &BTreeMap<IpNet, &Member>) -> Route<Text> {
        let by_interface = || {
            let interface = route.interface.as_ref()?;
            self.instances.iter().find(|(_, one)| one.interface.as_ref() == Some(interface)).map(|(id, _)| id.clone())
        };
        let instance = route.instance.as_deref().map(Text::from).or_else(by_interface);
        let is_left = instance.is_some() || route.is_blackhole && route.interface.is_some();
        let is_ours = owners.get(&route.destination).map_or(is_left, |owner| owner.instance.is_some());
        let gateway = instance.filter(|_| !route.is_blackhole);
        Route { destination: route.destination, gateway, metric: None, marked: is_ours && !route.is_local }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Change {
    /// The instance is not known to be up.
    Find(Text),
    StopCheck(Text),
    /// In the table with this ID.
    Route(Text, Step<Text>),
}

/// What a change is to. Two changes of one are never under way at once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Instance(Text),
    Route(Text, IpNet),
}

impl berth_cluster::Key for Target {}

impl Change {
    pub fn target(&self) -> Target {
        match self {
            Self::Find(id) | Self::StopCheck(id) => Target::Instance(id.clone()),
            Self::Route(table, step) => Target::Route(table.clone(), step.parts().1.destination),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Find(id) => write!(f, "find the instance {id}"),
            Self::StopCheck(id) => write!(f, "turn off the source/destination check of {id}"),
            Self::Route(table, step) => write!(f, "{step} in {table}"),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct CloudPlan<'a> {
    /// Each with the node that it is for. A route that is removed has none.
    pub changes: Vec<(Change, Option<&'a Member>)>,
    pub problems: Vec<Problem>,
    /// Of all tables together.
    pub wanted: usize,
    pub present: usize,
    /// The nodes that lack a route, or whose instance is known to drop their pods' packets.
    lacking: BTreeSet<&'a Text>,
    /// Pod CIDRs that another node overlaps, and whose route leads to this node still.
    incumbents: BTreeSet<(&'a Text, IpNet)>,
}

pub(super) fn explain(problem: &Problem) -> String {
    match problem.cause {
        Cause::NoAddress => problem.because("its spec.providerID names no EC2 instance"),
        _ => problem.to_string(),
    }
}

/// `members` must be all nodes, or the routes of the others are removed.
pub(super) fn plan<'a>(members: &'a [Member], cluster_cidrs: &[IpNet], view: &View) -> CloudPlan<'a> {
    let cidrs = || members.iter().flat_map(|member| member.peer.cidrs.iter().map(move |cidr| (*cidr, member)));
    let (owners, mut all) = (BTreeMap::from_iter(cidrs()), CloudPlan::default());
    for table in &view.tables {
        let routes = Vec::from_iter(table.routes.iter().map(|route| view.read(route, &owners)));
        let wanted = cidrs().map(|(cidr, member)| (cidr, &member.peer.name, member.instance.clone()));
        let plan = plan_via(None, wanted, cluster_cidrs, &routes);
        (all.wanted, all.present) = (all.wanted + plan.wanted, all.present + plan.present);
        all.problems.extend(plan.problems);
        for step in plan.steps {
            let Route { destination, gateway, .. } = step.parts().1;
            // The same route serves the whole cluster, so a newcomer's bad CIDR must not take it from a working node.
            let is_served = |(cidr, member): &(IpNet, &Member)| {
                cidr == destination && gateway.is_some() && member.instance == *gateway
            };
            if let Some((cidr, member)) = step.is_removal().then(|| cidrs().find(is_served)).flatten() {
                all.incumbents.insert((&member.peer.name, cidr));
                continue;
            }
            let owner = owners.get(destination).copied().filter(|_| !step.is_removal());
            all.lacking.extend(owner.map(|owner| &owner.peer.name));
            if owner.is_none() || gateway.as_ref().is_some_and(|id| view.instances.contains_key(id)) {
                all.changes.push((Change::Route(table.id.as_str().into(), step), owner));
            }
        }
    }
    all.problems.sort();
    all.problems.dedup();
    let is_routed = |member: &&Member| {
        let is_inside = |cidr| cluster_cidrs.iter().any(|cluster: &IpNet| cluster.contains(cidr));
        member.peer.cidrs.iter().any(is_inside)
    };
    for (member, id) in members.iter().filter(is_routed).filter_map(|one| Some((one, one.instance.as_ref()?))) {
        match view.instances.get(id) {
            None => all.changes.push((Change::Find(id.clone()), Some(member))),
            Some(instance) if instance.checks_source => {
                all.lacking.insert(&member.peer.name);
                all.changes.push((Change::StopCheck(id.clone()), Some(member)));
            }
            Some(_) => {}
        }
    }
    all
}

/// Why a change last failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    pub why: String,
    /// It says nothing of the route: the call was throttled, unanswered or not let in.
    pub is_of_the_call: bool,
}

impl CloudPlan<'_> {
    /// The first route that each table lacks, of each family. Only that one is tried at once when a full table has
    /// room again, and the next when it has worked.
    pub fn next_in_line(&self) -> BTreeSet<Target> {
        let mut first = BTreeMap::new();
        for (change, _) in &self.changes {
            if let Change::Route(table, Step::Add(route)) = change {
                first.entry((table, route.destination.addr().is_ipv4())).or_insert_with(|| change.target());
            }
        }
        first.into_values().collect()
    }

    /// For each node whose condition is decided: why its pods have no network, if they have none. A node is never
    /// blamed while its routes are in place, and one that is available not for a call that did not get through.
    pub fn outages<'m>(
        &self,
        members: &'m [Member],
        failure: impl Fn(&Target) -> Option<Failure>,
    ) -> Vec<(&'m Member, Option<String>)> {
        let problems = self.problems.iter().filter(|problem| !self.incumbents.contains(&(&problem.node, problem.cidr)));
        let problems = BTreeMap::from_iter(problems.map(|problem| (&problem.node, problem)));
        let mut open = BTreeMap::<_, Option<String>>::new();
        for (change, member) in self.changes.iter().filter_map(|(change, member)| Some((change, (*member)?))) {
            let known = open.entry(&member.peer.name).or_default();
            let counts = |failure: &Failure| !failure.is_of_the_call || member.peer.network_unavailable != Some(false);
            *known = known.take().or_else(|| Some(failure(&change.target()).filter(counts)?.why));
        }
        let decide = |member @ Member { peer: Peer { name, cidrs, .. }, .. }: &'m Member| {
            let outage = match (problems.get(name), open.get(name)) {
                _ if cidrs.is_empty() => Some(NO_CIDR.to_owned()),
                (Some(problem), _) => Some(explain(problem)),
                (None, Some(failed)) => Some(failed.clone().filter(|_| self.lacking.contains(name))?),
                (None, None) => None,
            };
            Some((member, outage))
        };
        members.iter().filter_map(decide).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
        text.split_terminator(", ").map(|row| row.split(' ').collect())
    }

    /// Each is `NAME CIDR PROVIDER-ID`.
    fn members(text: &str) -> Vec<Member> {
        let member = |row: Vec<&str>| Member {
            peer: Peer { name: row[0].into(), cidrs: Vec::from_iter(row[1].parse()), ..Peer::default() },
            instance: instance_of(row[2]),
            is_ready: true,
        };
        rows(text).map(member).collect()
    }

    /// Routes are `CIDR TARGET [blackhole]`. The instance i-2 has its check on, and i-3 has the interface eni-3.
    fn view(routes: &str) -> View {
        let route = |row: Vec<&str>| ec2::Route {
            destination: row[0].parse().unwrap(),
            instance: row[1].starts_with("i-").then(|| row[1].into()),
            interface: row[1].starts_with("eni-").then(|| row[1].into()),
            is_blackhole: row.len() > 2,
            is_local: row[1] == "local",
        };
        let instance = |(id, state): (&str, &str)| Instance {
            id: id.into(),
            state: state.into(),
            checks_source: id == "i-2",
            interface: (id == "i-3").then(|| "eni-3".into()),
        };
        let tables = vec![RouteTable { id: "t".into(), routes: rows(routes).map(route).collect() }];
        let mut view = View { tables, ..View::default() };
        view.add_instances(
            [("i-1", "running"), ("i-2", "pending"), ("i-3", "running"), ("i-4", "stopped")].map(instance).into(),
        );
        view
    }

    fn cidrs() -> [IpNet; 2] {
        ["10.0.0.0/16", "fd00::/48"].map(|cidr| cidr.parse().unwrap())
    }

    #[test]
    fn a_table_is_brought_to_the_nodes_and_foreign_routes_stay() {
        const A: &str = "a 10.0.1.0/24 aws:///eu-west-1a/i-1";
        const REPLACE: &str = "replace 10.0.1.0/24 via i-1 in t";
        for (nodes, routes, expected) in [
            (A, "", "add 10.0.1.0/24 via i-1 in t"),
            ("a fd00::/64 i-1", "", "add fd00::/64 via i-1 in t"),
            (A, "10.0.1.0/24 i-1", ""),
            (A, "10.0.1.0/24 i-9", REPLACE),
            (A, "10.0.1.0/24 nat-1", REPLACE),
            (A, "10.0.1.0/24 i-1 blackhole", REPLACE),
            (A, "10.0.1.0/24 eni-9 blackhole", REPLACE),
            (A, "10.0.1.0/24 local", "a in_the_way"),
            ("c 10.0.1.0/24 aws:////i-3", "10.0.1.0/24 eni-3", ""),
            ("b 10.0.1.0/24 i-2", "10.0.1.0/24 i-2", "turn off the source/destination check of i-2"),
            ("d 10.0.1.0/24 i-4", "10.0.1.0/24 i-4 blackhole", "find the instance i-4"),
            (
                "",
                "10.0.1.0/24 i-9, fd00::/64 eni-9 blackhole",
                "remove 10.0.1.0/24 via i-9 in t, remove fd00::/64 in t",
            ),
            ("", "10.0.1.0/24 nat-1, 10.0.2.0/24 pcx-1 blackhole, 10.0.3.0/24 eni-9, 10.0.0.0/16 local", ""),
            ("", "0.0.0.0/0 i-9, 10.0.0.0/15 i-9, 10.1.0.0/24 eni-9 blackhole", ""),
            ("a 10.0.1.0/24 i-1, c 10.0.0.0/16 i-3", "10.0.1.0/24 i-1", "a shared, c shared"),
            ("b 10.1.0.0/24 i-2", "10.1.0.0/24 i-9", "b outside"),
            ("e 10.0.1.0/24 gce://project/zone/i-1", "10.0.1.0/24 i-1", "e no_address"),
            ("e 10.0.1.0/24 aws:///zone/i-*", "", "e no_address"),
        ] {
            let members = members(nodes);
            let plan = plan(&members, &cidrs(), &view(routes));
            let problems = plan.problems.iter().map(|problem| format!("{} {}", problem.node, problem.cause.words().0));
            let shown = Vec::from_iter(plan.changes.iter().map(|(change, _)| change.to_string()).chain(problems));
            assert_eq!(shown.join(", "), expected, "{nodes} against {routes}");
        }
    }

    #[test]
    fn a_node_is_unavailable_only_once_something_that_it_lacks_has_failed() {
        let (refused, throttled) = (Some(false), Some(true));
        // The second field says whether the node is available so far.
        for (node, is_available, routes, failed, expected) in [
            ("a 10.0.1.0/24 i-1", false, "10.0.1.0/24 i-1", refused, Some(false)),
            ("a 10.0.1.0/24 i-1", false, "", None, None),
            ("a 10.0.1.0/24 i-1", false, "", throttled, Some(true)),
            ("a 10.0.1.0/24 i-1", true, "", throttled, None),
            ("a 10.0.1.0/24 i-1", true, "", refused, Some(true)),
            ("a 10.0.1.0/24 i-2", true, "10.0.1.0/24 i-2", refused, Some(true)),
            ("a 10.0.1.0/24 i-9", true, "10.0.1.0/24 i-9", refused, None),
            ("a 10.0.1.0/24 i-4", true, "10.0.1.0/24 i-4 blackhole", refused, Some(true)),
            ("a 10.0.1.0/24 i-1, c 10.0.1.0/24 i-3", true, "10.0.1.0/24 i-1", None, Some(false)),
            ("c 10.0.1.0/24 i-3, a 10.0.1.0/24 i-1", false, "10.0.1.0/24 i-1", None, Some(true)),
            ("a 10.1.0.0/24 i-1", false, "", None, Some(true)),
            ("a - i-1", false, "", None, Some(true)),
        ] {
            let mut members = members(node);
            members[0].peer.network_unavailable = is_available.then_some(false);
            let failure = |_: &Target| failed.map(|is_of_the_call| Failure { why: String::new(), is_of_the_call });
            let outages = plan(&members, &cidrs(), &view(routes)).outages(&members[..1], failure);
            assert_eq!(outages.first().map(|(_, why)| why.is_some()), expected, "{node} against {routes}");
        }
    }

    #[test]
    fn one_missing_route_of_each_family_is_next_in_line() {
        let members = members("a 10.0.1.0/24 i-1, b 10.0.2.0/24 i-2, c 10.0.3.0/24 i-3, d fd00::/64 i-3");
        let next = ["10.0.2.0/24", "fd00::/64"].map(|cidr| Target::Route("t".into(), cidr.parse().unwrap()));
        assert_eq!(plan(&members, &cidrs(), &view("10.0.1.0/24 i-1")).next_in_line(), next.into());
    }
}
