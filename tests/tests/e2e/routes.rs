//! The route agent, on real routing tables, with real packets.

use crate::harness::*;

fn on_nodes(test: impl AsyncFnOnce(&Testbed, &Nodes<'_>) -> Result<()>) -> Result<()> {
    needing_namespaces(|| with_chart(Nodes::values(), async |bed| test(bed, &Nodes::start(bed).await?).await))
}

/// Waits until a node's routes of Berth's are these.
async fn await_routes(nodes: &Nodes<'_>, n: usize, expected: &[impl AsRef<str>]) -> Result<()> {
    let reached = async || {
        let routes = sorted(nodes.routes(n).await?);
        ensure!(routes == sorted(expected.iter().map(AsRef::as_ref)), "they are {routes:?}");
        Ok(())
    };
    // Well under the agent's periodic pass, so it is events that are tested.
    eventually_within(20, &format!("node {n} has its routes"), reached).await
}

/// The routes to the pods of one node, through the addresses of the same or another.
fn via(pods: usize, node: usize) -> [String; 2] {
    [format!("10.0.{pods}.0/24 via 198.18.0.{node}"), format!("fd00:0:0:{pods}::/64 via 2001:db8::{node}")]
}

async fn await_unavailable(bed: &Testbed, node: &Value, status: &str) -> Result<()> {
    let says = |now: &Value| {
        now["status"]["conditions"][0]["type"] == "NetworkUnavailable"
            && now["status"]["conditions"][0]["status"] == status
    };
    await_object(bed, node, &format!("NetworkUnavailable is {status}"), says).await.map(drop)
}

/// A Node that has no namespaces, with the pod CIDRs of node `pods`.
fn distant(n: usize, pods: usize) -> Value {
    let cidrs = [format!("10.0.{pods}.0/24"), format!("fd00:0:0:{pods}::/64")];
    node_of(n, &[&cidrs[0], &cidrs[1]], &[&format!("198.18.0.{n}"), &format!("2001:db8::{n}")])
}

/// Returns the Nodes 1 and 2 and their agents, once their pods reach each other.
async fn two_routed(nodes: &Nodes<'_>) -> Result<([Value; 2], [Process; 2])> {
    let all = [nodes.add(1).await?, nodes.add(2).await?];
    let agents = [nodes.start_agent(1).await?, nodes.start_agent(2).await?];
    await_routes(nodes, 1, &via(2, 2)).await?;
    nodes.await_reach(1, 2).await.map(|()| (all, agents))
}

/// Waits until the agent of node 1 has these metrics.
async fn await_metrics(nodes: &Nodes<'_>, expected: &[(&str, f64)]) -> Result<()> {
    let reached = async || {
        let page = nodes.get(1, "/metrics").await?;
        for (selector, value) in expected {
            ensure!(metrics::metric(&page, selector)? == *value, "{selector} is not {value}:\n{page}");
        }
        Ok(())
    };
    eventually("the agent's metrics agree", reached).await
}

#[test]
fn the_pods_of_three_nodes_reach_each_other_once_the_agents_run() -> Result<()> {
    on_nodes(async |bed, nodes| {
        let all = [nodes.add(1).await?, nodes.add(2).await?, nodes.add(3).await?];
        let before = nodes.reach(1, 2).await.unwrap_err().to_string();
        assert!(before.contains("no connection"), "{before}");
        let _agents = [nodes.start_agent(1).await?, nodes.start_agent(2).await?, nodes.start_agent(3).await?];
        await_routes(nodes, 1, &[via(2, 2), via(3, 3)].concat()).await?;
        for (from, to) in [(1, 2), (2, 3), (3, 1)] {
            nodes.await_reach(from, to).await?;
        }
        await_unavailable(bed, &all[0], "False").await?;
        assert!(nodes.get(1, "/readyz").await?.contains("200 OK"));
        Ok(())
    })
}

#[test]
fn a_dry_run_prints_the_plan_and_changes_nothing() -> Result<()> {
    on_nodes(async |bed, nodes| {
        nodes.add(1).await?;
        create_all(bed, [distant(2, 2), distant(3, 3)]).await?;
        let plan = output(nodes.agent_command(1, &["--dry-run"]).await?, "").await?;
        let ends = plan.lines().next().zip(plan.lines().last());
        assert_eq!(ends, Some(("add 10.0.2.0/24 via 198.18.0.2", "0 of 4 routes are in place.")));
        assert_eq!(nodes.routes(1).await?, [""; 0]);
        Ok(())
    })
}

#[test]
fn a_dry_run_fails_on_a_node_that_the_cluster_lacks() -> Result<()> {
    on_nodes(async |bed, nodes| {
        bed.api.delete(&nodes.add(1).await?).await?;
        let error = output(nodes.agent_command(1, &["--dry-run"]).await?, "").await.unwrap_err().to_string();
        assert!(error.contains(r#"there is no node "node-1""#), "{error}");
        Ok(())
    })
}

#[test]
fn a_nodes_new_address_replaces_its_routes_without_removing_them() -> Result<()> {
    on_nodes(async |bed, nodes| {
        let (all, _agents) = two_routed(nodes).await?;
        let readdress = "ip addr del 198.18.0.2/15 dev eth0; ip addr add 198.18.0.22/15 dev eth0
                         ip addr del 2001:db8::2/64 dev eth0; ip addr add 2001:db8::22/64 dev eth0 nodad";
        nodes.run("node-2", readdress).await?;
        bed.api.set_status(&all[1], distant(22, 2)["status"].take()).await?;
        await_routes(nodes, 1, &via(2, 22)).await?;
        nodes.await_reach(1, 2).await?;
        let (replaced, removed) =
            (r#"berth_route_changes_total{action="replace"}"#, r#"berth_route_changes_total{action="remove"}"#);
        await_metrics(nodes, &[(replaced, 2.0), (removed, 0.0)]).await
    })
}

#[test]
fn a_node_is_unavailable_while_its_link_is_down_and_then_gets_its_routes_back() -> Result<()> {
    on_nodes(async |bed, nodes| {
        let (all, _agents) = two_routed(nodes).await?;
        await_unavailable(bed, &all[0], "False").await?;
        nodes.run("node-1", "ip link set eth0 down").await?;
        await_unavailable(bed, &all[0], "True").await?;
        nodes.run("node-1", "ip link set eth0 up").await?;
        await_routes(nodes, 1, &via(2, 2)).await?;
        nodes.await_reach(1, 2).await?;
        await_unavailable(bed, &all[0], "False").await
    })
}

#[test]
fn a_route_that_is_deleted_by_hand_comes_back() -> Result<()> {
    on_nodes(async |_, nodes| {
        let _routed = two_routed(nodes).await?;
        nodes.run("node-1", "ip route del 10.0.2.0/24; ip -6 route del fd00:0:0:2::/64").await?;
        await_routes(nodes, 1, &via(2, 2)).await
    })
}

#[test]
fn a_node_that_leaves_takes_its_routes_along_and_no_foreign_one() -> Result<()> {
    on_nodes(async |bed, nodes| {
        nodes.add(1).await?;
        // One is inside the cluster CIDR without Berth's number, and one has the number and is outside.
        nodes
            .run("node-1", "ip route add blackhole 10.0.77.0/24; ip route add blackhole 172.16.0.0/24 proto 183")
            .await?;
        let foreign = vec!["blackhole 172.16.0.0/24 ".to_owned()];
        let (_agent, leaving) = (nodes.start_agent(1).await?, bed.api.create(&distant(2, 2)).await?);
        await_routes(nodes, 1, &[&via(2, 2)[..], &foreign].concat()).await?;
        bed.api.delete(&leaving).await?;
        await_routes(nodes, 1, &foreign).await?;
        assert!(nodes.run("node-1", "ip route").await?.contains("blackhole 10.0.77.0/24"));
        Ok(())
    })
}

#[test]
fn routes_outlast_an_agent_that_is_stopped_or_killed() -> Result<()> {
    on_nodes(async |_, nodes| {
        let (_, [stopped, killed]) = two_routed(nodes).await?;
        stopped.terminate().await?;
        killed.kill();
        assert_eq!(nodes.routes(1).await?, via(2, 2));
        nodes.await_reach(2, 1).await
    })
}

#[test]
fn a_new_agent_prunes_nothing_before_its_first_list_and_then_catches_up() -> Result<()> {
    on_nodes(async |bed, nodes| {
        let (_, agents) = two_routed(nodes).await?;
        let leaving = create_all(bed, [distant(4, 4), distant(5, 5)]).await?;
        await_routes(nodes, 1, &[via(2, 2), via(4, 4), via(5, 5)].concat()).await?;
        // While the agent is down, two nodes leave, and another comes and takes the CIDR of one.
        agents[0].kill();
        tokio::try_join!(bed.api.delete(&leaving[0]), bed.api.delete(&leaving[1]))?;
        bed.api.create(&distant(6, 4)).await?;

        let mut command = nodes.agent_command(1, &[]).await?;
        bed.api_server().signal(Signal::SIGSTOP);
        let _agent = Process::start(&mut command, bed.directory().join("berth-routes-1.log"))?;
        let waiting = async || {
            ensure!(nodes.get(1, "/readyz").await?.contains("has yet to list the nodes"));
            ensure!(nodes.routes(1).await?.len() == 6);
            Ok(())
        };
        eventually("the agent is up", waiting).await?;
        never_within(1, "routes were pruned before the first list", waiting).await?;
        bed.api_server().signal(Signal::SIGCONT);
        await_routes(nodes, 1, &[via(2, 2), via(4, 6)].concat()).await?;
        nodes.await_reach(1, 2).await
    })
}

/// Starts the agent of node 1 among six other nodes, of which only the last can be routed.
async fn among_problems(bed: &Testbed, nodes: &Nodes<'_>) -> Result<(Value, Process)> {
    let first = nodes.add(1).await?;
    nodes.run("node-1", "ip route add 10.0.6.0/24 via 198.18.0.66").await?;
    let others = [
        ("10.0.2.0/24", "203.0.113.2"),
        ("172.16.0.0/24", "198.18.0.3"),
        ("10.0.4.0/24", "198.18.0.4"),
        ("10.0.4.0/24", "198.18.0.5"),
        ("10.0.6.0/24", "198.18.0.6"),
        ("10.0.7.0/24", "198.18.0.7"),
    ];
    create_all(bed, others.iter().zip(2..).map(|((cidr, address), n)| node_of(n, &[cidr], &[address]))).await?;
    let agent = nodes.start_agent(1).await?;
    await_routes(nodes, 1, &["10.0.7.0/24 via 198.18.0.7"]).await.map(|()| (first, agent))
}

#[test]
fn what_cannot_be_routed_is_reported_and_holds_up_nothing() -> Result<()> {
    on_nodes(async |bed, nodes| {
        let (first, _agent) = among_problems(bed, nodes).await?;
        for (reason, name, words) in [
            ("FailedToCreateRoute", "node-1", "10.0.2.0/24 via 203.0.113.2"),
            ("BadPodCIDR", "node-3", "outside the cluster CIDRs"),
            ("BadPodCIDR", "node-4", "another node"),
            ("BadPodCIDR", "node-5", "another node"),
            ("RouteInTheWay", "node-1", "10.0.6.0/24"),
        ] {
            await_saying(bed, reason, name, words).await?;
        }
        await_unavailable(bed, &first, "False").await?;
        assert!(nodes.run("node-1", "ip route show 10.0.6.0/24").await?.contains("via 198.18.0.66"));
        let counts = [
            ("berth_routes_failing", 1.0),
            ("berth_routes_wanted", 3.0),
            ("berth_routes_present", 1.0),
            (r#"berth_route_problems{cause="shared"}"#, 2.0),
        ];
        await_metrics(nodes, &counts).await
    })
}

#[test]
fn a_route_is_added_as_soon_as_what_stood_in_its_way_is_mended() -> Result<()> {
    on_nodes(async |bed, nodes| {
        let _running = among_problems(bed, nodes).await?;
        nodes.run("node-1", "ip route del 10.0.6.0/24; ip addr add 203.0.113.1/24 dev eth0").await?;
        bed.api.delete(&node_of(5, &[], &[])).await?;
        let mended = [
            "10.0.2.0/24 via 203.0.113.2",
            "10.0.4.0/24 via 198.18.0.4",
            "10.0.6.0/24 via 198.18.0.6",
            "10.0.7.0/24 via 198.18.0.7",
        ];
        await_routes(nodes, 1, &mended).await
    })
}
