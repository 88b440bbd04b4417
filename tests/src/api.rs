//! A plain client for tests, which shares no code with Berth's own.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::client::Body;
use serde_json::Value;

use crate::fixtures::{items, text};

pub(crate) struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub kind: &'static str,
}

/// The name that tests use, then the group, version, plural and kind.
const KINDS: &str = "
    namespaces - v1 namespaces Namespace
    pods - v1 pods Pod
    nodes - v1 nodes Node
    events - v1 events Event
    secrets - v1 secrets Secret
    services - v1 services Service
    configmaps - v1 configmaps ConfigMap
    serviceaccounts - v1 serviceaccounts ServiceAccount
    resourcequotas - v1 resourcequotas ResourceQuota
    persistentvolumes - v1 persistentvolumes PersistentVolume
    persistentvolumeclaims - v1 persistentvolumeclaims PersistentVolumeClaim
    deployments apps v1 deployments Deployment
    daemonsets apps v1 daemonsets DaemonSet
    statefulsets apps v1 statefulsets StatefulSet
    replicasets apps v1 replicasets ReplicaSet
    roles rbac.authorization.k8s.io v1 roles Role
    rolebindings rbac.authorization.k8s.io v1 rolebindings RoleBinding
    leases coordination.k8s.io v1 leases Lease
    clusterroles rbac.authorization.k8s.io v1 clusterroles ClusterRole
    clusterrolebindings rbac.authorization.k8s.io v1 clusterrolebindings ClusterRoleBinding
    crds apiextensions.k8s.io v1 customresourcedefinitions CustomResourceDefinition
    mutators admissionregistration.k8s.io v1 mutatingwebhookconfigurations MutatingWebhookConfiguration
    validators admissionregistration.k8s.io v1 validatingwebhookconfigurations ValidatingWebhookConfiguration
    macpools berth.dev v1 macpools MacPool
    ippools berth.dev v1 ippools IpPool
    domainpools berth.dev v1 domainpools DomainPool
    blocks berth.dev v1 blocks Block
    addressreservations berth.dev v1 addressreservations AddressReservation
    virtualmachines kubevirt.io v1 virtualmachines VirtualMachine
    virtualmachineinstances kubevirt.io v1 virtualmachineinstances VirtualMachineInstance
    kubevirts kubevirt.io v1 kubevirts KubeVirt
    migrations kubevirt.io v1 virtualmachineinstancemigrations VirtualMachineInstanceMigration
    clones clone.kubevirt.io v1beta1 virtualmachineclones VirtualMachineClone
    snapshots snapshot.kubevirt.io v1beta1 virtualmachinesnapshots VirtualMachineSnapshot
    restores snapshot.kubevirt.io v1beta1 virtualmachinerestores VirtualMachineRestore
    virtualmachinepools pool.kubevirt.io v1beta1 virtualmachinepools VirtualMachinePool
    instancetypes instancetype.kubevirt.io v1beta1 virtualmachineinstancetypes VirtualMachineInstancetype
    clusterinstancetypes instancetype.kubevirt.io v1beta1 virtualmachineclusterinstancetypes VirtualMachineClusterInstancetype
    preferences instancetype.kubevirt.io v1beta1 virtualmachinepreferences VirtualMachinePreference
    networks k8s.cni.cncf.io v1 network-attachment-definitions NetworkAttachmentDefinition
    whereabouts whereabouts.cni.cncf.io v1alpha1 ippools IPPool
    certificates cert-manager.io v1 certificates Certificate
    issuers cert-manager.io v1 issuers Issuer
    servicemonitors monitoring.coreos.com v1 servicemonitors ServiceMonitor
    prometheusrules monitoring.coreos.com v1 prometheusrules PrometheusRule
    clusters cluster.x-k8s.io v1beta2 clusters Cluster
    machines cluster.x-k8s.io v1beta2 machines Machine
    clusters.v1beta1 cluster.x-k8s.io v1beta1 clusters Cluster
    machines.v1beta1 cluster.x-k8s.io v1beta1 machines Machine
    ipaddressclaims ipam.cluster.x-k8s.io v1beta2 ipaddressclaims IPAddressClaim
    ipaddresses ipam.cluster.x-k8s.io v1beta2 ipaddresses IPAddress
    cloudstackmachines infrastructure.cluster.x-k8s.io v1beta3 cloudstackmachines CloudStackMachine
    cloudstackclusters infrastructure.cluster.x-k8s.io v1beta3 cloudstackclusters CloudStackCluster
    cloudstackmachinetemplates infrastructure.cluster.x-k8s.io v1beta3 cloudstackmachinetemplates CloudStackMachineTemplate
    cloudstackfailuredomains infrastructure.cluster.x-k8s.io v1beta3 cloudstackfailuredomains CloudStackFailureDomain
    machinedeployments cluster.x-k8s.io v1beta2 machinedeployments MachineDeployment
    machinesets cluster.x-k8s.io v1beta2 machinesets MachineSet
    machinehealthchecks cluster.x-k8s.io v1beta2 machinehealthchecks MachineHealthCheck
    storageclasses storage.k8s.io v1 storageclasses StorageClass
    controllerrevisions apps v1 controllerrevisions ControllerRevision
    certificaterequests cert-manager.io v1 certificaterequests CertificateRequest
    neonmigrations vm.neon.tech v1 virtualmachinemigrations VirtualMachineMigration
    neonvms vm.neon.tech v1 virtualmachines VirtualMachine";

fn kinds() -> impl Iterator<Item = (&'static str, Kind)> {
    KINDS.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, group, version, plural, kind] => {
            Some((name, Kind { group: group.trim_matches('-'), version, plural, kind }))
        }
        _ => None,
    })
}

impl Kind {
    fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version).trim_start_matches('/').to_owned()
    }

    fn path(&self, namespace: &str) -> String {
        let within = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        format!(
            "/{}/{}{within}/{}",
            if self.group.is_empty() { "api" } else { "apis" },
            self.api_version(),
            self.plural
        )
    }
}

pub(crate) fn kind(name: &str) -> Result<Kind> {
    kinds().find(|(key, _)| *key == name).map(|(_, kind)| kind).with_context(|| format!("unknown kind {name}"))
}

pub(crate) fn path(name: &str, namespace: &str) -> Result<String> {
    Ok(kind(name)?.path(namespace))
}

fn collection_of(object: &Value) -> Result<String> {
    let found = kinds().find(|(_, kind)| object["kind"] == kind.kind && object["apiVersion"] == kind.api_version());
    let (_, kind) = found.with_context(|| format!("unknown kind {} {}", object["apiVersion"], object["kind"]))?;
    Ok(kind.path(object["metadata"]["namespace"].as_str().unwrap_or_default()))
}

pub(crate) fn path_of(object: &Value) -> Result<String> {
    Ok(format!(
        "{}/{}",
        collection_of(object)?,
        object["metadata"]["name"].as_str().context("an object without a name")?
    ))
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub code: u16,
    pub body: Value,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn message(&self) -> &str {
        self.body["message"].as_str().or(self.body.as_str()).unwrap_or_default()
    }

    pub fn object(self) -> Result<Value> {
        ensure!(self.code < 300, "{}: {}", self.code, self.message());
        Ok(self.body)
    }

    /// Checks that the request was allowed with this warning, and returns the object.
    pub fn warned(self, words: &str) -> Result<Value> {
        ensure!(self.warnings.concat().contains(words), "expected the warning {words:?}, got {self:?}");
        self.object()
    }

    /// Checks that the request was refused with this code, and for this reason.
    pub fn refused(&self, code: u16, reason: &str) -> Result<()> {
        ensure!(
            self.code == code && self.message().contains(reason),
            "expected {code} {reason:?}, got {} {}",
            self.code,
            self.body
        );
        Ok(())
    }
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// A name to act under, and its group.
    user: Option<(String, &'static str)>,
}

impl Api {
    pub(crate) async fn new(kubeconfig: &Path) -> Result<Self> {
        let file = kube::config::Kubeconfig::read_from(kubeconfig)?;
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await?;
        (config.default_retry, config.proxy_url) = (false, None);
        Ok(Self { client: config.try_into()?, user: None })
    }

    /// For any other server that takes JSON.
    pub(crate) fn at(url: &str) -> Result<Self> {
        Ok(Self { client: kube::Config::new(url.parse()?).try_into()?, user: None })
    }

    /// Acts under another name, still with an administrator's rights.
    pub fn as_user(&self, user: &str) -> Self {
        Self { user: Some((user.to_owned(), "system:masters")), ..self.clone() }
    }

    /// Acts under another name, with only the rights that it has been given.
    pub fn as_plain_user(&self, user: &str) -> Self {
        Self { user: Some((user.to_owned(), "system:authenticated")), ..self.clone() }
    }

    pub fn client(&self) -> &kube::Client {
        &self.client
    }

    /// One request. A PATCH is a JSON patch if its body is a list, an apply if it names its manager, else a merge patch.
    pub async fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Reply> {
        let content = match body {
            Some(Value::Array(_)) if method == "PATCH" => "application/json-patch+json",
            _ if method == "PATCH" && path.contains("fieldManager=") => "application/apply-patch+yaml",
            _ if method == "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let mut request = http::Request::builder().method(method).uri(path).header("content-type", content);
        if let Some((user, group)) = &self.user {
            request = request.header("impersonate-user", user).header("impersonate-group", *group);
        }
        let request = request.body(Body::from(body.map(|body| body.to_string().into_bytes()).unwrap_or_default()))?;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            anyhow::Ok((head, body.collect_bytes().await?))
        };
        let (head, bytes) = tokio::time::timeout(Duration::from_secs(70), exchange).await??;
        let warnings = head
            .headers
            .get_all("warning")
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()).replace("\\\"", "\""));
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Ok(Reply { code: head.status.as_u16(), body, warnings: warnings.collect() })
    }

    /// A request that is made again after a 429, as Kubernetes' own clients do.
    async fn patiently(&self, method: &str, path: &str, body: &Value) -> Result<Reply> {
        for _ in 0..300 {
            match self.call(method, path, Some(body)).await? {
                Reply { code: 429, .. } => tokio::time::sleep(Duration::from_millis(100)).await,
                reply => return Ok(reply),
            }
        }
        self.call(method, path, Some(body)).await
    }

    /// One attempt at a create, with a query such as `?dryRun=All`.
    pub async fn post(&self, object: &Value, query: &str) -> Result<Reply> {
        self.call("POST", &format!("{}{query}", collection_of(object)?), Some(object)).await
    }

    /// It is made again after a 429, since the webhook hears that a pool is Ready a moment after the test does.
    pub async fn dry_run(&self, object: &Value) -> Result<Reply> {
        self.patiently("POST", &format!("{}?dryRun=All", collection_of(object)?), object).await
    }

    pub async fn try_create(&self, object: &Value) -> Result<Reply> {
        self.patiently("POST", &collection_of(object)?, object).await
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        self.try_create(object).await?.object()
    }

    pub async fn try_patch(&self, object: &Value, patch: &Value) -> Result<Reply> {
        self.patiently("PATCH", &path_of(object)?, patch).await
    }

    pub async fn patch(&self, object: &Value, patch: &Value) -> Result<Value> {
        self.try_patch(object, patch).await?.object()
    }

    /// A server-side apply.
    pub async fn apply(&self, manager: &str, object: &Value) -> Result<Value> {
        let path = format!("{}?fieldManager={manager}&force=true", path_of(object)?);
        self.patiently("PATCH", &path, object).await?.object()
    }

    pub async fn set_status(&self, object: &Value, status: Value) -> Result<Value> {
        let patch = serde_json::json!({"status": status});
        match self.patiently("PATCH", &format!("{}/status", path_of(object)?), &patch).await? {
            // The kind has no such subresource.
            Reply { code: 404, .. } => self.patch(object, &patch).await,
            reply => reply.object(),
        }
    }

    /// Deletes at once: no kubelet is there to end a pod.
    pub async fn delete(&self, object: &Value) -> Result<()> {
        self.call("DELETE", &format!("{}?gracePeriodSeconds=0", path_of(object)?), None).await?.object().map(drop)
    }

    pub async fn get(&self, kind: &str, namespace: &str, name: &str) -> Result<Value> {
        self.call("GET", &format!("{}/{name}", path(kind, namespace)?), None).await?.object()
    }

    /// The object as it is now.
    pub async fn reread(&self, object: &Value) -> Result<Reply> {
        self.call("GET", &path_of(object)?, None).await
    }

    pub async fn list(&self, name: &str, namespace: &str) -> Result<Vec<Value>> {
        let mut list = self.call("GET", &path(name, namespace)?, None).await?.object()?;
        let (mut items, kind): (Vec<Value>, _) = (serde_json::from_value(list["items"].take())?, kind(name)?);
        for item in &mut items {
            (item["apiVersion"], item["kind"]) = (kind.api_version().into(), kind.kind.into());
        }
        Ok(items)
    }

    /// The messages of the Events with a reason, about the object of this name.
    pub async fn events(&self, reason: &str, name: &str) -> Result<Vec<String>> {
        let path = format!("/api/v1/events?fieldSelector=reason={reason},involvedObject.name={name}");
        let events = self.call("GET", &path, None).await?.object()?;
        items(&events["items"])?.iter().map(|event| Ok(text(&event["message"])?.to_owned())).collect()
    }
}
