//! The pod: its Multus attachments, and its address on the primary network.

pub(super) mod node_needs;
pub(crate) mod scheduling;
mod stateful_set;
pub mod volume;

use std::collections::{BTreeMap, BTreeSet};

use berth_core::{
    Address, Assignment, Choice, Delivery, Exemption, Given, HeldValue, Interface, IpWant, Kind, Link, MacOrIp,
    MacWant, Network, Nonce, Observed, Relation, Role, Workload,
};
use json_patch::PatchOperation;
use serde::Deserialize;

use self::scheduling::{Affinity, Scheduling, Spreads, Volumes, placed};
use crate::kinds::cni::multus::{self, Attachment, DefaultRoutes};
use crate::kinds::cni::places::{self, PRIMARY, Places, slot};
use crate::kinds::kubevirt::launcher;
use crate::kinds::{Adapter, CountsAs, Object, cni, neonvm};
use crate::limits::{check_whole, first_keys, small};
use crate::meta::patch::Patch;
use crate::meta::{Map, Meta};
use crate::{Resource, limits, names};

pub static POD: Adapter = Adapter::of::<Pod>();
pub static STATEFUL_SET: Adapter = Adapter::of::<stateful_set::StatefulSet>();

/// Marks a new pod with its admission's nonce. When that pod ends, the admission is known to be over.
pub fn mark(pod: &Meta, admission: Nonce) -> Vec<PatchOperation> {
    let (mut patch, nonce) = (Patch::default(), admission.to_string());
    patch.entries(&["metadata"], "annotations", pod.annotations.as_ref(), &[(names::ADMISSION, Some(&nonce))]);
    patch.0
}

/// The reverse of [`mark`].
pub fn admission_of(pod: &Meta) -> Option<Nonce> {
    pod.annotation(names::ADMISSION)?.parse().ok()
}

const MULTUS_KEYS: [&str; 2] = [cni::MULTUS, cni::MULTUS_DEFAULT];
/// Anyone can write a report on any pod. Beside the values that the pod states, as many again are kept, and this many
/// more.
const MAX_REPORTED: usize = 32;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    host_network: Option<bool>,
    node_name: Option<String>,
    #[serde(deserialize_with = "first_keys")]
    node_selector: Option<Map>,
    #[serde(deserialize_with = "small")]
    affinity: Option<Affinity>,
    #[serde(deserialize_with = "small")]
    tolerations: Option<node_needs::Tolerations>,
    #[serde(deserialize_with = "small")]
    topology_spread_constraints: Option<Spreads>,
    #[serde(deserialize_with = "small")]
    volumes: Option<Volumes>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Option<String>,
}

impl Pod {
    fn scheduling(&self) -> Scheduling<'_> {
        let Spec { node_name, node_selector, affinity, topology_spread_constraints: spread, volumes, .. } = &self.spec;
        let (node_selector, affinity) = (node_selector.as_ref(), affinity.as_ref());
        let (spread, volumes) = (spread.as_ref(), volumes.as_ref());
        let tolerations = self.spec.tolerations.as_ref();
        Scheduling { node_selector, affinity, tolerations, spread, volumes, node_name: node_name.as_deref() }
    }

    fn attachments(&self, key: &str) -> Result<Vec<Attachment>, String> {
        self.metadata.annotation(key).map_or(Ok(Vec::new()), multus::parse)
    }

    /// A runner's annotation is a copy of its VM's, and speaks of the VM.
    fn ip_choice(&self) -> Choice {
        if neonvm::is_runner(&self.metadata) { Choice::None } else { self.metadata.choices().ip }
    }

    /// Whether the pod has a say about the primary network, and Multus has not replaced that network.
    fn has_primary(&self) -> bool {
        let has = |key| self.metadata.annotation(key).is_some_and(|text| !text.trim().is_empty());
        (has(cni::CALICO) || has(cni::KUBE_OVN) || !self.ip_choice().named().is_empty()) && !has(cni::MULTUS_DEFAULT)
    }

    /// The annotation for the primary network's addresses, if it has to change.
    fn primary_annotation(&self, old: Option<&Self>, given: &Given) -> Option<(&'static str, String)> {
        let ips: Vec<_> = given.ips.iter().map(|ip| ip.value.ip.to_string()).collect();
        match given.delivery {
            Some(Delivery::Calico) => Some((cni::CALICO, serde_json::to_string(&ips).ok()?)),
            Some(Delivery::KubeOvn) => Some((cni::KUBE_OVN, ips.join(","))),
            _ => [cni::CALICO, cni::KUBE_OVN].into_iter().find_map(|key| {
                let omitted = self.metadata.annotation(key).is_none() && !ips.is_empty();
                Some((key, old?.metadata.annotation(key).filter(|_| omitted)?.to_owned()))
            }),
        }
    }

    /// What Multus says that the pod has, which still holds if its own annotation has been edited since.
    fn reported(&self) -> Vec<HeldValue> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Reported {
            name: String,
            default: bool,
            interface: String,
            mac: String,
            ips: Vec<String>,
        }
        let text = self.metadata.annotation(cni::MULTUS_STATUS).unwrap_or_default();
        let reports: Vec<Reported> = limits::parse(text).unwrap_or_default();
        let values = |report: Reported| {
            let slot = Interface::new(&report.interface, Link::Unknown).slot;
            let link =
                if report.name.contains('/') { Link::Network(Network::new(&report.name, "")) } else { Link::Unknown };
            let ips = report.ips.into_iter();
            let ips = ips.filter_map(move |text| Some(MacOrIp::Ip(text.parse::<Address>().ok()?.ip, link.clone())));
            let values = report.mac.parse().ok().map(MacOrIp::Mac).into_iter().chain(ips);
            values.map(move |thing| HeldValue { adoptable: false, ..HeldValue::new(&slot, thing) })
        };
        let is_attached =
            |report: &Reported| !report.default || self.metadata.annotation(cni::MULTUS_DEFAULT).is_some();
        reports.into_iter().filter(is_attached).flat_map(values).collect()
    }
}

impl Object for Pod {
    const RESOURCE: Resource = Resource::v1("", "Pod", "pods");
    const HOLDER: Kind = Kind::new("Pod");
    const COUNTS_AS: Option<CountsAs> = Some(launcher::COUNTS_AS);
    const FINISHED: &[(&str, &str)] = &[("status.phase", "Succeeded"), ("status.phase", "Failed")];
    const IS_IN_METADATA: bool = true;

    fn meta(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    fn check_size(&self) -> Result<(), String> {
        check_whole(self.spec.node_selector.as_ref().map_or(0, Map::len), "keys in nodeSelector")
    }

    fn describe(&self, workload: &mut Workload) {
        let meta = &self.metadata;
        let set = workload.holder.key().keeper().and_then(|(set, _)| set.name.exact().cloned());
        if meta.controlled_by("apps", "StatefulSet").is_some_and(|owner| Some(&owner.name) == set.as_ref()) {
            workload.holder.kind = STATEFUL_SET.holder.clone();
        }
        // No network plugin is called for a pod on the host's network.
        let networked = self.spec.host_network != Some(true);
        let unnetworked = (!networked).then_some(Exemption::HostNetwork);
        workload.exemption = unnetworked.or(Some(Exemption::Unattached));
        workload.choices.ip = self.ip_choice();
        let places = Places {
            annotations: meta.annotations.as_ref(),
            namespace: &meta.namespace,
            primary: PRIMARY,
            is_guest: false,
        };
        let attachments = MULTUS_KEYS.map(|key| places.attachments(key, workload)).concat();
        for (attachment, slot, namespace) in &attachments {
            let mut interface = attachment.read(slot, namespace, workload);
            interface.exemption = unnetworked.or(attachment.has_own_claim().then_some(Exemption::OwnClaim));
            if networked {
                interface.mac_want = MacWant::IfAsked;
                interface.ip_want = if attachment.has_own_claim() { IpWant::Never } else { IpWant::EachFamily };
            }
            workload.interfaces.push(interface);
        }
        let mut delivered_by = MULTUS_KEYS.to_vec();
        if self.has_primary() {
            let ip_want = if networked { IpWant::EachFamily } else { IpWant::Never };
            let interface = Interface { ip_want, exemption: unnetworked, ..places.read_primary(workload) };
            workload.interfaces.push(interface);
            delivered_by.extend([cni::CALICO, cni::KUBE_OVN]);
        }
        for (attachment, slot, namespace) in &attachments {
            places::state_shadowed(attachment, slot, namespace, workload);
        }
        places.read(&delivered_by, workload);
        self.scheduling().describe(meta, &mut workload.placement);
        workload.placement.fixed = true;
        workload.choices.domain = std::mem::take(&mut workload.choices.domain).only_if_named();
    }

    fn patch(&self, old: Option<&Self>, assignment: &Assignment, patch: &mut Patch) {
        let mut given = assignment.interfaces.iter();
        let mut texts = Vec::new();
        let mut routes = DefaultRoutes::of(MULTUS_KEYS.map(|key| self.attachments(key)).iter().flatten().flatten());
        for key in MULTUS_KEYS {
            let (Some(text), Ok(mut attachments)) = (self.metadata.annotation(key), self.attachments(key)) else {
                continue;
            };
            let stored = old.and_then(|old| old.attachments(key).ok()).unwrap_or_default();
            let place = |at, element: &Attachment| (slot(key, at, element), element.network(""));
            let gateways: BTreeMap<_, _> =
                stored.iter().enumerate().map(|(at, element)| (place(at, element), element.gateways())).collect();
            for ((at, attachment), given) in attachments.iter_mut().enumerate().zip(given.by_ref()) {
                let omitted = attachment.clone();
                attachment.give_ips(&given.ips);
                if *attachment != omitted {
                    routes.give(attachment, gateways.get(&place(at, &omitted)).map_or(&[], Vec::as_slice));
                }
                routes.give(attachment, &given.default_route);
                given.mac.iter().for_each(|mac| attachment.give_mac(mac));
            }
            texts.push((key, multus::print(&attachments, text, old.and_then(|old| old.metadata.annotation(key)))));
        }
        texts.extend(given.next().filter(|_| self.has_primary()).and_then(|given| self.primary_annotation(old, given)));
        let texts = texts.iter().map(|(key, text)| (*key, Some(text.as_str())));
        let wanted: Vec<_> = texts.chain(placed(assignment.zone.as_ref())).collect();
        patch.entries(&["metadata"], "annotations", self.metadata.annotations.as_ref(), &wanted);
        self.scheduling().patch(&["spec"], assignment.zone.as_ref(), patch);
    }

    fn observe(&self, observed: Observed) -> Option<Observed> {
        if Self::FINISHED.iter().any(|(_, phase)| self.status.phase.as_deref() == Some(phase)) {
            return None;
        }

        let mut carried = observed.carried.into_vec();
        let mut known: BTreeSet<_> = carried.iter().map(|held| held.thing.clone()).collect();
        let reported = self.reported().into_iter().filter(|report| known.insert(report.thing.clone()));
        carried.extend(reported.take(carried.len() + MAX_REPORTED));
        let keeper = self.metadata.controller().filter(|_| observed.holder.kind == STATEFUL_SET.holder);
        let relation = launcher::relation(&self.metadata).or(keeper.map(|set| Relation::KeptBy(set.uid.clone())));
        Some(Observed { role: Role::Pod, carried: carried.into(), relation: relation.map(Box::new), ..observed })
    }
}
