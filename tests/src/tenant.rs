//! A user with rights in one namespace, and the worst that such a user can bring.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::fixtures::{MULTUS, annotated, metadata, namespace, plain_pod, pod, quota, vm, wide_vm, within};
use crate::{Api, Connection, Pod, Reply, Testbed, eventually, merge};

pub const CALICO: &str = "cni.projectcalico.org/ipAddrs";
pub const KUBE_OVN: &str = "ovn.kubernetes.io/ip_address";

#[derive(Clone)]
pub struct Tenant {
    pub api: Api,
    pub name: &'static str,
}

impl Testbed {
    /// Makes a namespace with the label `tenant=NAME`, and a user who may edit the workloads in it.
    pub async fn tenant(&self, name: &'static str) -> Result<Tenant> {
        let rbac = |kind: &str, more: Value| {
            let object =
                json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata(name)});
            within(name, merge(object, more))
        };
        let resources = ["pods", "configmaps", "replicasets", "statefulsets", "virtualmachines"];
        let rule = json!({"apiGroups": ["", "apps", "kubevirt.io"], "resources": resources, "verbs": ["*"]});
        let binding = json!({"roleRef": {"kind": "Role", "name": name}, "subjects": [{"kind": "User", "name": name}]});
        let labelled = namespace(name, json!({"tenant": name}));
        for object in [labelled, rbac("Role", json!({"rules": [rule]})), rbac("RoleBinding", binding)] {
            self.api.create(&object).await?;
        }
        let tenant = Tenant { api: self.api.as_plain_user(name), name };
        eventually("the tenant has its rights", async || tenant.api.list("pods", name).await).await?;
        Ok(tenant)
    }

    /// Gives a namespace a quota that is used up, with no controller manager to count it. Returns the quota.
    pub async fn use_up_quota(&self, namespace: &str, hard: Value) -> Result<Value> {
        let quota = self.api.create(&within(namespace, quota("none", &hard))).await?;
        self.api.set_status(&quota, json!({"hard": hard, "used": hard})).await
    }

    /// Has the API server refuse every further pod of the tenant's. It takes the controller manager.
    pub async fn forbid_pods(&self, tenant: &Tenant) -> Result<()> {
        self.api.create(&within(tenant.name, quota("no-pods", &json!({"pods": "0"})))).await?;
        let refused = async || tenant.dry_run(&plain_pod("probe")).await?.refused(403, "exceeded quota");
        eventually("the quota is in force", refused).await
    }

    /// Opens more connections to a webhook's ports than there is room for, which say nothing, and 40 uploads that never end.
    pub async fn crowd(&self, webhook: &Pod) -> Result<(Vec<TcpStream>, Vec<Connection>)> {
        let (caller, mut silent) = (self.caller().await?, Vec::new());
        for (port, count) in [("https", 1100), ("metrics", 100)] {
            for _ in 0..count {
                silent.push(TcpStream::connect(webhook.port(port)?).await?);
            }
        }
        let mut stalled = try_join_all((0..40).map(|_| caller.connect(webhook))).await?;
        try_join_all(stalled.iter_mut().map(|connection| connection.stall(8 << 20, 40 << 10))).await?;
        Ok((silent, stalled))
    }
}

impl Tenant {
    /// One attempt.
    pub async fn post(&self, object: &Value) -> Result<Reply> {
        self.api.post(&within(self.name, object.clone()), "").await
    }

    pub async fn dry_run(&self, object: &Value) -> Result<Reply> {
        self.api.dry_run(&within(self.name, object.clone())).await
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        self.api.create(&within(self.name, object.clone())).await
    }
}

/// The addresses from 10.NET.0.1 on.
pub fn addresses(net: u8, count: u32) -> Vec<String> {
    (1..=count)
        .map(|nth| std::net::Ipv4Addr::from_bits(0x0a00_0000 + (u32::from(net) << 16) + nth).to_string())
        .collect()
}

/// Objects that are over a limit, each with what its refusal says.
pub fn oversized() -> Vec<(Value, &'static str)> {
    let requests = json!({"n1": vec!["10.0.0.1"; 10_000]}).to_string();
    let terms = json!([{"matchExpressions": vec![json!({"key": "a", "operator": "Exists"}); 9000]}]);
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    let hiding = annotated(plain_pod("many"), "cni.projectcalico.org/hwAddr", "02:b7:00:00:00:00");
    vec![
        (
            annotated(vm("many", &["n1"; 2000]), "berth.dev/request-ips", &requests),
            "2000 interfaces are more than the 256 allowed",
        ),
        (
            annotated(vm("many", &["n1"; 256]), "berth.dev/request-ips", &requests),
            "10000 addresses are more than the 16",
        ),
        (pod("many", &vec!["a"; 125_000].join(",")), "has more than the 16384 items allowed"),
        (
            annotated(plain_pod("many"), KUBE_OVN, &addresses(0, 200_000).join(",")),
            "is longer than the 256 KiB allowed",
        ),
        (merge(hiding, json!({"spec": {"affinity": affinity}})), "one of its fields is longer"),
    ]
}

/// A pod that Kubernetes stores, with 22,000 addresses in Kube-OVN's annotation.
pub fn crammed(name: &str) -> Value {
    annotated(plain_pod(name), KUBE_OVN, &addresses(0, 22_000).join(","))
}

/// An ordinary pod of 1.4 MB.
pub fn bulky(name: &str) -> Value {
    let container = json!({"name": "main", "image": "none", "args": ["x".repeat(1_400_000)]});
    merge(plain_pod(name), json!({"spec": {"containers": [container]}}))
}

/// A VM with 256 MACs that lie outside every pool, each in a Block of its own.
pub fn scattered(name: &str, round: u16) -> Value {
    let mut vm = wide_vm(name, 256);
    let spec = &mut vm["spec"]["template"]["spec"];
    for nth in 0..256 {
        let mac = format!("06:{:02x}:{:02x}:{nth:02x}:00:01", round >> 8, round & 0xff);
        spec["domain"]["devices"]["interfaces"][nth]["macAddress"] = mac.into();
        spec["networks"][nth]["multus"]["networkName"] = "unserved".into();
    }
    vm
}

/// A ReplicaSet whose pods are on this network.
pub fn replica_set(name: &str, replicas: u32, network: &str) -> Value {
    let template = json!({
        "metadata": {"labels": {"app": name}, "annotations": {MULTUS: network}}, "spec": plain_pod(name)["spec"],
    });
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata(name), "spec": spec})
}

/// A process's peak memory, in MiB.
pub fn peak(pod: &Pod) -> Result<u64> {
    Ok(pod.process.memory("VmHWM")? >> 10)
}

pub fn peak_under(pod: &Pod, limit: u64) -> Result<()> {
    let peak = peak(pod)?;
    ensure!(peak < limit, "the {} has taken {peak} MiB", pod.component);
    Ok(())
}
