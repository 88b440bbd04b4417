//! Installs the user's manifests and runs KubeVirt's programs, which is virt-operator's job in a real cluster.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use base64::Engine;

use super::directory::Directory;
use super::text;
use crate::api;
use crate::control_plane::write_kubeconfig;
use crate::harness::*;

pub const KUBEVIRT: &str = "kubevirt";
const PORT: u16 = 8443;

/// virt-api does not start unless the API server publishes how it would identify itself as a proxy.
pub fn setup() -> Setup {
    let flags = ["client-ca-file=ca.crt", "allowed-names=front-proxy", "username-headers=X-Remote-User"];
    Setup {
        crds: &[],
        api_server_flags: flags.map(|flag| format!("--requestheader-{flag}")).into(),
        ..Setup::default()
    }
}

pub async fn create(bed: &Testbed, objects: impl Iterator<Item = Value>) -> Result<()> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(objects)});
    bed.kubectl(&["create", "--validate=false", "-f", "-"], &list.to_string()).await.map(drop)
}

/// Only the CRDs and the RBAC: no workload runs here, and the scenarios need no aggregated API.
pub async fn manifests(bed: &Testbed, directory: &Directory) -> Result<()> {
    let wanted = |object: &&Value| {
        ["CustomResourceDefinition", "ServiceAccount"].contains(&text(&object["kind"]))
            || object["apiVersion"] == "rbac.authorization.k8s.io/v1"
    };
    bed.api.create(&namespace(KUBEVIRT, json!({}))).await?;
    create(bed, directory.objects.iter().filter(wanted).cloned()).await?;
    bed.await_crds().await
}

/// Writes a kubeconfig with a ServiceAccount's token, which is bound to the node if there is one.
pub async fn kubeconfig(bed: &Testbed, namespace: &str, account: &str, node: Option<&str>) -> Result<PathBuf> {
    let bound = node.map(|name| json!({"apiVersion": "v1", "kind": "Node", "name": name}));
    let request = json!({"spec": {"expirationSeconds": 86_400, "boundObjectRef": bound}});
    let tokens = format!("{}/{account}/token", api::path("serviceaccounts", namespace)?);
    let token = bed.api.call("POST", &tokens, Some(&request)).await?.object()?;
    let path = bed.directory().join(format!("{account}{}.kubeconfig", node.unwrap_or_default()));
    write_kubeconfig(&path, bed.url(), &bed.directory().join("ca.crt"), text(&token["status"]["token"]), namespace)?;
    Ok(path)
}

async fn configure(bed: &Testbed) -> Result<()> {
    // The first gate needs programs that do not run here, and the second a kubelet's image volumes.
    let developer = json!({"disabledFeatureGates": ["Template", "ImageVolume"]});
    let config = json!({
        "apiVersion": "kubevirt.io/v1", "kind": "KubeVirt", "metadata": {"name": KUBEVIRT, "namespace": KUBEVIRT},
        "spec": {
            "workloadUpdateStrategy": {"workloadUpdateMethods": ["LiveMigrate"]},
            "configuration": {"developerConfiguration": developer},
        },
    });
    let status = json!({"phase": "Deployed", "defaultArchitecture": "amd64"});
    bed.api.set_status(&bed.api.create(&config).await?, status).await?;
    let published = async || bed.api.get("configmaps", "kube-system", "extension-apiserver-authentication").await;
    eventually("the API server publishes its proxy's CA", published).await.map(drop)
}

/// Runs a program as its ServiceAccount. It takes a certificate for each use in `tls`, and listens only at `ip`.
async fn run(
    bed: &Testbed,
    program: PathBuf,
    account: &str,
    ip: Ipv4Addr,
    ca: &TestCa,
    tls: &[&str],
) -> Result<Process> {
    // The program reloads its certificate at every change in that directory.
    let (certificates, (cert, key)) = (bed.directory().join(account), ca.issue(&ip.to_string())?);
    std::fs::create_dir(&certificates)?;
    let mut command = bed.command(&program, &[&format!("--listen={ip}"), &format!("--port={PORT}")]);
    for (part, pem) in [("cert", cert), ("key", key)] {
        let file = certificates.join(part);
        std::fs::write(&file, pem)?;
        command.args(tls.iter().map(|purpose| format!("--{purpose}-{part}-file={}", file.display())));
    }
    let kubeconfig = kubeconfig(bed, KUBEVIRT, account, None).await?;
    command.arg("--kubeconfig").arg(&kubeconfig).env("KUBECONFIG", &kubeconfig).env("TMPDIR", bed.directory());
    Process::start(&mut command, bed.directory().join(format!("{account}.log")))
}

/// Registers virt-api's webhooks at its address, and waits until they are in force.
async fn register(bed: &Testbed, directory: &Directory, url: &str, ca: &TestCa) -> Result<()> {
    let bundle = base64::engine::general_purpose::STANDARD.encode(ca.pem());
    let served = |config: &&Value| {
        items_or_empty(&config["webhooks"]).any(|hook| hook["clientConfig"]["service"]["name"] == "virt-api")
    };
    let redirect = |mut config: Value| {
        for hook in config["webhooks"].as_array_mut().into_iter().flatten() {
            let url = format!("{url}{}", text(&hook["clientConfig"]["service"]["path"]));
            hook["clientConfig"] = json!({"url": url, "caBundle": bundle});
        }
        config
    };
    create(bed, directory.objects.iter().filter(served).cloned().map(redirect)).await?;
    let in_force = async || {
        let tried = bed.api.post(&vm("probe", &["default"]), "?dryRun=All").await?.object()?;
        ensure!(tried["spec"]["template"]["spec"]["architecture"] == "amd64", "a VM gets no defaults");
        bed.api.post(&vm("probe", &["n1", "n1"]), "?dryRun=All").await?.refused(422, "kubevirt.io")
    };
    eventually("the API server calls virt-api", in_force).await
}

pub struct KubeVirt {
    /// As virt-api reports it. virt-controller does not tell its own.
    pub version: String,
    programs: [Process; 2],
}

impl KubeVirt {
    pub async fn start(bed: &Testbed, directory: &Directory) -> Result<Self> {
        configure(bed).await?;
        let (ca, ip, program) = (TestCa::new()?, bed.net.next(), |name| directory.path.join(name));
        let programs = [
            run(bed, program("virt-api"), "kubevirt-apiserver", ip, &ca, &["tls", "handler"]).await?,
            run(bed, program("virt-controller"), "kubevirt-controller", bed.net.next(), &ca, &["prom"]).await?,
        ];
        let mut kubevirt = Self { version: String::new(), programs };
        let (url, trust) = (format!("https://{ip}:{PORT}"), bed.directory().join("virt-api.crt"));
        let direct = bed.directory().join("virt-api.kubeconfig");
        std::fs::write(&trust, ca.pem())?;
        write_kubeconfig(&direct, &url, &trust, "none", KUBEVIRT)?;
        let virt_api = Api::new(&direct).await?;
        let ready = async || {
            if kubevirt.check_running().is_err() {
                return Ok(Value::Null);
            }
            bed.api.get("leases", KUBEVIRT, "virt-controller").await?;
            virt_api.call("GET", "/apis/subresources.kubevirt.io/v1/version", None).await?.object()
        };
        let version = eventually("virt-controller leads and virt-api answers", ready).await?;
        kubevirt.check_running()?;
        kubevirt.version = text(&version["gitVersion"]).to_owned();
        register(bed, directory, &url, &ca).await.map(|()| kubevirt)
    }

    pub fn check_running(&self) -> Result<()> {
        self.programs.iter().try_for_each(Process::check_running)
    }
}
