//! etcd, the API server and the controller manager.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::json;

use crate::certs::TestCa;
use crate::process::{Process, Signal, output};
use crate::wait::eventually;
use crate::{Net, Scratch, Testbed, crds, tools};

const ETCD_PORT: u16 = 22379;

#[derive(Clone, Debug)]
pub struct Setup {
    /// The plural names of other projects' kinds to install.
    pub crds: &'static [&'static str],
    /// Also run [the controller manager](Testbed::start_controllers).
    pub controllers: bool,
    /// Let etcd wait for the disk, as it does in production.
    pub durable: bool,
    pub api_server_flags: Vec<String>,
}

impl Default for Setup {
    fn default() -> Self {
        Self { crds: crds::USUAL, controllers: false, durable: false, api_server_flags: Vec::new() }
    }
}

pub(crate) struct ControlPlane {
    pub url: String,
    etcd_flags: Vec<String>,
    api_server_flags: Vec<String>,
    controllers: Mutex<Option<Process>>,
    api_server: Mutex<Arc<Process>>,
    etcd: Mutex<Arc<Process>>,
    pub net: Arc<Net>,
    pub directory: Arc<Scratch>,
}

fn run(program: &str, flags: &[String], directory: &Path) -> Result<Process> {
    let mut command = Command::new(tools::path(program)?);
    // Collecting less often takes a third off the API server's start. The limit is for the largest benchmark.
    command.args(flags).current_dir(directory).env_clear().envs([("GOGC", "200"), ("GOMEMLIMIT", "14GiB")]);
    Process::start_lasting(command, directory.join(format!("{program}.log")))
}

fn flags(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

pub(crate) fn write_kubeconfig(path: &Path, url: &str, ca: &Path, token: &str, namespace: &str) -> Result<()> {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "berth",
        "clusters": [{"name": "berth", "cluster": {"server": url, "certificate-authority": ca}}],
        "users": [{"name": "berth", "user": {"token": token}}],
        "contexts": [{"name": "berth", "context": {"cluster": "berth", "user": "berth", "namespace": namespace}}],
    });
    std::fs::write(path, config.to_string())?;
    Ok(std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?)
}

impl ControlPlane {
    pub async fn start(setup: &Setup) -> Result<Self> {
        let (net, scratch) = (Arc::new(Net::reserve()?), Arc::new(Scratch::new()?));
        let directory = scratch.path();
        let (host, services, ca) = (net.base, net.host(128), TestCa::new()?);
        let ((cert, key), signer) = (ca.issue(&host.to_string())?, rcgen::KeyPair::generate()?);
        let token = rcgen::KeyPair::generate()?.serialize_der()[40..64]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>();
        for (name, text) in [
            ("ca.crt", ca.pem()),
            ("server.crt", cert),
            ("server.key", key),
            ("signer.key", signer.serialize_pem()),
            ("signer.pub", signer.public_key_pem()),
            ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
        ] {
            std::fs::write(directory.join(name), text)?;
        }
        let url = format!("https://{host}:26443");
        write_kubeconfig(&directory.join("kubeconfig"), &url, &directory.join("ca.crt"), &token, "default")?;
        let etcd_flags = flags(&format!(
            "--data-dir=etcd --listen-client-urls=http://{host}:{ETCD_PORT} --advertise-client-urls=http://{host}:{ETCD_PORT}
             --listen-peer-urls=http://{host}:22380 --initial-advertise-peer-urls=http://{host}:22380
             --initial-cluster=default=http://{host}:22380 --heartbeat-interval=20 --election-timeout=100
             --quota-backend-bytes=8000000000 --unsafe-no-fsync={}",
            !setup.durable
        ));
        let mut api_server_flags = flags(&format!(
            "--etcd-servers=http://{host}:{ETCD_PORT} --bind-address={host} --advertise-address={host} --secure-port=26443
             --endpoint-reconciler-type=none --service-cluster-ip-range={services}/25 --authorization-mode=RBAC
             --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv
             --service-account-issuer={url} --service-account-key-file=signer.pub
             --service-account-signing-key-file=signer.key --allow-privileged
             --enable-admission-plugins=OwnerReferencesPermissionEnforcement --disable-admission-plugins=ServiceAccount"
        ));
        api_server_flags.extend(setup.api_server_flags.iter().cloned());
        let etcd = run("etcd", &etcd_flags, directory)?;
        eventually("etcd listens", async || Ok(tokio::net::TcpStream::connect((host, ETCD_PORT)).await?))
            .await
            .or_else(|error| {
                etcd.check_running()?;
                Err(error)
            })?;
        let api_server = Mutex::new(Arc::new(run("kube-apiserver", &api_server_flags, directory)?));
        let (etcd, controllers) = (Mutex::new(Arc::new(etcd)), Mutex::default());
        Ok(Self { url, etcd_flags, api_server_flags, controllers, api_server, etcd, net, directory: scratch })
    }

    pub fn etcd_address(&self) -> SocketAddr {
        (self.net.base, ETCD_PORT).into()
    }

    pub fn stop_controllers(&self) {
        self.controllers.lock().take();
    }
}

impl Testbed {
    /// Runs the controller manager, which makes pods, counts quota and collects garbage.
    pub fn start_controllers(&self) -> Result<()> {
        let flags = flags(
            "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --kube-api-qps=200 --kube-api-burst=400
             --controllers=deployment,replicaset,statefulset,resourcequota,garbagecollector,namespace,clusterrole-aggregation",
        );
        *self.control_plane.controllers.lock() = Some(run("kube-controller-manager", &flags, self.directory())?);
        Ok(())
    }

    pub fn api_server(&self) -> Arc<Process> {
        self.control_plane.api_server.lock().clone()
    }

    pub fn etcd(&self) -> Arc<Process> {
        self.control_plane.etcd.lock().clone()
    }

    pub(crate) async fn await_api_server(&self) -> Result<()> {
        let ready = async || {
            if self.api_server().exited().is_none() {
                ensure!(self.api.call("GET", "/readyz", None).await?.code == 200, "it is not");
                self.api.get("namespaces", "", "default").await?;
            }
            Ok(())
        };
        eventually("the API server is ready", ready).await?;
        self.api_server().check_running()
    }

    /// Kills the API server and starts another, which knows nothing of the watches that were open.
    pub async fn restart_api_server(&self) -> Result<()> {
        let plane = &self.control_plane;
        self.api_server().kill();
        *plane.api_server.lock() = Arc::new(run("kube-apiserver", &plane.api_server_flags, plane.directory.path())?);
        self.await_api_server().await
    }

    /// Copies etcd's data as it is now.
    pub async fn snapshot_etcd(&self) -> Result<()> {
        self.etcd().signal(Signal::SIGSTOP);
        let copied = output(self.command(&tools::path("cp")?, &["-a", "etcd", "etcd-snapshot"]), "").await;
        self.etcd().signal(Signal::SIGCONT);
        copied.map(drop)
    }

    /// Takes etcd back to the snapshot and its revision, with the API server stopped meanwhile.
    pub async fn restore_etcd(&self) -> Result<()> {
        let plane = &self.control_plane;
        self.api_server().kill();
        self.etcd().kill();
        std::fs::remove_dir_all(plane.directory.path().join("etcd"))?;
        std::fs::rename(plane.directory.path().join("etcd-snapshot"), plane.directory.path().join("etcd"))?;
        *plane.etcd.lock() = Arc::new(run("etcd", &plane.etcd_flags, plane.directory.path())?);
        self.restart_api_server().await
    }

    pub async fn restart_etcd(&self) -> Result<()> {
        let plane = &self.control_plane;
        self.etcd().kill();
        *plane.etcd.lock() = Arc::new(run("etcd", &plane.etcd_flags, plane.directory.path())?);
        self.await_api_server().await
    }
}
