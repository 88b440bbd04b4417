//! Warnings that rest on more than the plan knows: on an object's keys, on its networks' definitions, and on the nodes.

use std::collections::BTreeMap;

use berth_api::kinds::Review;
use berth_api::kinds::capi::MACHINE;
use berth_api::kinds::cni::gap::Gap;
use berth_api::kinds::keys::Applied;
use berth_api::{Resource, names};
use berth_cluster::Subject;
use berth_core::{Interface, IpWant, Link, NetworkPattern, PoolKey, Text, Why, Workload, Zone, quote};

use crate::Webhook;
use crate::review::{Allowed, Answer, Request};

pub(super) const DISABLED: &str = "the namespace has the label berth.dev/allocate=disabled";
pub(super) const WARNED: &str = "AdmissionWarning";
const SKIPPED: &str = "the namespace is Berth's own, or one of the chart's skipNamespaces";
const OWNED: &str = "a control plane or a MachinePool places this Machine, or it is provisioned already";

/// The controllers that make workloads for users.
const CONTROLLERS: [Resource; 7] = [
    Resource::v1("apps", "ReplicaSet", "replicasets"),
    Resource::v1("apps", "StatefulSet", "statefulsets"),
    Resource::v1("apps", "DaemonSet", "daemonsets"),
    Resource::v1("batch", "Job", "jobs"),
    Resource::optional("pool.kubevirt.io", "VirtualMachinePool", "virtualmachinepools"),
    Resource::optional("kubevirt.io", "VirtualMachineInstanceReplicaSet", "virtualmachineinstancereplicasets"),
    Resource::optional("cluster.x-k8s.io", "MachineSet", "machinesets"),
];

impl Webhook {
    /// For a request that Berth has no part in. The API server goes on if it gets no answer.
    pub(crate) fn advise(&self, request: &Request<'_>, is_skipped: bool) -> Answer {
        let labels = self.caches.namespace(&request.namespace).unwrap_or_default();
        let is_disabled = request.operation == "CREATE" && labels.get(names::ALLOCATE) == Some("disabled");
        let workload = self.read_workload(request).ok().flatten();
        let is_owned = workload
            .as_ref()
            .is_some_and(|Review { new, .. }| new.holder.kind == MACHINE.holder && !new.placement.open);
        let reasons = [(is_skipped, SKIPPED), (is_disabled, DISABLED), (is_owned, OWNED)];
        let mut warnings = self.misplaced_keys(request, reasons.into_iter().find_map(|(is, why)| is.then_some(why)));
        let is_empty = |one: &Interface| one.mac.get().is_none() && one.ips.is_empty();
        let reservation = workload.as_ref().map(|review| &review.new).filter(|new| new.holder.kind.is_reservation());
        if is_skipped && reservation.is_some_and(|new| new.interfaces.iter().all(is_empty)) {
            warnings.push(format!("nothing is reserved, since {SKIPPED}; set spec.ips or spec.mac"));
        }
        workload.iter().for_each(|review| self.tell_controller(request, review, WARNED, &warnings));
        Ok(Allowed { patch: Vec::new(), warnings })
    }

    /// KubeVirt copies annotations from templates to where they mean nothing.
    pub(super) fn misplaced_keys(&self, request: &Request<'_>, unseen: Option<&str>) -> Vec<String> {
        let objects = request.objects().ok().flatten().filter(|_| !self.is_kubevirt(request));
        let applied = objects.map(|(json, stored)| Applied { kind: &request.kind.kind, json, stored, unseen });
        applied.map(|applied| applied.warnings()).unwrap_or_default()
    }

    /// The same, of all its keys and not only the new ones.
    pub(super) fn keys_as_created(&self, request: &Request<'_>) -> Vec<String> {
        let Ok(Some((json, stored))) = request.objects() else { return Vec::new() };
        Applied { kind: &request.kind.kind, json, stored: stored.map(|_| "{}"), unseen: None }.warnings()
    }

    /// A warning for each Multus network that would not honour an address, or its pool's routes. `given` has each
    /// address's interface and pool.
    pub(super) fn undeliverable<'a>(
        &self,
        workload: &Workload,
        given: impl Iterator<Item = (&'a Text, &'a PoolKey)>,
        by_cloud_init: bool,
    ) -> Vec<String> {
        let (pools, mut warnings) = (self.caches.pools(), BTreeMap::new());
        for (slot, key) in given {
            let interface = workload.interface(slot).filter(|interface| interface.ip_want == IpWant::EachFamily);
            let Some(Link::Network(network)) = interface.map(|interface| &interface.link) else { continue };
            let pool = pools.catalog.ips.iter().find(|pool| pool.key == *key);
            let Some(pool) = pool.filter(|_| !warnings.contains_key(network)) else { continue };
            let pattern = NetworkPattern { namespace: Some(network.namespace.clone()), name: network.name.clone() };
            // The plan tells of a network without a definition.
            let worst = self.caches.worst_gap(&[pattern], &pool.gives, by_cloud_init).flatten();
            let fault = worst.filter(|worst| worst.gap.is_fault && worst.gap != Gap::MISSING);
            warnings.extend(fault.map(|worst| (network, worst.explain(&pools.catalog))));
        }
        warnings.iter().map(|(network, text)| format!("the network {} {text}", quote(&network.to_string()))).collect()
    }

    /// A Machine's domains are those of another cluster.
    pub(super) async fn unknown_zone(&self, workload: &Workload, zone: Option<&Zone>) -> Option<String> {
        let zone = zone.filter(|_| workload.placement.cluster.is_empty())?;
        Why::unknown_zone(&zone.name, self.caches.zones_of_nodes().await.as_deref()).map(|why| why.message)
    }

    /// Nobody reads the warnings that a controller gets, so its own object gets them as Events.
    pub(super) fn tell_controller(
        &self,
        request: &Request<'_>,
        review: &Review,
        reason: &'static str,
        warnings: &[String],
    ) {
        let owned = |resource: Resource| Some((resource, review.meta.controlled_by(resource.group, resource.kind)?));
        let Some((resource, owner)) = CONTROLLERS.into_iter().find_map(owned) else { return };
        let kind = review.new.holder.kind.shared();
        let (namespace, name, uid) = (review.meta.namespace.clone(), owner.name.clone(), Some(owner.uid.clone()));
        let subject = Subject { resource, namespace, name, uid };
        if !request.is_dry_run() && !warnings.is_empty() {
            self.events.warn(subject, reason, "", format!("one of its {kind}s: {}", warnings.join(". ")));
        }
    }
}
