//! Plays kube-proxy: each connection to a ClusterIP goes to the next pod whose last readiness probe passed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::{eventually, http_get};

const PROBE_EVERY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Proxy {
    /// Each pod's serving address, and whether it is ready.
    backends: Arc<Mutex<BTreeMap<SocketAddr, bool>>>,
    fronts: Mutex<BTreeSet<SocketAddr>>,
    tasks: Mutex<JoinSet<()>>,
}

impl Proxy {
    pub async fn listen(&self, front: SocketAddr) -> Result<()> {
        if !self.fronts.lock().insert(front) {
            return Ok(());
        }
        // On a reused cluster, the last test's listener may still be closing.
        let listener = eventually("the Service's port is free", async || Ok(TcpListener::bind(front).await?)).await?;
        let backends = self.backends.clone();
        self.tasks.lock().spawn(async move {
            let (mut connections, mut turn) = (JoinSet::new(), 0);
            while let Ok((mut client, _)) = listener.accept().await {
                let ready: Vec<_> =
                    backends.lock().iter().filter(|(_, ready)| **ready).map(|(address, _)| *address).collect();
                turn += 1;
                let Some(&backend) = ready.get(turn % ready.len().max(1)) else { continue };
                while connections.try_join_next().is_some() {}
                connections.spawn(async move {
                    let mut server = TcpStream::connect(backend).await?;
                    client.set_nodelay(true)?;
                    server.set_nodelay(true)?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        Ok(())
    }

    pub fn add_ready(&self, backend: SocketAddr) {
        self.backends.lock().insert(backend, true);
    }

    /// Probes a pod until its port closes.
    pub fn add(&self, backend: SocketAddr, probe: SocketAddr, path: String) {
        let backends = self.backends.clone();
        self.add_ready(backend);
        self.tasks.lock().spawn(async move {
            while backends.lock().contains_key(&backend) {
                tokio::time::sleep(PROBE_EVERY).await;
                let ready = http_get(probe, &path).await.is_ok_and(|(code, _)| code == 200);
                backends.lock().entry(backend).and_modify(|known| *known = ready);
            }
        });
    }

    pub fn remove(&self, host: std::net::IpAddr) {
        self.backends.lock().retain(|backend, _| backend.ip() != host);
    }
}
