//! Makes a cluster a management cluster, as `clusterctl init` and the chart would.

use std::process::Command;

use base64::Engine;

use crate::harness::*;
use crate::interop::directory::Directory;
use crate::interop::{install, text};

const SYSTEM: &str = "capi-system";
const PORT: u16 = 9443;

/// The manager listens on every address, so it runs in a sandbox. Relays join that to the API servers.
pub struct Manager {
    process: Process,
    _relays: Vec<Process>,
    _sandbox: Sandbox,
}

/// Sends the calls for the manager's Service to this URL.
fn redirect(config: &mut Value, url: &str, ca: &TestCa) {
    let bundle = base64::engine::general_purpose::STANDARD.encode(ca.pem());
    *config = json!({"url": format!("{url}{}", text(&config["service"]["path"])), "caBundle": bundle});
}

async fn apply_manifests(bed: &Testbed, directory: &Directory, url: &str, ca: &TestCa) -> Result<()> {
    let adapt = |mut object: Value| {
        object
            .pointer_mut("/spec/conversion/webhook/clientConfig")
            .into_iter()
            .for_each(|config| redirect(config, url, ca));
        let hooks = object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
        hooks.for_each(|hook| redirect(&mut hook["clientConfig"], url, ca));
        labelled(object, "clusterctl.cluster.x-k8s.io", "")
    };
    let is_wanted =
        |object: &&Value| !["Service", "Deployment", "Certificate", "Issuer", ""].contains(&text(&object["kind"]));
    install::create(bed, directory.objects.iter().filter(is_wanted).cloned().map(adapt)).await?;
    for kind in super::setup().crds {
        let (crd, contract) = (format!("{kind}.infrastructure.cluster.x-k8s.io"), "cluster.x-k8s.io/v1beta1=v1beta3");
        bed.kubectl(&["label", "--overwrite", "crd", &crd, contract, "clusterctl.cluster.x-k8s.io="], "").await?;
    }
    bed.await_crds().await
}

impl Manager {
    /// `workloads` is the cluster that has the Nodes.
    pub async fn install(bed: &Testbed, directory: &Directory, workloads: &Testbed) -> Result<Self> {
        let (ca, ip, files) = (TestCa::new()?, bed.net.next().to_string(), bed.directory().join("capi"));
        let hooks = format!("{ip}:{PORT}");
        apply_manifests(bed, directory, &format!("https://{hooks}"), &ca).await?;
        bed.start_controllers()?;
        let has_rights = async || {
            let role = bed.api.call(
                "GET",
                "/apis/rbac.authorization.k8s.io/v1/clusterroles/capi-aggregated-manager-role",
                None,
            );
            items_or_empty(&role.await?.object()?["rules"]).next().map(drop).context("its role is empty")
        };
        eventually("the manager has its rights", has_rights).await?;

        std::fs::create_dir(&files)?;
        let ((cert, key), sandbox) = (ca.issue(&ip)?, Sandbox::start(bed.directory()).await?);
        std::fs::write(files.join("tls.crt"), cert).and(std::fs::write(files.join("tls.key"), key))?;
        let servers = [bed, workloads].map(|bed| (bed.url().trim_start_matches("https://"), false));
        let addresses = std::collections::BTreeSet::from_iter(servers.into_iter().chain([(&*hooks, true)]));
        let relays = sandbox.relay(bed.directory(), &Vec::from_iter(addresses)).await?;

        let mut command = Command::new(directory.path.join("cluster-api"));
        command.arg("--kubeconfig").arg(install::kubeconfig(bed, SYSTEM, "capi-manager", None).await?);
        command
            .arg("--webhook-cert-dir")
            .arg(&files)
            .args([&format!("--webhook-port={PORT}"), "--diagnostics-address=0"]);
        let process = Process::start(&mut sandbox.enter(&command)?, bed.directory().join("cluster-api.log"))?;
        let in_force = async || {
            process.check_running()?;
            bed.api.post(&cluster("v1beta2", "probe"), "?dryRun=All").await?.refused(422, "must be set")
        };
        eventually("the API server calls the manager", in_force).await?;
        bed.install(&quick(json!({"rights": {"replace": true}}))).await?;
        Ok(Self { process, _relays: relays, _sandbox: sandbox })
    }

    pub fn version(&self) -> Result<String> {
        let log = self.process.logged()?;
        let version = log.split_once("Version: ").and_then(|(_, rest)| rest.split_whitespace().next());
        version.map(String::from).context("the manager has not logged its version")
    }

    pub fn check_running(&self) -> Result<()> {
        self.process.check_running()
    }
}
