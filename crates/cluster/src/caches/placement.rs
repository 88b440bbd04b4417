//! What must be looked up before a workload can be placed: the domains that there are, and what ties it down.

use std::collections::BTreeMap;

use berth_api::Head;
use berth_api::kinds::capi::{self, WorkloadCluster};
use berth_api::kinds::cloudstack;
use berth_api::kinds::cloudstack::domain::{Constraints, FailureDomain};
use berth_api::kinds::kubevirt::{VM, VMI, instancetype};
use berth_core::{Domains, Holder, Instancetype, Labels, Placement, Pool, Text, Unfit, Why, Workload, quote};

use super::nodes::Nodes;
use crate::{ApiError, Caches, Cluster, Scope};

const OWN_SELECTOR: &str = "its instancetype has a nodeSelector, and KubeVirt allows a VM no second one";

/// Whether the instancetype has a `nodeSelector`. `None` if it does not exist, or if one that it may turn out to be has.
async fn selects_nodes(cluster: &Cluster, namespace: &str, source: &Instancetype) -> Result<Option<bool>, ApiError> {
    let (shared, namespaced) =
        (Scope::from(instancetype::OF_CLUSTER), Scope::within(instancetype::OF_NAMESPACE, namespace));
    let (scope, name) = match source {
        Instancetype::OfCluster(name) => (shared, name),
        Instancetype::OfNamespace(name) => (namespaced, name),
        Instancetype::Revision(name) => (Scope::within(instancetype::REVISION, namespace), name),
        Instancetype::Inferred => {
            let mut any = false;
            for scope in [shared, namespaced] {
                cluster.list(&scope, |json| any |= instancetype::has_node_selector(json)).await?;
            }
            return Ok((!any).then_some(false));
        }
    };
    let (resource, json) = (scope.resource, cluster.get_stated(scope, name).await?);
    let can_exist = resource.version.is_some() || cluster.has(resource);
    Ok(json.map(|json| instancetype::has_node_selector(&json)).or((!can_exist).then_some(false)))
}

/// The zone of a VM's node, or why it cannot be given one now. `None` if the VM is stopped.
async fn running_in(cluster: &Cluster, vm: &Holder, nodes: &Nodes) -> Result<Option<Result<Text, Why>>, ApiError> {
    let Some(vmi) = cluster.get(Scope::within(VMI.resource, &vm.namespace), &vm.name.to_string()).await? else {
        return Ok(None);
    };
    let status = Head::status(&vmi)?;
    let why = |message: &str| Why::new("Running", format!("{message}; add the annotation anew when that has changed"));
    Ok(match status["nodeName"].as_str().filter(|name| !name.is_empty()) {
        _ if status["phase"] == "Succeeded" || status["phase"] == "Failed" => None,
        _ if status["migrationState"].is_object() && status["migrationState"]["endTimestamp"].is_null() => {
            Some(Err(why("it is migrating")))
        }
        Some(node) => Some(nodes.zone_of(node).cloned().ok_or_else(|| why("it runs on a node that has no zone"))),
        None => Some(Err(why("it is starting, and has no node yet"))),
    })
}

/// The Cluster's domains, and those of them that the Machine's CloudStackMachine rules out.
async fn look_up_cluster(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    placement: &mut Placement,
) -> Result<(), ApiError> {
    let infrastructure = placement.infrastructure.as_deref().unwrap_or_default();
    let (workload_cluster, machine) = tokio::try_join!(
        cluster.get_stated(Scope::within(capi::CLUSTER, namespace), name),
        cluster.get_stated(Scope::within(cloudstack::MACHINE.resource, namespace), infrastructure)
    )?;
    if let Some(json) = workload_cluster {
        placement.offered = WorkloadCluster::read(&serde_json::from_str::<Head>(&json)?.metadata, &json).domains;
    }
    let constraints = machine.and_then(|json| Constraints::read(&json).ok()).unwrap_or_default();
    let names = placement.offered.iter().map(|domain| (cloudstack::domain::name_of(domain, name), (domain, None)));
    let mut domains = BTreeMap::from_iter(names);
    if constraints.first_network.is_some() {
        let keep = |json: &str| {
            let meta = serde_json::from_str::<Head>(json).unwrap_or_default().metadata;
            domains.entry(meta.name.clone()).and_modify(|(_, object)| *object = FailureDomain::read(&meta, json));
        };
        cluster.list(&Scope::within(cloudstack::domain::RESOURCE, namespace), keep).await?;
    }
    let unfit =
        |(domain, object): (&Text, Option<_>)| Some((domain.clone(), constraints.rule_out(domain, object.as_ref())?));
    placement.unfit = domains.into_values().filter_map(unfit).collect();
    Ok(())
}

impl Caches {
    /// Completes the placement of a workload that has no zone. It reads nothing unless a DomainPool serves it.
    pub async fn complete_placement(
        &self,
        cluster: &Cluster,
        workload: &mut Workload,
        namespace: &Labels,
    ) -> Result<(), ApiError> {
        let Workload { holder, labels, choices, placement, .. } = workload;
        let catalog = self.pools().catalog.clone();
        let pools = catalog.domain_pools(&holder.key().kind, labels, namespace, &choices.domain);
        if pools.is_empty() || !placement.open || !holder.is_valid() {
            return Ok(());
        }
        let cluster = &cluster.for_tenant(&holder.namespace);
        if let Some((_, name)) = placement.cluster.clone().split_once('/') {
            return look_up_cluster(cluster, &holder.namespace, name, placement).await;
        }
        placement.open = !cluster.is_tied_by(&holder.namespace, &placement.volumes).await?;
        if let Some(source) = placement.instancetype.as_ref().filter(|_| placement.open) {
            let why = match (selects_nodes(cluster, &holder.namespace, source).await?, source) {
                (Some(false), _) => None,
                (Some(true), _) => Some(OWN_SELECTOR),
                (None, Instancetype::Inferred) => {
                    Some("its instancetype is yet to be inferred, and some have a nodeSelector; name one")
                }
                (None, _) => {
                    Some("its instancetype does not exist, and may come with a nodeSelector; create that first")
                }
            };
            placement.left_alone = why.map(|why| Why::new("Instancetype", why));
        }
        if placement.open && placement.left_alone.is_none() {
            self.look_up_nodes(cluster, holder, &pools, placement).await?;
        }
        placement.open &= placement.left_alone.is_none();
        Ok(())
    }

    async fn look_up_nodes(
        &self,
        cluster: &Cluster,
        holder: &Holder,
        pools: &[&Pool<Domains>],
        placement: &mut Placement,
    ) -> Result<(), ApiError> {
        let nodes = self.listed_nodes().await?;
        let listed = pools.iter().flat_map(|pool| &pool.gives.listed).map(|domain| &domain.name);
        let unfit = placement.needs.unfit(listed.chain(nodes.fleet.open_zones()).collect(), &nodes.fleet);
        placement.unfit = unfit.into_iter().map(|zone| (zone.clone(), Unfit::NoNode)).collect();
        placement.offered = nodes.fleet.open_zones().cloned().collect();
        // Only a stored VM has a UID.
        if holder.kind == VM.holder && holder.uid.is_some() && placement.leaves.is_none() {
            match running_in(cluster, holder, &nodes).await? {
                Some(Ok(zone)) if pools.iter().any(|pool| pool.counts(&zone)) => placement.runs_in = Some(zone),
                Some(Ok(zone)) => {
                    let why = format!("it runs in {}, which the pool does not list", quote(&zone));
                    placement.left_alone = Some(Why::new("Running", why));
                }
                other => placement.left_alone = other.and_then(Result::err),
            }
        }
        Ok(())
    }

    /// For a VM that has a zone from Berth, and is given another instancetype.
    pub async fn check_instancetype(&self, cluster: &Cluster, workload: &mut Workload) -> Result<(), ApiError> {
        let Workload { holder, placement, .. } = workload;
        if let Some(source) = &placement.instancetype
            && selects_nodes(&cluster.for_tenant(&holder.namespace), &holder.namespace, source).await? == Some(true)
        {
            placement.left_alone = Some(Why::new("Instancetype", OWN_SELECTOR));
        }
        Ok(())
    }
}
