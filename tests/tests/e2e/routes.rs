//! The route agent, on real routing tables, with real packets.

use berth_routes::{Kernel, Route, Step, Table, TableError};

use crate::harness::*;

fn on_nodes(test: impl AsyncFnOnce(&Testbed, &Nodes<'_>) -> Result<()>) -> Result<()> {
    let test = async |bed: &mut Testbed| {
        bed.release("install", &Nodes::values()).await?;
        match Nodes::start(bed).await? {
            Some(nodes) => test(bed, &nodes).await,
            None => Ok(()),
        }
    };
    needing(&["ip", "ping"], || on_cluster(Setup { crds: &[], ..Setup::default() }, test))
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

#[test]
fn pods_reach_each_other_through_every_change_and_foreign_routes_survive() -> Result<()> {
    on_nodes(async |bed, nodes| {
        let all = [nodes.add(1).await?, nodes.add(2).await?, nodes.add(3).await?];
        // One is inside the cluster CIDR without Berth's number, and one has the number and is outside.
        nodes
            .run("node-1", "ip route add blackhole 10.0.77.0/24; ip route add blackhole 172.16.0.0/24 proto 183")
            .await?;
        let expect = async |routes: &[[String; 2]]| {
            await_routes(nodes, 1, &[routes.concat(), vec!["blackhole 172.16.0.0/24 ".into()]].concat()).await
        };
        let plan = output(nodes.agent_command(1, &["--dry-run"]).await?, "").await?;
        assert_eq!(
            plan.lines().next().zip(plan.lines().last()),
            Some(("add 10.0.2.0/24 via 198.18.0.2", "0 of 4 routes are in place."))
        );
        expect(&[]).await?;
        assert!(nodes.run("pod-1", "ping -c1 -W1 10.0.2.2").await.is_err());

        let agents = [nodes.start_agent(1).await?, nodes.start_agent(2).await?, nodes.start_agent(3).await?];
        expect(&[via(2, 2), via(3, 3)]).await?;
        for (from, to) in [(1, 2), (2, 3), (3, 1)] {
            nodes.await_ping(from, to).await?;
        }
        await_unavailable(bed, &all[0], "False").await?;
        assert!(nodes.get(1, "/readyz").await?.contains("200 OK"));

        let readdress = "ip addr del 198.18.0.2/15 dev eth0; ip addr add 198.18.0.22/15 dev eth0
                         ip addr del 2001:db8::2/64 dev eth0; ip addr add 2001:db8::22/64 dev eth0 nodad";
        nodes.run("node-2", readdress).await?;
        bed.api.set_status(&all[1], node_of(2, &[], &["198.18.0.22", "2001:db8::22"])["status"].take()).await?;
        expect(&[via(2, 22), via(3, 3)]).await?;
        nodes.await_ping(1, 2).await?;
        let metrics = nodes.get(1, "/metrics").await?;
        assert!(metrics.contains("{action=\"replace\"} 2") && metrics.contains("{action=\"remove\"} 0"), "{metrics}");

        nodes.run("node-1", "ip link set eth0 down").await?;
        await_unavailable(bed, &all[0], "True").await?;
        nodes.run("node-1", "ip link set eth0 up").await?;
        expect(&[via(2, 22), via(3, 3)]).await?;
        nodes.await_ping(1, 3).await?;
        await_unavailable(bed, &all[0], "False").await?;
        nodes.run("node-1", "ip route del 10.0.3.0/24; ip -6 route del fd00:0:0:2::/64").await?;
        expect(&[via(2, 22), via(3, 3)]).await?;

        // While the agent is down, one node leaves and another comes and takes its CIDR.
        let extra =
            bed.api.create(&node_of(4, &["10.0.4.0/24", "fd00:0:0:4::/64"], &["198.18.0.4", "2001:db8::4"])).await?;
        let leaving =
            bed.api.create(&node_of(5, &["10.0.5.0/24", "fd00:0:0:5::/64"], &["198.18.0.5", "2001:db8::5"])).await?;
        expect(&[via(2, 22), via(3, 3), via(4, 4), via(5, 5)]).await?;
        agents[0].kill();
        nodes.await_ping(1, 2).await?;
        tokio::try_join!(bed.api.delete(&extra), bed.api.delete(&leaving))?;
        bed.api.create(&node_of(6, &["10.0.4.0/24", "fd00:0:0:4::/64"], &["198.18.0.6", "2001:db8::6"])).await?;
        let mut command = nodes.agent_command(1, &[]).await?;
        bed.api_server().signal(Signal::SIGSTOP);
        let agent = Process::start(&mut command, bed.directory().join("berth-routes-1.log"))?;
        let waiting = async || {
            ensure!(
                nodes.get(1, "/readyz").await?.contains("has yet to list the nodes")
                    && nodes.routes(1).await?.len() == 9
            );
            Ok(())
        };
        eventually("the agent is up", waiting).await?;
        never_within(1, "routes were pruned before the first list", waiting).await?;
        bed.api_server().signal(Signal::SIGCONT);
        expect(&[via(2, 22), via(3, 3), via(4, 6)]).await?;
        nodes.await_ping(1, 3).await?;

        bed.api.delete(&all[2]).await?;
        expect(&[via(2, 22), via(4, 6)]).await?;
        agent.terminate().await?;
        expect(&[via(2, 22), via(4, 6)]).await?;
        nodes.await_ping(2, 1).await?;
        assert!(nodes.run("node-1", "ip route").await?.contains("blackhole 10.0.77.0/24"));
        Ok(())
    })
}

#[test]
fn what_cannot_be_routed_is_reported_and_holds_up_nothing() -> Result<()> {
    on_nodes(async |bed, nodes| {
        let own = nodes.add(1).await?;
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
        let _agent = nodes.start_agent(1).await?;
        await_routes(nodes, 1, &["10.0.7.0/24 via 198.18.0.7"]).await?;
        for (reason, name, words) in [
            ("FailedToCreateRoute", "node-1", "10.0.2.0/24 via 203.0.113.2"),
            ("BadPodCIDR", "node-3", "outside the cluster CIDRs"),
            ("BadPodCIDR", "node-4", "another node"),
            ("BadPodCIDR", "node-5", "another node"),
            ("RouteInTheWay", "node-1", "10.0.6.0/24"),
        ] {
            await_saying(bed, reason, name, words).await?;
        }
        await_unavailable(bed, &own, "False").await?;
        let metrics = nodes.get(1, "/metrics").await?;
        assert!(
            ["routes_failing 1", "routes_wanted 3", "routes_present 1", "{cause=\"shared\"} 2"]
                .iter()
                .all(|line| metrics.contains(line)),
            "{metrics}"
        );

        assert!(nodes.run("node-1", "ip route show 10.0.6.0/24").await?.contains("via 198.18.0.66"));
        nodes.run("node-1", "ip route del 10.0.6.0/24; ip addr add 203.0.113.1/24 dev eth0").await?;
        bed.api.delete(&node_of(5, &[], &[])).await?;
        let mended = [
            "10.0.2.0/24 via 203.0.113.2",
            "10.0.4.0/24 via 198.18.0.4",
            "10.0.6.0/24 via 198.18.0.6",
            "10.0.7.0/24 via 198.18.0.7",
        ];
        await_routes(nodes, 1, &mended).await?;

        bed.api.delete(&own).await?;
        let error = output(nodes.agent_command(1, &["--dry-run"]).await?, "").await.unwrap_err().to_string();
        assert!(error.contains(r#"there is no node "node-1""#), "{error}");
        Ok(())
    })
}

/// Takes each step twice, so that the second time it is out of date.
async fn repeat_steps(table: &Kernel) -> Result<()> {
    for (destination, gateway) in [("10.0.2.0/24", "198.18.0.2"), ("fd00:0:0:2::/64", "2001:db8::2")] {
        let route =
            Route { destination: destination.parse()?, gateway: Some(gateway.parse()?), metric: None, marked: true };
        for step in [Step::Add(route), Step::Remove(route)] {
            assert_eq!(
                [table.apply(&step).await, table.apply(&step).await],
                [Ok(()), Err(TableError::Changed)],
                "{step}"
            );
        }
    }
    Ok(())
}

/// A process with threads cannot enter a user namespace, so this test starts itself again inside one.
#[tokio::test]
async fn already_exists_and_not_found_mean_look_again() -> Result<()> {
    const INSIDE: &str = "BERTH_TEST_IN_SANDBOX";
    if std::env::var_os(INSIDE).is_some() {
        let (table, sockets) = Kernel::open()?;
        return tokio::select! {
            () = sockets => anyhow::bail!("a netlink socket failed"),
            result = repeat_steps(&table) => result,
        };
    }
    let logs = tempfile::tempdir()?;
    let Some(sandbox) = Sandbox::start(logs.path()).await? else { return Ok(()) };
    let link = "ip link add eth0 up type veth peer name other; ip link set other up
                ip addr add 198.18.0.1/15 dev eth0; ip addr add 2001:db8::1/64 dev eth0 nodad";
    sandbox.run(link).await?;
    let mut again = std::process::Command::new(std::env::current_exe()?);
    again.arg("already_exists_and_not_found_mean_look_again").env(INSIDE, "true");
    let said = output(sandbox.enter(&again)?, "").await?;
    assert!(said.contains(" 1 passed"), "{said}");
    Ok(())
}
