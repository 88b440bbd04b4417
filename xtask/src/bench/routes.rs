//! The route agent in a dual-stack cluster of 5,000 nodes.

use berth_testbed::harness::*;

use super::population::{each, images};
use super::{RUNS, Target, figure, row};

const NODES: usize = 5000;

/// A node with a status of about the size that a kubelet reports.
fn peer(n: usize) -> Value {
    let (high, low) = (1 + n / 256, n % 256);
    let cidrs = [format!("10.{high}.{low}.0/24"), format!("fd00:0:0:{:x}::/64", 0x1000 + n)];
    let addresses = [format!("198.19.{high}.{low}"), format!("2001:db8::1:{n:x}")];
    merge(node_of(n, &[&cidrs[0], &cidrs[1]], &[&addresses[0], &addresses[1]]), json!({"status": {"images": images()}}))
}

pub async fn run() -> Result<()> {
    let bed = Testbed::start(Setup { crds: &[], durable: true, ..Setup::default() }).await?;
    bed.release("install", &Nodes::values()).await?;
    let nodes = Nodes::start(&bed).await?;
    nodes.add(1).await?;
    each(2..=NODES, async |n| bed.api.create(&peer(n)).await.map(drop)).await?;

    let (mut times, mut agent, wanted) = (Vec::new(), None, 2 * (NODES - 1));
    for _ in 0..RUNS {
        drop(agent.take());
        nodes.run("node-1", "ip route flush proto 183; ip -6 route flush proto 183").await?;
        let started = Instant::now();
        agent = Some(nodes.start_agent(1).await?);
        let converged = async || {
            ensure!(nodes.get(1, "/readyz").await?.contains("200 OK") && nodes.routes(1).await?.len() == wanted);
            Ok(())
        };
        eventually("the table has every route", converged).await?;
        times.push(started.elapsed().as_secs_f64());
    }
    figure("From the agent's start to 9,998 routes, s", &times, Target::AtMost(5.0));

    let mut times = Vec::new();
    for node in (1..=RUNS).map(|nth| peer(NODES + nth)) {
        let (started, cidr) = (Instant::now(), node["spec"]["podCIDRs"][0].as_str().unwrap_or_default());
        bed.api.create(&node).await?;
        eventually("the new node has a route", async || {
            nodes.run("node-1", &format!("ip route get {}", cidr.replace(".0/24", ".2"))).await
        })
        .await?;
        times.push(started.elapsed().as_secs_f64());
    }
    figure("From one more node's create to its route, s", &times, Target::AtMost(1.0));
    row(
        "The agent's peak memory, MiB",
        agent.context("no agent")?.memory("VmHWM")? as f64 / 1024.0,
        Target::None,
        "once",
    );
    Ok(())
}
