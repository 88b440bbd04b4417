//! Pods' network namespaces, which Multus fills inside a sandbox, and what their interfaces really have.
//!
//! Each network is a bridge named `SPACE-NETWORK`, so the kernel alone tells where an address has to be unique.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use super::directory::Directory;
use super::{install, text, uid_of, vmi_of};
use crate::harness::*;

/// An interface in a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub bridge: String,
    pub mac: String,
    /// With their prefix lengths, in order of text.
    pub ips: Vec<String>,
}

pub type Links = BTreeMap<String, Link>;

impl Link {
    pub fn bare_ips(&self) -> impl Iterator<Item = &str> {
        self.ips.iter().filter_map(|ip| ip.split('/').next())
    }

    fn values(&self) -> impl Iterator<Item = String> {
        let space = self.bridge.split('-').next().unwrap_or_default();
        self.bare_ips().map(move |ip| format!("{ip} of the space {space}")).chain([self.mac.clone()])
    }
}

/// The configuration of a network that takes its addresses from the pod's annotation.
pub fn static_network(bridge: &str) -> Value {
    json!({"cniVersion": "1.0.0", "name": bridge, "type": "bridge", "bridge": bridge, "ipam": {"type": "static"}})
}

pub struct Wire {
    multus: PathBuf,
    config: Value,
    /// The pods that have a namespace, by UID. The lock is held while one is made or removed.
    pods: tokio::sync::Mutex<BTreeMap<String, Value>>,
    next_host: AtomicU32,
    duplicates: parking_lot::Mutex<BTreeSet<String>>,
    _relays: [Process; 2],
    sandbox: Sandbox,
}

impl Wire {
    pub async fn start(bed: &Testbed, directory: &Directory) -> Result<Self> {
        let sandbox = Sandbox::start(bed.directory()).await.context("the suite needs network namespaces")?;
        sandbox.run("ip link set lo up").await?;
        let (api, socket) = (bed.url().trim_start_matches("https://"), bed.directory().join("api.sock"));
        let (relay, log) = (tools::built("relay")?, bed.directory().join("relay.log"));
        let relays = [
            Process::start(Command::new(&relay).arg(&socket).arg(api), log.clone())?,
            Process::start(&mut sandbox.enter(Command::new(&relay).arg(api).arg(&socket))?, log)?,
        ];
        let state = bed.directory().join("multus");
        let config = json!({
            "cniVersion": "1.0.0", "name": "multus", "type": "multus", "cniDir": state, "confDir": state,
            "binDir": tools::path("bridge")?.parent(),
            "kubeconfig": install::kubeconfig(bed, "kube-system", "multus", None).await?,
        });
        Ok(Self {
            multus: directory.path.join("multus"),
            config,
            pods: Default::default(),
            next_host: AtomicU32::new(2),
            duplicates: Default::default(),
            _relays: relays,
            sandbox,
        })
    }

    /// What Multus says of itself, and where the plugins are from, which do not know their version.
    pub async fn versions(&self) -> Result<String> {
        let multus = output(self.sandbox.enter(Command::new(&self.multus).arg("--version"))?, "").await?;
        Ok(format!("{}\nCNI plugins from {}", multus.trim(), text(&self.config["binDir"])))
    }

    /// Calls Multus as a container runtime does. The cluster network gives an address and no default route.
    async fn cni(&self, verb: &str, pod: &Value) -> Result<()> {
        let host = self.next_host.fetch_add(1, Ordering::Relaxed);
        let address = format!("10.244.{}.{}/16", host >> 8, host & 0xff);
        let cluster = merge(static_network("cluster-pods"), json!({"ipam": {"addresses": [{"address": address}]}}));
        let (uid, name, namespace) = (uid_of(pod), name_of(pod), text(&pod["metadata"]["namespace"]));
        let arguments = format!("IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={name};K8S_POD_UID={uid}");
        let mut command = Command::new(&self.multus);
        command.envs([
            ("CNI_COMMAND", verb),
            ("CNI_CONTAINERID", uid),
            ("CNI_NETNS", &format!("/run/netns/{uid}")),
            ("CNI_IFNAME", "eth0"),
            ("CNI_PATH", &format!("{}:{}", text(&self.config["binDir"]), self.multus.with_file_name("").display())),
            ("CNI_ARGS", &arguments),
        ]);
        let config = merge(self.config.clone(), json!({"delegates": [cluster]}));
        output(self.sandbox.enter(&command)?, &config.to_string()).await.map(drop)
    }

    /// Makes a pod's namespace and interfaces, unless it has them.
    pub async fn attach(&self, pod: &Value) -> Result<()> {
        let (mut pods, uid) = (self.pods.lock().await, uid_of(pod));
        if pods.contains_key(uid) {
            return Ok(());
        }
        self.sandbox.run(&format!("ip netns add {uid}")).await?;
        if let Err(error) = self.cni("ADD", pod).await {
            return self.sandbox.run(&format!("ip netns delete {uid}")).await.and(Err(error));
        }
        pods.insert(uid.to_owned(), pod.clone());
        Ok(())
    }

    pub async fn detach(&self, pod: &Value) -> Result<()> {
        let (mut pods, uid) = (self.pods.lock().await, uid_of(pod));
        if pods.contains_key(uid) {
            self.cni("DEL", pod).await?;
            self.sandbox.run(&format!("ip netns delete {uid}")).await?;
            pods.remove(uid);
        }
        Ok(())
    }

    /// The pods that have interfaces, as they were when they got them.
    pub async fn pods(&self) -> Vec<Value> {
        self.pods.lock().await.values().cloned().collect()
    }

    /// Runs a command line in a pod's namespace.
    pub async fn run(&self, pod: &Value, command: &str) -> Result<String> {
        self.sandbox.run(&format!("ip netns exec {} {command}", uid_of(pod))).await
    }

    /// Runs a script outside any pod. No pod's interfaces are made or compared meanwhile, so it may add its own.
    pub async fn run_script(&self, script: &str) -> Result<String> {
        let _pods = self.pods.lock().await;
        self.sandbox.run(script).await
    }

    /// Checks that one pod can connect to an address of another.
    pub async fn reach(&self, from: &Value, to: &Value, address: &str) -> Result<()> {
        self.sandbox.reach(uid_of(from), uid_of(to), address).await
    }

    pub async fn links(&self, pod: &Value) -> Result<Links> {
        let veths: Value = serde_json::from_str(&self.run(pod, "ip -j addr show type veth").await?)?;
        let ports: Value = serde_json::from_str(&self.sandbox.run("ip -j link show type veth").await?)?;
        let link = |link: &Value| {
            let port = items_or_empty(&ports)
                .find(|port| port["ifindex"] == link["link_index"])
                .context("a veth has no peer")?;
            let global = items_or_empty(&link["addr_info"]).filter(|ip| ip["scope"] == "global");
            let ips = sorted(global.map(|ip| format!("{}/{}", text(&ip["local"]), ip["prefixlen"])));
            let (bridge, mac) = (text(&port["master"]).to_owned(), text(&link["address"]).to_owned());
            Ok((text(&link["ifname"]).to_owned(), Link { bridge, mac, ips }))
        };
        items_or_empty(&veths).filter(|link| link["ifname"].is_string()).map(link).collect()
    }

    /// The gateways of a pod's default routes, IPv4 first.
    pub async fn gateways(&self, pod: &Value) -> Result<Vec<String>> {
        let mut gateways = Vec::new();
        for family in [4, 6] {
            let routes: Value =
                serde_json::from_str(&self.run(pod, &format!("ip -j -{family} route show default")).await?)?;
            gateways.extend(items_or_empty(&routes).map(|route| text(&route["gateway"]).to_owned()));
        }
        Ok(gateways)
    }

    /// Reads every interface, and remembers each value that is on two.
    pub async fn look_for_duplicates(&self) -> Result<()> {
        let (pods, mut first) = (self.pods.lock().await, BTreeMap::new());
        for pod in pods.values() {
            for (name, link) in self.links(pod).await? {
                for value in link.values() {
                    let Some((other, its_name)) = first.insert(value.clone(), (pod, name.clone())) else { continue };
                    let migrating = vmi_of(pod).is_some() && vmi_of(pod) == vmi_of(other) && name == its_name;
                    let found =
                        format!("{value} is on {name} of {} and {its_name} of {}", name_of(pod), name_of(other));
                    self.duplicates.lock().extend((!migrating).then_some(found));
                }
            }
        }
        Ok(())
    }

    /// Fails if a duplicate has been found since the last call.
    pub fn check_no_duplicates(&self) -> Result<()> {
        let found = Vec::from_iter(std::mem::take(&mut *self.duplicates.lock()));
        ensure!(found.is_empty(), "{}", found.join("\n"));
        Ok(())
    }
}
