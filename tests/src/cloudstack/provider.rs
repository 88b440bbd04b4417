//! Plays the CloudStack provider's machine controller and the kubelets of its instances. The order of its writes, and
//! the words of its Events, are the real provider's.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use crate::harness::*;

const FINALIZER: &str = "cloudstackmachine.infrastructure.cluster.x-k8s.io";

/// What becomes of an instance in a broken domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It stays in the state Starting.
    Hangs,
    /// It gets the state Error, for which the provider deletes the Machine.
    Errs,
    /// It runs, and never joins its cluster.
    NoNode,
    /// It is never deployed.
    NoFreeIps,
}

pub struct Provider<'a> {
    api: &'a Api,
    namespace: &'a str,
    faults: Mutex<BTreeMap<String, Fault>>,
    /// The Machines that have met a fault.
    failed: Mutex<BTreeSet<String>>,
}

impl<'a> Provider<'a> {
    pub fn new(api: &'a Api, namespace: &'a str) -> Self {
        Self { api, namespace, faults: Mutex::default(), failed: Mutex::default() }
    }

    /// These domains are broken from now on, and no others.
    pub fn set_broken(&self, domains: &[&str], fault: Fault) {
        *self.faults.lock() = domains.iter().map(|domain| (domain.to_string(), fault)).collect();
    }

    pub fn failures(&self) -> usize {
        self.failed.lock().len()
    }

    /// Takes every machine one step further.
    pub async fn sync(&self) -> Result<()> {
        let list = |kind| self.api.list(kind, self.namespace);
        let (machines, infra) = tokio::try_join!(list("machines"), list("cloudstackmachines"))?;
        let steps = infra.iter().map(async |infra| {
            let machine =
                machines.iter().find(|machine| machine["spec"]["infrastructureRef"]["name"] == name_of(infra));
            match machine.filter(|machine| machine["spec"]["bootstrap"]["dataSecretName"].is_string()) {
                _ if is_deleted(infra) => self.destroy(infra).await,
                Some(machine) if !is_deleted(machine) && infra["status"]["ready"] != true => {
                    self.deploy(infra, machine).await
                }
                _ => Ok(()),
            }
        });
        futures::future::join_all(steps).await.into_iter().collect()
    }

    async fn deploy(&self, infra: &Value, machine: &Value) -> Result<()> {
        let (name, domain) = (name_of(infra), zone_of(machine).unwrap_or_default());
        let fault = self.faults.lock().get(&domain).copied();
        if fault.is_some() && !self.failed.lock().insert(name.to_owned()) {
            return Ok(());
        }
        let filled_in = json!({"metadata": {"labels": {"cloudstackfailuredomain.infrastructure.cluster.x-k8s.io/name": "own"}}, "spec": {"failureDomainName": domain}});
        if fault == Some(Fault::NoFreeIps) {
            self.warn(infra, "Creating", r#"Creating CloudStack machine failed: no free IPs available in network "7""#)
                .await?;
            return self.api.patch(infra, &filled_in).await.map(drop);
        }
        let state = match fault {
            Some(Fault::Hangs) => {
                self.warn(infra, "Starting", "Instance not ready, is Starting").await?;
                "Starting"
            }
            Some(Fault::Errs) => {
                self.warn(infra, "Error", "CloudStackMachine VM in error state. Deleting associated Machine").await?;
                self.api.delete(machine).await?;
                "Error"
            }
            _ => "Running",
        };
        let id = format!("cloudstack:///{}", text(&infra["metadata"]["uid"])?);
        let deployed = json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {"providerID": id}});
        self.api.patch(infra, &merge(filled_in, deployed)).await?;
        let status =
            json!({"ready": state == "Running", "instanceState": state, "instanceStateLastUpdated": timestamp()});
        self.api.set_status(infra, status).await?;
        if fault.is_none() {
            // Cluster API counts a Machine as available only once its Node has reported all of these.
            let conditions =
                [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")];
            let conditions = conditions.map(|(name, status)| json!({"type": name, "status": status}));
            let joined = json!({"spec": {"providerID": id}, "status": {"conditions": conditions}});
            self.api.create(&merge(labelled(node(name), ZONE, &domain), joined)).await?;
        }
        Ok(())
    }

    async fn destroy(&self, infra: &Value) -> Result<()> {
        self.api.try_patch(infra, &json!({"metadata": {"finalizers": null}})).await.map(drop)
    }

    async fn warn(&self, infra: &Value, reason: &str, message: &str) -> Result<()> {
        let subject = json!({"kind": infra["kind"], "namespace": self.namespace, "name": name_of(infra), "uid": infra["metadata"]["uid"]});
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": metadata("provider-"), "type": "Warning",
            "involvedObject": subject, "reason": reason, "message": message,
        });
        self.api.create(&within(self.namespace, event)).await.map(drop)
    }
}
