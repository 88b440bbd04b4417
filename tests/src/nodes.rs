//! Nodes as network namespaces on a bridge, inside a sandbox. Each has one pod, and can run the chart's route agent.
//!
//! Node N has the addresses 198.18.0.N and 2001:db8::N. Its pod has 10.0.N.2 and fd00:0:0:N::2.

use std::process::Command;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::fixtures::node;
use crate::{NAMESPACE, Process, Sandbox, Testbed, eventually, merge, output, tools};

/// The Node `node-N`, with these pod CIDRs and addresses.
pub fn node_of(nth: usize, cidrs: &[&str], addresses: &[&str]) -> Value {
    let addresses = Value::from_iter(addresses.iter().map(|address| json!({"type": "InternalIP", "address": address})));
    merge(node(&format!("node-{nth}")), json!({"spec": {"podCIDRs": cidrs}, "status": {"addresses": addresses}}))
}

pub struct Nodes<'a> {
    bed: &'a Testbed,
    relays: Mutex<Vec<Process>>,
    sandbox: Sandbox,
}

impl<'a> Nodes<'a> {
    /// Chart values that turn the agent on for these nodes.
    pub fn values() -> Value {
        json!({"routes": {"enabled": true, "clusterCIDRs": ["10.0.0.0/8", "fd00::/48"], "nodeCondition": true}})
    }

    pub async fn start(bed: &'a Testbed) -> Result<Self> {
        let sandbox = Sandbox::start(bed.directory()).await?;
        sandbox.run("ip link add lan up type bridge").await?;
        let mut relay = Command::new(tools::built("relay")?);
        relay.arg(bed.directory().join("api.sock")).arg(bed.url().trim_start_matches("https://"));
        let relays = Mutex::new(vec![Process::start(&mut relay, bed.directory().join("relay.log"))?]);
        Ok(Self { bed, relays, sandbox })
    }

    fn enter(&self, namespace: &str, inner: &Command) -> Result<Command> {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", namespace]).arg(inner.get_program()).args(inner.get_args());
        self.sandbox.enter(command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?)))))
    }

    /// Runs a script in the namespace `node-N` or `pod-N`.
    pub async fn run(&self, namespace: &str, script: &str) -> Result<String> {
        output(self.enter(namespace, Command::new("bash").args(["-ec", script]))?, "").await
    }

    /// Makes a node's namespaces, and its Node.
    pub async fn add(&self, n: usize) -> Result<Value> {
        let (node, pod) = (format!("node-{n}"), format!("pod-{n}"));
        self.sandbox.run(&format!("ip netns add {node}; ip netns add {pod}; ip link add {node} master lan up type veth peer name eth0 netns {node}")).await?;
        let script = format!(
            "cd /proc/sys/net; echo 0 | tee ipv6/conf/*/accept_dad; echo 1 | tee ipv4/ip_forward ipv6/conf/all/{{forwarding,keep_addr_on_down}}
             ip link set lo up; ip link set eth0 up; ip link add pod up type veth peer name eth0 netns {pod}
             ip addr add 198.18.0.{n}/15 dev eth0; ip addr add 2001:db8::{n}/64 dev eth0 nodad
             ip addr add 10.0.{n}.1/24 dev pod; ip addr add fd00:0:0:{n}::1/64 dev pod nodad"
        );
        self.run(&node, &script).await?;
        let script = format!(
            "ip link set eth0 up; ip addr add 10.0.{n}.2/24 dev eth0; ip addr add fd00:0:0:{n}::2/64 dev eth0 nodad
             ip route add default via 10.0.{n}.1; ip -6 route add default via fd00:0:0:{n}::1"
        );
        self.run(&pod, &script).await?;
        let (mut relay, api) = (Command::new(tools::built("relay")?), self.bed.url().trim_start_matches("https://"));
        relay.arg(api).arg(self.bed.directory().join("api.sock"));
        self.relays
            .lock()
            .push(Process::start(&mut self.enter(&node, &relay)?, self.bed.directory().join("relay.log"))?);
        let reachable = async || self.run(&node, &format!("exec 3<>/dev/tcp/{}", api.replace(':', "/"))).await;
        eventually("the node's relay listens", reachable).await?;
        let (cidrs, addresses) = (
            [format!("10.0.{n}.0/24"), format!("fd00:0:0:{n}::/64")],
            [format!("198.18.0.{n}"), format!("2001:db8::{n}")],
        );
        self.bed.api.create(&node_of(n, &[&cidrs[0], &cidrs[1]], &[&addresses[0], &addresses[1]])).await
    }

    /// The DaemonSet's own command on a node, with more arguments.
    pub async fn agent_command(&self, n: usize, more: &[&str]) -> Result<Command> {
        let (bed, node) = (self.bed, format!("node-{n}"));
        let template = bed.api.get("daemonsets", NAMESPACE, "berth-routes").await?["spec"]["template"].take();
        let root = bed.directory().join(&node);
        self.enter(&node, bed.command_for(&template, &root, "127.0.0.1", &node, bed.url()).await?.args(more))
    }

    pub async fn start_agent(&self, n: usize) -> Result<Process> {
        Process::start(
            &mut self.agent_command(n, &[]).await?,
            self.bed.directory().join(format!("berth-routes-{n}.log")),
        )
    }

    /// A page of an agent's admin port, with its status line.
    pub async fn get(&self, n: usize, path: &str) -> Result<String> {
        let script = format!("exec 3<>/dev/tcp/127.0.0.1/9465; printf 'GET {path} HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3");
        self.run(&format!("node-{n}"), &script).await
    }

    /// Berth's routes on a node, each as `DESTINATION via GATEWAY`.
    pub async fn routes(&self, n: usize) -> Result<Vec<String>> {
        let text = self.run(&format!("node-{n}"), "ip route show proto 183; ip -6 route show proto 183").await?;
        text.lines().map(|line| Ok(line.split(" dev ").next().context("an empty line")?.to_owned())).collect()
    }

    /// Checks that packets of both families pass between two pods.
    pub async fn reach(&self, from: usize, to: usize) -> Result<()> {
        for address in [format!("10.0.{to}.2"), format!("fd00:0:0:{to}::2")] {
            self.sandbox.reach(&format!("pod-{from}"), &format!("pod-{to}"), &address).await?;
        }
        Ok(())
    }

    pub async fn await_reach(&self, from: usize, to: usize) -> Result<()> {
        eventually(&format!("pod {from} reaches pod {to}"), async || self.reach(from, to).await).await
    }
}
