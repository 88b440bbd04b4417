//! Plays the kubelet: runs a pod template's own command, arguments and environment as a process.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use serde_json::{Value, json};

use crate::control_plane::write_kubeconfig;
use crate::fixtures::{items_or_empty, text};
use crate::install::NAMESPACE;
use crate::process::Process;
use crate::wait::eventually;
use crate::{Testbed, api, http_get, metrics};

#[derive(Clone)]
pub struct Pod {
    /// `webhook`, `reconciler`, `routes` or `cloud-routes`.
    pub component: String,
    pub ip: Ipv4Addr,
    pub process: Arc<Process>,
    /// Stands for the container's root: volumes are mounted below it.
    pub root: PathBuf,
    template: Value,
}

impl Pod {
    fn container(&self) -> &Value {
        &self.template["spec"]["containers"][0]
    }

    /// The address of a named port.
    pub fn port(&self, name: &str) -> Result<SocketAddr> {
        let port = items_or_empty(&self.container()["ports"])
            .find(|port| port["name"] == name)
            .and_then(|port| port["containerPort"].as_u64());
        Ok((self.ip, port.with_context(|| format!("no port {name}"))? as u16).into())
    }

    fn probe_target(&self, probe: &str) -> Result<(SocketAddr, &str)> {
        let get = &self.container()[probe]["httpGet"];
        Ok((self.port(text(&get["port"])?)?, text(&get["path"])?))
    }

    /// Makes the container's `readinessProbe` or `livenessProbe`.
    pub async fn probe(&self, probe: &str) -> Result<()> {
        let (address, path) = self.probe_target(probe)?;
        let (code, body) = http_get(address, path).await?;
        ensure!(code == 200, "{code} {body}");
        Ok(())
    }

    pub async fn metrics(&self) -> Result<String> {
        let (code, page) = http_get(self.port("metrics")?, "/metrics").await?;
        ensure!(code == 200, "{code} {page}");
        Ok(page)
    }

    /// The sum of [some series](metrics::series). It is an error if there is none.
    pub async fn metric(&self, selector: &str) -> Result<f64> {
        metrics::metric(&self.metrics().await?, selector)
    }
}

/// Swaps a volume's files as the kubelet does: behind one symlink, so that they change together.
fn project(directory: &Path, files: &[(String, Vec<u8>)]) -> Result<()> {
    let version = format!("..{}", fastrand::u64(..));
    std::fs::create_dir_all(directory.join(&version))?;
    for (name, bytes) in files {
        std::fs::write(directory.join(&version).join(name), bytes)?;
        let _ = std::os::unix::fs::symlink(Path::new("..data").join(name), directory.join(name));
    }
    std::os::unix::fs::symlink(version, directory.join("..next"))?;
    Ok(std::fs::rename(directory.join("..next"), directory.join("..data"))?)
}

impl Testbed {
    /// Brings a pod's Secret and ConfigMap volumes up to date.
    pub async fn sync_volumes(&self, pod: &Pod) -> Result<()> {
        self.mount(&pod.template, &pod.root).await
    }

    async fn mount(&self, template: &Value, root: &Path) -> Result<()> {
        for mount in items_or_empty(&template["spec"]["containers"][0]["volumeMounts"]) {
            let volume = items_or_empty(&template["spec"]["volumes"])
                .find(|volume| volume["name"] == mount["name"])
                .context("no such volume")?;
            let secret = volume["secret"]["secretName"].as_str();
            let source = match secret {
                Some(name) => self.api.get("secrets", NAMESPACE, name).await?,
                None => self.api.get("configmaps", NAMESPACE, text(&volume["configMap"]["name"])?).await?,
            };
            let file = |(name, value): (&String, &Value)| match secret {
                Some(_) => Ok((name.clone(), base64::engine::general_purpose::STANDARD.decode(text(value)?)?)),
                None => Ok((name.clone(), text(value)?.into())),
            };
            let files = source["data"].as_object().into_iter().flatten().map(file).collect::<Result<Vec<_>>>()?;
            project(&root.join(text(&mount["mountPath"])?.trim_start_matches('/')), &files)?;
        }
        Ok(())
    }

    /// The command of a pod with this address on this node, which reaches the API server at `url`.
    pub async fn command_for(&self, template: &Value, root: &Path, ip: &str, node: &str, url: &str) -> Result<Command> {
        let container = &template["spec"]["containers"][0];
        ensure!(container["command"] == json!(["/berth"]), "the image has only /berth");
        std::fs::create_dir_all(root)?;
        self.mount(template, root).await?;
        let account = format!(
            "{}/{}/token",
            api::path("serviceaccounts", NAMESPACE)?,
            text(&template["spec"]["serviceAccountName"])?
        );
        let token = self
            .api
            .call("POST", &account, Some(&json!({"spec": {"expirationSeconds": 30 * 86_400}})))
            .await?
            .object()?;
        write_kubeconfig(
            &root.join("kubeconfig"),
            url,
            &self.directory().join("ca.crt"),
            text(&token["status"]["token"])?,
            NAMESPACE,
        )?;
        let variable = |variable: &'_ Value| {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("status.podIP") => ip,
                Some("spec.nodeName") => node,
                _ => text(&variable["value"])?,
            };
            Ok((text(&variable["name"])?.to_owned(), value.to_owned()))
        };
        let variables = items_or_empty(&container["env"]).map(variable).collect::<Result<Vec<_>>>()?;
        let mut command = Command::new(&self.binary);
        for argument in items_or_empty(&container["args"]) {
            let expand = |text: String, (name, value): &(String, String)| text.replace(&format!("$({name})"), value);
            let argument = variables.iter().fold(text(argument)?.to_owned(), expand);
            command.arg(argument.replace("=/etc/", &format!("={}/etc/", root.display())));
        }
        command.current_dir(root).env_clear().envs(variables).env("KUBECONFIG", root.join("kubeconfig"));
        Ok(command)
    }

    /// Starts one more pod of a component, and does not wait for it.
    pub async fn spawn_pod(&self, component: &str, url: &str) -> Result<Pod> {
        let kind = if component == "routes" { "daemonsets" } else { "deployments" };
        let mut controller = self.api.get(kind, NAMESPACE, &format!("berth-{component}")).await?;
        let taken = |ip: &Ipv4Addr| self.pods.lock().iter().any(|pod| pod.ip == *ip && pod.process.exited().is_none());
        let ip = std::iter::repeat_with(|| self.net.next()).take(120).find(|ip| !taken(ip)).context("too many pods")?;
        let template = controller["spec"]["template"].take();
        let name = format!("berth-{component}-{:03}", ip.octets()[3]);
        let root = self.directory().join(&name);
        let mut command = self.command_for(&template, &root, &ip.to_string(), "", url).await?;
        let process =
            Arc::new(Process::start(command.env("HOSTNAME", &name), self.directory().join(format!("{name}.log")))?);
        let pod = Pod { component: component.to_owned(), ip, process, root, template };
        self.pods.lock().push(pod.clone());
        Ok(pod)
    }

    /// Waits until a pod is ready, and puts it behind its Service.
    pub async fn await_pod(&self, pod: &Pod) -> Result<()> {
        let ready = async || if pod.process.exited().is_some() { Ok(()) } else { pod.probe("readinessProbe").await };
        eventually(&format!("the {} is ready", pod.component), ready).await.with_context(|| self.logs())?;
        pod.process.check_running()?;
        let service = self.api.get("services", NAMESPACE, &format!("berth-{}", pod.component)).await?;
        let selected = |(key, value): (&String, &Value)| pod.template["metadata"]["labels"][key] == *value;
        ensure!(
            service["spec"]["selector"].as_object().is_some_and(|selector| selector.iter().all(selected)),
            "the Service selects no pod"
        );
        if let Some(port) = items_or_empty(&service["spec"]["ports"]).find(|port| port["name"] == "https") {
            self.proxy.listen(format!("{}:{}", text(&service["spec"]["clusterIP"])?, port["port"]).parse()?).await?;
            let (probe, path) = pod.probe_target("readinessProbe")?;
            self.proxy.add(pod.port(text(&port["targetPort"])?)?, probe, path.to_owned());
        }
        Ok(())
    }

    pub async fn start_pod(&self, component: &str) -> Result<Pod> {
        let pod = self.spawn_pod(component, self.url()).await?;
        self.await_pod(&pod).await.map(|()| pod)
    }

    /// The API server's.
    pub fn url(&self) -> &str {
        &self.control_plane.url
    }

    /// The running pods of a component, oldest first.
    pub fn pods(&self, component: &str) -> Vec<Pod> {
        self.pods
            .lock()
            .iter()
            .filter(|pod| pod.component == component && pod.process.exited().is_none())
            .cloned()
            .collect()
    }

    /// `kill -9`.
    pub fn kill_pod(&self, pod: &Pod) {
        self.proxy.remove(pod.ip.into());
        pod.process.kill();
    }

    pub fn kill_all(&self, component: &str) {
        self.pods(component).iter().for_each(|pod| self.kill_pod(pod));
    }

    /// Ends the leading reconciler, which hands its Lease on.
    pub async fn stop_leader(&self) -> Result<()> {
        self.leader().await?.process.terminate().await
    }

    pub async fn leader(&self) -> Result<Pod> {
        let find = async || {
            for pod in self.pods("reconciler") {
                if pod.metric("berth_leader").await? == 1.0 {
                    return Ok(pod);
                }
            }
            anyhow::bail!("none does")
        };
        eventually("a reconciler leads", find).await
    }
}
