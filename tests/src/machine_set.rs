//! Plays a MachineSet on CloudStack, with the Machine controller and a MachineHealthCheck, as the interop suite shows
//! the real ones to behave.

use std::collections::BTreeMap;

use crate::cloudstack::Provider;
use crate::harness::*;

const MANAGER: &str = "capi-machineset";

fn condition(name: &str, status: &str, reason: &str) -> Value {
    json!({"type": name, "status": status, "reason": reason, "message": "", "lastTransitionTime": timestamp()})
}

pub struct MachineSet<'a> {
    api: &'a Api,
    cluster: Value,
    pub provider: Provider<'a>,
    pub replicas: usize,
    /// How long a health check gives a Machine to get a Node.
    pub health_check: Option<Duration>,
    created: BTreeMap<String, Instant>,
}

impl<'a> MachineSet<'a> {
    /// The set `workers` of a new Cluster `prod`, with three domains and no replicas yet.
    pub async fn new(bed: &'a Testbed) -> Result<Self> {
        let cluster = bed.add_cluster("v1beta2", "prod", &ZONES).await?;
        await_dry_run(bed, &machine(&cluster, "workers", "probe"), "it has a domain", |placed| {
            zone_of(placed).is_some()
        })
        .await?;
        let provider = Provider::new(&bed.api, "default");
        Ok(Self { api: &bed.api, cluster, provider, replicas: 0, health_check: None, created: BTreeMap::new() })
    }

    /// What the set applies, at first and ever after.
    fn desired(&self, name: &str, domain: Option<String>) -> Value {
        let more = json!({
            "metadata": {"finalizers": ["machine.cluster.x-k8s.io"]},
            "spec": {"bootstrap": {"dataSecretName": "join"}},
        });
        let machine = merge(machine(&self.cluster, "workers", name), more);
        domain.into_iter().fold(machine, |machine, domain| pinned(&domain, machine))
    }

    /// The set's template gains an annotation and loses it again, which also drops those that have no manager.
    pub async fn edit_template(&self, machine: &Value) -> Result<Value> {
        let desired = self.desired(name_of(machine), zone_of(machine));
        self.api.apply(MANAGER, &annotated(desired.clone(), "team", "shop")).await?;
        self.api.apply(MANAGER, &desired).await
    }

    /// One step of every controller. Returns the Machines as they were before it.
    pub async fn sync(&mut self) -> Result<Vec<Value>> {
        let list = |kind| self.api.list(kind, "");
        let (machines, infrastructure, nodes) =
            tokio::try_join!(list("machines"), list("cloudstackmachines"), list("nodes"))?;
        // A Machine that is being deleted has no successor until it is gone.
        for _ in machines.len()..self.replicas {
            let name = format!("workers-{:02}", self.created.len());
            self.created.insert(name.clone(), Instant::now());
            self.api.create(&cloud_stack(&name, Value::Null)).await?;
            let created = self.api.apply(MANAGER, &self.desired(&name, None)).await?;
            self.api.apply(MANAGER, &self.desired(&name, zone_of(&created))).await?;
        }
        for surplus in machines.iter().filter(|machine| !is_deleted(machine)).skip(self.replicas) {
            self.api.delete(surplus).await?;
        }
        for machine in &machines {
            let named = |all: &[Value]| all.iter().find(|infra| name_of(infra) == name_of(machine)).cloned();
            self.follow(machine, named(&infrastructure), named(&nodes)).await?;
        }
        self.provider.sync().await.map(|()| machines)
    }

    async fn follow(&self, machine: &Value, infrastructure: Option<Value>, node: Option<Value>) -> Result<()> {
        let (status, age) = (&machine["status"], self.created[name_of(machine)].elapsed());
        match infrastructure {
            Some(infra) if is_deleted(machine) => self.api.delete(&infra).await,
            None if is_deleted(machine) => {
                self.api.patch(machine, &json!({"metadata": {"finalizers": null}})).await.map(drop)
            }
            _ if !status["nodeRef"].is_null() => Ok(()),
            Some(infra) if infra["status"]["ready"] == true && status["initialization"].is_null() => {
                let ready = [condition("InfrastructureReady", "True", "Ready")];
                let status = json!({"initialization": {"infrastructureProvisioned": true}, "conditions": ready});
                self.api.set_status(machine, status).await.map(drop)
            }
            _ if let Some(node) = node => {
                self.api.set_status(machine, json!({"nodeRef": {"name": name_of(&node)}})).await.map(drop)
            }
            _ if self.health_check.is_some_and(|limit| age > limit) => {
                let health = condition("HealthCheckSucceeded", "False", "NodeStartupTimeout");
                let conditions = status["conditions"].as_array().into_iter().flatten().cloned().chain([health]);
                self.api.set_status(machine, json!({"conditions": Value::from_iter(conditions)})).await?;
                self.api.delete(machine).await
            }
            _ => Ok(()),
        }
    }

    /// Plays until the set has exactly its replicas, of which so many have a Node. Each of the real controllers takes a
    /// step a second, and so these take their time too.
    pub async fn settle(&mut self, up: usize) -> Result<Vec<Value>> {
        let settled = async || {
            tokio::time::sleep(Duration::from_millis(400)).await;
            let machines = self.sync().await?;
            let has_node = machines.iter().filter(|machine| !machine["status"]["nodeRef"].is_null()).count();
            let is_done = (machines.len(), has_node) == (self.replicas, up) && !machines.iter().any(is_deleted);
            ensure!(
                is_done,
                "{has_node} of {} have a Node, after {} failures",
                machines.len(),
                self.provider.failures()
            );
            Ok(machines)
        };
        eventually("the set has its Machines", settled).await
    }
}
