//! A validating webhook that holds objects between Berth's answer and their storage.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::routing::post;
use axum::{Json, Router};
use axum_server::tls_rustls::RustlsConfig;
use base64::Engine;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;

use crate::wait::eventually;
use crate::{TestCa, Testbed, fixtures, merge};

/// An object as Berth left it, and the way to say whether it may be stored.
type Held = (Value, oneshot::Sender<bool>);

/// It holds the VMs and pods that have the label `gate`.
pub struct Gate {
    held: Mutex<mpsc::UnboundedReceiver<Held>>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Gate {
    pub async fn next(&self) -> Result<Held> {
        let next = async { self.held.lock().await.recv().await };
        tokio::time::timeout(std::time::Duration::from_secs(60), next).await?.context("the gate has closed")
    }
}

impl Testbed {
    /// Registers a `Mutating` or `Validating` webhook for VMs and pods. It serves until the result is dropped.
    pub async fn serve_hook(
        &self,
        kind: &str,
        name: &str,
        router: Router,
        more: Value,
    ) -> Result<JoinSet<std::io::Result<()>>> {
        let (ip, ca, mut server) = (self.net.next(), TestCa::new()?, JoinSet::new());
        let tls = RustlsConfig::from_config(ca.server(&ip.to_string())?);
        server.spawn(
            axum_server::bind_rustls(std::net::SocketAddr::from((ip, 29443)), tls).serve(router.into_make_service()),
        );
        let hook = json!({
            "name": format!("{name}.berth.test"), "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
            "clientConfig": {"url": format!("https://{ip}:29443/"), "caBundle": base64::engine::general_purpose::STANDARD.encode(ca.pem())},
            "rules": [{"apiGroups": ["", "kubevirt.io"], "apiVersions": ["*"], "resources": ["pods", "virtualmachines"], "operations": ["CREATE", "UPDATE"]}],
        });
        let kind = format!("{kind}WebhookConfiguration");
        let config = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "webhooks": [merge(hook, more)]});
        self.api.create(&config).await.map(|_| server)
    }

    pub async fn gate(&self) -> Result<Gate> {
        let (sender, held) = mpsc::unbounded_channel();
        let sender = Arc::new(sender);
        let review = move |Json(mut review): Json<Value>| async move {
            let (outcome, decided) = oneshot::channel();
            if review["request"]["dryRun"] != true {
                let _ = sender.send((review["request"]["object"].take(), outcome));
            } else {
                drop(outcome);
            }
            let response = json!({"uid": review["request"]["uid"], "allowed": decided.await.unwrap_or(false), "status": {"message": "the gate says no"}});
            Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
        };
        let selector = json!({"objectSelector": {"matchExpressions": [{"key": "gate", "operator": "Exists"}]}});
        let server = self.serve_hook("Validating", "gate", Router::new().route("/", post(review)), selector).await?;
        let probe = merge(fixtures::plain_pod("probe"), json!({"metadata": {"labels": {"gate": ""}}}));
        eventually("the gate is in force", async || {
            self.api.post(&probe, "?dryRun=All").await?.refused(400, "the gate says no")
        })
        .await?;
        Ok(Gate { held: Mutex::new(held), _server: server })
    }
}
