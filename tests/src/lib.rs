//! A real control plane on loopback, with Berth installed by its chart. Tests, the demo and the benchmarks share it.
//!
//! Nothing here can run a container. So [`Testbed::start_pod`] plays the kubelet: it runs a Deployment's own command as
//! a process, with a loopback address as its pod IP and its ServiceAccount's token. A proxy plays kube-proxy.

mod api;
pub mod aws;
mod baseline;
pub mod browser;
pub mod capi;
mod certs;
pub mod chaos;
pub mod cloudstack;
mod control_plane;
mod crds;
mod expect;
pub mod fixtures;
mod gate;
pub mod guests;
pub mod harness;
mod http;
mod https;
mod install;
pub mod interop;
mod kubevirt;
mod ledger;
mod mac_only;
pub mod machine_set;
mod manual;
pub mod metrics;
mod nodes;
mod pod;
mod process;
mod proxy;
mod runner;
mod sandbox;
mod scratch;
mod skip;
pub mod tenant;
pub mod tools;
mod wait;

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Context, Result};
pub use api::{Api, Reply};
pub use certs::TestCa;
pub use control_plane::Setup;
pub use gate::Gate;
pub use http::http_get;
pub use https::{Caller, Connection, WEBHOOK_HOST, review_of};
pub use install::{NAMESPACE, merge};
pub use kubevirt::{clone_of, launcher, launcher_networks, vmi_of};
pub use ledger::Line;
pub use mac_only::mac_only;
pub use nodes::{Nodes, node_of};
use parking_lot::Mutex;
pub use pod::Pod;
pub use process::{Process, Signal, cargo, output};
pub use runner::*;
pub use sandbox::Sandbox;
pub use scratch::Scratch;
pub use skip::{PYTHON, SKIP_LIST, needing, needing_namespaces, needing_python, needing_release};
pub use wait::{eventually, eventually_within, never_within};

use crate::control_plane::ControlPlane;
use crate::proxy::Proxy;

/// The commit of the last release.
pub const RELEASE: &str = "057899d";

/// The checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("."))
}

/// The addresses 127.A.B.x, which no other testbed on this machine has.
pub struct Net {
    base: Ipv4Addr,
    next: AtomicU8,
    _lock: TcpListener,
}

impl Net {
    fn reserve() -> Result<Self> {
        let candidates =
            std::iter::repeat_with(|| Ipv4Addr::new(127, fastrand::u8(64..128), fastrand::u8(..), 1)).take(100);
        let mut bound = candidates.filter_map(|base| Some((base, TcpListener::bind((base, 26000)).ok()?)));
        let (base, lock) = bound.next().context("cannot bind any address of 127.64.0.0/10")?;
        Ok(Self { base, next: AtomicU8::new(0), _lock: lock })
    }

    fn host(&self, last: u8) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.base.to_bits() - 1 + u32::from(last))
    }

    /// An address for one more process. The upper half of the range is for Services.
    pub fn next(&self) -> Ipv4Addr {
        self.host(2 + self.next.fetch_add(1, Ordering::Relaxed) % 120)
    }
}

/// Dropping it ends every process that it started, and removes its files.
pub struct Testbed {
    pub api: Api,
    /// The `berth` that pods run.
    pub binary: PathBuf,
    /// The chart that is installed: a directory or a package.
    pub chart: PathBuf,
    pods: Mutex<Vec<Pod>>,
    proxy: Proxy,
    control_plane: ControlPlane,
    pub net: Arc<Net>,
    directory: Arc<Scratch>,
}

impl Testbed {
    /// A cluster with the CRDs of other projects, and nothing of Berth's.
    pub async fn start(setup: Setup) -> Result<Self> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let plane = ControlPlane::start(&setup).await?;
        let bed = Self::new(plane.directory.clone(), plane).await?;
        bed.await_api_server().await?;
        if setup.controllers {
            bed.start_controllers()?;
        }
        bed.install_crds(setup.crds).await?;
        Ok(bed)
    }

    async fn new(directory: Arc<Scratch>, control_plane: ControlPlane) -> Result<Self> {
        Ok(Self {
            api: Api::new(&directory.path().join("kubeconfig")).await?,
            binary: tools::built("berth")?,
            chart: root().join("charts/berth"),
            pods: Mutex::default(),
            proxy: Proxy::default(),
            net: control_plane.net.clone(),
            control_plane,
            directory,
        })
    }

    /// A testbed on a control plane that is running already, with none of the last one's files.
    async fn reuse(plane: ControlPlane) -> Result<Self> {
        let directory = Scratch::new()?;
        for name in ["kubeconfig", "ca.crt"] {
            std::fs::copy(plane.directory.path().join(name), directory.path().join(name))?;
        }
        Self::new(Arc::new(directory), plane).await
    }

    /// Ends every process but etcd and the API server.
    async fn into_control_plane(self) -> Result<ControlPlane> {
        self.pods.lock().iter().for_each(|pod| pod.process.kill());
        self.control_plane.stop_controllers();
        // By the time that it answers, the API server has seen their connections close, and has given up their writes.
        self.await_api_server().await?;
        Ok(self.control_plane)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// An administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.directory().join("kubeconfig")
    }

    /// The end of what each of Berth's processes has logged.
    pub fn logs(&self) -> String {
        let mut files: Vec<_> =
            std::fs::read_dir(self.directory()).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        files.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        files.retain(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("berth-")));
        files.sort();
        files.iter().map(|path| format!("--- {}\n{}\n", path.display(), process::tail(path))).collect()
    }
}
