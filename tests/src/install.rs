//! helm, kubectl and berth, as an operator runs them.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::process::output;
use crate::wait::eventually;
use crate::{Pod, Testbed, fixtures, tools};

pub const NAMESPACE: &str = "berth-system";

/// `base` with `patch` merged into it, as helm merges values.
pub fn merge(mut base: Value, patch: Value) -> Value {
    match patch {
        Value::Object(fields) if base.is_object() => {
            for (key, value) in fields {
                base[&key] = merge(base[&key].take(), value);
            }
            base
        }
        other => other,
    }
}

/// An object for each webhook configuration that only Berth refuses, with the reason.
fn probes() -> [(Value, &'static str); 2] {
    [(fixtures::mac_pool("probe", "probe"), "spec.ranges[0]"), (fixtures::pod("probe", "[probe"), "not a JSON list")]
}

impl Testbed {
    /// A command that knows this cluster, and nothing of the user's own.
    pub fn command(&self, program: &Path, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().env("KUBECONFIG", self.kubeconfig()).env("HOME", self.directory());
        command.current_dir(self.directory());
        command
    }

    pub async fn helm(&self, arguments: &[&str], input: &str) -> Result<String> {
        output(self.command(&tools::path("helm")?, arguments), input).await
    }

    pub async fn kubectl(&self, arguments: &[&str], input: &str) -> Result<String> {
        output(self.command(&tools::path("kubectl")?, arguments), input).await
    }

    pub async fn berth(&self, arguments: &[&str]) -> Result<String> {
        output(self.command(&self.binary, arguments), "").await
    }

    /// `helm install` or `helm upgrade`, which starts no pod. Returns what helm printed.
    pub async fn release(&self, verb: &str, values: &Value) -> Result<String> {
        let chart = self.chart.to_string_lossy();
        self.helm(&[verb, "berth", &chart, "-n", NAMESPACE, "--create-namespace", "-f", "-"], &values.to_string()).await
    }

    /// Creates Berth's CRDs without the chart, and waits until they are served.
    pub async fn apply_crds(&self) -> Result<()> {
        self.kubectl(&["create", "-f", "-"], &self.berth(&["crds"]).await?).await?;
        self.await_crds().await
    }

    pub(crate) async fn await_crds(&self) -> Result<()> {
        self.kubectl(&["wait", "crd", "--all", "--for=condition=Established", "--timeout=60s"], "").await.map(drop)
    }

    /// Installs the chart, runs its pods, and waits until the API server reaches them.
    pub async fn install(&self, values: &Value) -> Result<()> {
        self.release("install", values).await?;
        self.start_pods().await
    }

    /// `helm uninstall`, which ends no pod. It returns once the API server no longer calls the webhook.
    pub async fn uninstall(&self) -> Result<()> {
        self.helm(&["uninstall", "berth", "-n", NAMESPACE], "").await?;
        for (probe, _) in probes() {
            eventually("the webhook is out of the way", async || self.api.dry_run(&probe).await?.object()).await?;
        }
        Ok(())
    }

    /// Replaces the release with a new one, which starts no pod. Returns what helm printed.
    pub async fn reinstall(&self, values: &Value) -> Result<String> {
        self.uninstall().await?;
        self.release("install", values).await
    }

    /// Starts one more webhook, and waits until the API server reaches Berth.
    pub async fn start_webhook(&self) -> Result<Pod> {
        let pod = self.start_pod("webhook").await?;
        self.await_admission().await.map(|()| pod)
    }

    /// Starts as many pods as each Deployment is short of.
    pub async fn start_pods(&self) -> Result<()> {
        let mut missing = Vec::new();
        for component in ["webhook", "reconciler"] {
            let deployment = self.api.get("deployments", NAMESPACE, &format!("berth-{component}")).await?;
            missing.extend(
                (self.pods(component).len() as u64..deployment["spec"]["replicas"].as_u64().unwrap_or(1))
                    .map(|_| component),
            );
        }
        try_join_all(missing.into_iter().map(|component| self.start_pod(component))).await?;
        self.await_admission().await
    }

    /// Waits until both webhook configurations are in force, by having each refuse something in a dry run.
    pub async fn await_admission(&self) -> Result<()> {
        for (object, reason) in probes().iter().filter(|_| !self.pods("webhook").is_empty()) {
            eventually("the API server calls Berth", async || {
                self.api.post(object, "?dryRun=All").await?.refused(400, reason)
            })
            .await?;
        }
        Ok(())
    }

    pub async fn await_ready(&self, pool: &Value) -> Result<Value> {
        let ready = async || {
            let (pool, config) = (self.api.reread(pool).await?.object()?, self.api.get("mutators", "", "berth").await?);
            let condition = &pool["status"]["conditions"][0];
            let current = condition["observedGeneration"] == pool["metadata"]["generation"]
                && pool["status"]["installation"] == config["metadata"]["uid"];
            ensure!(condition["status"] == "True" && current, "its status is {}", pool["status"]);
            Ok(pool)
        };
        eventually("the pool is Ready", ready).await
    }

    /// Creates a pool, and waits until it is Ready.
    pub async fn add_pool(&self, pool: &Value) -> Result<Value> {
        self.await_ready(&self.api.create(pool).await?).await
    }

    /// The same for several, which then wait for one pass of the reconciler.
    pub async fn add_pools<const N: usize>(&self, mut pools: [Value; N]) -> Result<[Value; N]> {
        for pool in &pools {
            self.api.create(pool).await?;
        }
        for pool in &mut pools {
            *pool = self.await_ready(pool).await?;
        }
        Ok(pools)
    }

    pub async fn edit_pool(&self, pool: &Value, spec: Value) -> Result<Value> {
        self.await_ready(&self.api.patch(pool, &json!({"spec": spec})).await?).await
    }

    /// Waits until the pool's status has these fields.
    pub async fn await_status(&self, pool: &Value, expected: Value) -> Result<()> {
        let matches = async || {
            let status = self.api.reread(pool).await?.object()?["status"].take();
            ensure!(merge(status.clone(), expected.clone()) == status, "it is {status}");
            Ok(())
        };
        eventually(&format!("the pool's status has {expected}"), matches).await
    }
}
