//! A mutating webhook that gives each VM interface the next MAC, and records nothing.
//!
//! It stands in for KubeMacPool in tests, and it is the floor that Berth is measured against.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use serde_json::{Value, json};

use crate::fixtures::{macs_of, metadata, vm};
use crate::{Process, TestCa, Testbed, eventually, tools};

/// Its MACs are `02:b7` and a count from zero.
pub fn mac_only() -> Router {
    let next = Arc::new(AtomicU32::new(0));
    let review = move |Json(review): Json<Value>| async move {
        let interfaces =
            review["request"]["object"]["spec"]["template"]["spec"]["domain"]["devices"]["interfaces"].as_array();
        let give = |(at, _)| {
            let [a, b, c, d] = next.fetch_add(1, Ordering::Relaxed).to_be_bytes();
            let path = format!("/spec/template/spec/domain/devices/interfaces/{at}/macAddress");
            json!({"op": "add", "path": path, "value": format!("02:b7:{a:02x}:{b:02x}:{c:02x}:{d:02x}")})
        };
        let patch: Value = interfaces
            .into_iter()
            .flatten()
            .enumerate()
            .filter(|(_, interface)| interface["macAddress"].is_null())
            .map(give)
            .collect();
        let patch = base64::engine::general_purpose::STANDARD.encode(patch.to_string());
        let response =
            json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    Router::new().route("/", post(review))
}

impl Testbed {
    /// Runs two replicas of it as processes behind a Service, as Berth's are. For a cluster without Berth.
    pub async fn start_floor(&self) -> Result<Vec<Process>> {
        let (ca, mut replicas) = (TestCa::new()?, Vec::new());
        let (cert, key) = ca.issue("floor.default.svc")?;
        std::fs::write(self.directory().join("floor.crt"), cert)?;
        std::fs::write(self.directory().join("floor.key"), key)?;
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata("floor"), "spec": {"ports": [{"port": 9443}]}});
        let service = self.api.create(&service).await?;
        self.proxy
            .listen(format!("{}:9443", service["spec"]["clusterIP"].as_str().context("no ClusterIP")?).parse()?)
            .await?;
        for address in [self.net.next(), self.net.next()].map(|ip| std::net::SocketAddr::from((ip, 9443))) {
            let mut command = self.command(&tools::built("floor")?, &[&address.to_string()]);
            replicas.push(Process::start(&mut command, self.directory().join("berth-floor.log"))?);
            eventually("the floor listens", async || Ok(tokio::net::TcpStream::connect(address).await?)).await?;
            self.proxy.add_ready(address);
        }
        let hook = json!({
            "name": "floor.berth.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"service": {"namespace": "default", "name": "floor", "port": 9443}, "caBundle": base64::engine::general_purpose::STANDARD.encode(ca.pem())},
            "rules": [{"apiGroups": ["kubevirt.io"], "apiVersions": ["*"], "resources": ["virtualmachines"], "operations": ["CREATE"]}],
        });
        let kind = "MutatingWebhookConfiguration";
        self.api.create(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "floor"}, "webhooks": [hook]})).await?;
        let called = async || {
            ensure!(macs_of(&self.api.post(&vm("probe", &["n1"]), "?dryRun=All").await?.object()?).len() == 1);
            Ok(())
        };
        eventually("the API server calls the floor", called).await.map(|()| replicas)
    }
}
