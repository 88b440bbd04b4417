//! One scenario's namespace: what a user does in it, and what must hold when it ends.

use std::collections::BTreeSet;
use std::fmt::Debug;

use sha2::{Digest, Sha256};

use super::handler::launcher_of;
use super::scenarios::Scenario;
use super::wire::{Link, Links, Wire, static_network};
use super::{is_deleted, text, uid_of, vmi_of};
use crate::api;
use crate::harness::*;

/// As `assert_eq`, but the other scenarios go on.
pub fn same<A: Debug + PartialEq<B>, B: Debug>(what: &str, actual: A, expected: B) -> Result<()> {
    ensure!(actual == expected, "{what}: expected {expected:?}, got {actual:?}");
    Ok(())
}

/// What KubeVirt calls a guest's secondary interface in its launcher pod.
pub fn pod_interface(name: &str) -> String {
    format!("pod{:.11}", format!("{:x}", Sha256::digest(name)))
}

pub struct Scene<'a> {
    pub bed: &'a Testbed,
    pub wire: &'a Wire,
    pub namespace: &'a str,
}

impl<'a> Scene<'a> {
    pub fn new(bed: &'a Testbed, wire: &'a Wire, namespace: &'a str) -> Self {
        Self { bed, wire, namespace }
    }

    /// Runs a scenario, checks the wire and the ledger, and leaves the cluster empty for the next one.
    pub async fn play(&self, scenario: Scenario) -> Result<()> {
        let namespace = self.bed.api.create(&namespace(self.namespace, json!({}))).await?;
        let outcomes = [
            scenario(self).await,
            self.wire.look_for_duplicates().await,
            audit(self.bed).await,
            self.clear().await.context("after deleting everything"),
            // Last, because a pod that was admitted by mistake may get its interfaces only now.
            self.wire.check_no_duplicates(),
        ];
        let mut problems: Vec<_> =
            outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
        if !problems.is_empty() {
            let events = self.list("events").await?;
            let warnings = events.iter().filter(|event| event["type"] == "Warning");
            let show = |event: &Value| format!("Event {}: {}", text(&event["reason"]), text(&event["message"]));
            problems.extend(warnings.map(show).collect::<BTreeSet<_>>());
        }
        self.bed.api.delete(&namespace).await?;
        ensure!(problems.is_empty(), "{}", problems.join("\n"));
        Ok(())
    }

    async fn clear(&self) -> Result<()> {
        let delete_all =
            async |kind, namespace| self.bed.api.call("DELETE", &api::path(kind, namespace)?, None).await?.object();
        let emptied = async || {
            // Whatever makes others comes first.
            for kind in
                ["clones", "restores", "virtualmachinepools", "virtualmachines", "virtualmachineinstances", "pods"]
            {
                if !self.list(kind).await?.is_empty() {
                    delete_all(kind, self.namespace).await?;
                    anyhow::bail!("{kind} are left");
                }
            }
            same("pods with interfaces", self.wire.pods().await.len(), 0)
        };
        let freed = async {
            eventually("the workloads are gone", emptied).await?;
            self.bed.await_empty().await
        };
        let freed = freed.await;
        delete_all("ippools", "").await?;
        delete_all("domainpools", "").await?;
        delete_all("networks", "kube-system").await?;
        freed
    }

    pub async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        self.bed.api.list(kind, self.namespace).await
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.bed.api.get(kind, self.namespace, name).await
    }

    pub async fn try_create(&self, object: Value) -> Result<Reply> {
        self.bed.api.try_create(&within(self.namespace, object)).await
    }

    pub async fn create(&self, object: Value) -> Result<Value> {
        self.try_create(object).await?.object()
    }

    /// Creates an object of one of the kinds that the testbed knows.
    pub async fn add(&self, kind: &str, name: &str, spec: Value) -> Result<Value> {
        self.create(object(kind, name, spec)?).await
    }

    /// A network of a space, with a pool for each range. Its bridge is `SPACE-NAME`.
    pub async fn add_network(&self, space: &str, name: &str, ranges: &[&str]) -> Result<()> {
        let capabilities = json!({"capabilities": {"ips": true, "mac": true}});
        let config = merge(static_network(&format!("{space}-{name}")), capabilities);
        self.add("networks", name, json!({"config": config.to_string()})).await?;
        for range in ranges {
            self.add_pool(name, range, json!({"space": space})).await?;
        }
        Ok(())
    }

    /// A pool for a network of this namespace. Its subnet is a /24 or a /64.
    pub async fn add_pool(&self, network: &str, range: &str, more: Value) -> Result<Value> {
        let (family, prefix) = if range.contains(':') { (6, 64) } else { (4, 24) };
        let spec = json!({"networks": [format!("{}/{network}", self.namespace)], "prefix": prefix});
        self.bed.add_pool(&ip_pool(&format!("{}-{network}-{family}", self.namespace), range, merge(spec, more))).await
    }

    /// Creates a pod with this Multus annotation, and waits until it has its interfaces.
    pub async fn run_pod(&self, name: &str, networks: &str) -> Result<Value> {
        self.await_status(&self.create(pod(name, networks)).await?, "phase", "Running").await
    }

    pub async fn await_status(&self, object: &Value, field: &str, value: impl Into<Value>) -> Result<Value> {
        let value = value.into();
        let reached = async || {
            let now = self.bed.api.reread(object).await?.object()?;
            ensure!(now["status"][field] == value, "its status is {}", now["status"]);
            Ok(now)
        };
        eventually(&format!("{} {} has {field} {value}", text(&object["kind"]), name_of(object)), reached).await
    }

    /// Waits until a VM runs in one launcher pod alone, which is not `former`, and returns that pod.
    pub async fn await_launcher(&self, vm: &Value, former: Option<&Value>) -> Result<Value> {
        let running = async || {
            let (vmi, pods) = (self.get("virtualmachineinstances", name_of(vm)).await?, self.list("pods").await?);
            ensure!(vmi["status"]["phase"] == "Running" && !is_deleted(&vmi), "its VMI has {}", vmi["status"]);
            let pod = launcher_of(&vmi, &pods).context("it has no launcher")?;
            ensure!(former.is_none_or(|former| uid_of(former) != uid_of(pod)), "it has not moved: {}", vmi["status"]);
            let mut interfaces = items_or_empty(&vmi["status"]["interfaces"]);
            ensure!(
                interfaces.all(|interface| text(&interface["infoSource"]).contains("domain")),
                "it has {}",
                vmi["status"]
            );
            let attached = self.wire.pods().await;
            same("its launchers", attached.iter().filter(|other| vmi_of(other) == vmi_of(pod)).count(), 1)?;
            Ok(pod.clone())
        };
        // KubeVirt waits up to half a minute for a hot-plug in place, before it migrates.
        eventually_within(90, &format!("{} runs in a new launcher", name_of(vm)), running).await
    }

    /// Returns the launcher pod.
    pub async fn start(&self, vm: &Value) -> Result<Value> {
        self.bed.api.patch(vm, &json!({"spec": {"runStrategy": "Always"}})).await?;
        self.await_launcher(vm, None).await
    }

    pub async fn stop(&self, vm: &Value) -> Result<()> {
        let vmi = self.get("virtualmachineinstances", name_of(vm)).await?;
        self.bed.api.patch(vm, &json!({"spec": {"runStrategy": "Halted"}})).await?;
        await_gone(self.bed, &vmi).await
    }

    /// Returns the target pod.
    pub async fn migrate(&self, vm: &Value) -> Result<Value> {
        let source = self.await_launcher(vm, None).await?;
        let migration = self.add("migrations", "move-", json!({"vmiName": name_of(vm)})).await?;
        self.await_status(&migration, "phase", "Succeeded").await?;
        self.await_launcher(vm, Some(&source)).await
    }

    pub async fn link(&self, pod: &Value, name: &str) -> Result<Link> {
        let mut links = self.wire.links(pod).await?;
        links.remove(name).with_context(|| format!("{} has no {name}, only {links:?}", name_of(pod)))
    }

    /// Checks that a launcher's secondary interfaces are exactly the VM's, each on its network and with its values.
    pub async fn check_launcher(&self, vm: &Value, launcher: &Value) -> Result<()> {
        let (template, mut expected) = (&vm["spec"]["template"], Links::new());
        let given: Value = serde_json::from_str(text(&template["metadata"]["annotations"]["berth.dev/ips"]))
            .context("the VM has no addresses")?;
        for (interface, network) in items_or_empty(&template["spec"]["domain"]["devices"]["interfaces"])
            .zip(items_or_empty(&template["spec"]["networks"]))
        {
            let Some(network) = network["multus"]["networkName"].as_str() else { continue };
            let config: Value = serde_json::from_str(text(&self.get("networks", network).await?["spec"]["config"]))?;
            let (name, mac) = (text(&interface["name"]), text(&interface["macAddress"]).replace('-', ":"));
            let ips = sorted(items_or_empty(&given[name]).map(|ip| text(ip).to_owned()));
            expected.insert(pod_interface(name), Link { bridge: text(&config["bridge"]).to_owned(), mac, ips });
        }
        let mut links = self.wire.links(launcher).await?;
        links.remove("eth0");
        same(&format!("the interfaces of {}", name_of(launcher)), links, expected)
    }
}
