//! Hands a VM's addresses on to the objects that KubeVirt makes for it. The VM holds them, so nothing is recorded.

use std::collections::BTreeMap;

use berth_core::{
    Address, Catalog, Interface, IpWant, Labels, Link, Relation, Spelled, Value, Workload, is_dns_subdomain,
};
use json_patch::PatchOperation;
use sha2::{Digest, Sha256};

use super::spec::BySlot;
use super::vm::Vm;
use super::vmi::Vmi;
use crate::kinds::cni::multus::{self, DefaultRoutes};
use crate::kinds::kubevirt::VMI;
use crate::kinds::{CountsAs, cni, kubevirt};
use crate::meta::patch::Patch;
use crate::meta::{Meta, Owner};
use crate::names;

pub use super::vmi::owning_vm;

/// The VMI that a pod says that it runs. Anyone can say so: trust it only from KubeVirt's own user.
pub fn owning_vmi(pod: &Meta) -> Option<&Owner> {
    let (key, value) = kubevirt::LAUNCHER;
    let owner = pod.controlled_by("kubevirt.io", "VirtualMachineInstance");
    owner.filter(|owner| pod.label(key) == Some(value) && is_dns_subdomain(&owner.name))
}

pub(crate) const COUNTS_AS: CountsAs = CountsAs { owner: &VMI, label: super::LAUNCHER };

/// A launcher pod counts as its VMI, and so as that VMI's VM.
pub(crate) fn relation(pod: &Meta) -> Option<Relation> {
    let vmi = owning_vmi(pod)?;
    Some(Relation::CountsAs { kind: VMI.holder.clone(), name: vmi.name.clone(), unproven: Some(vmi.uid.clone()) })
}

/// The name that a launcher pod has for its guest's interface.
pub fn hashed(name: &str) -> String {
    format!("pod{:.11}", format!("{:x}", Sha256::digest(name)))
}

/// A running guest's interfaces, with the addresses that they are to have.
pub struct Guest {
    vmi: Vmi,
    workload: Workload,
    /// Its own Multus annotation has come into force, with values that nothing has checked.
    revived: bool,
}

impl Guest {
    pub fn read(vmi: &str) -> serde_json::Result<Self> {
        let (_, vmi, workload) = crate::kinds::read::<Vmi>(vmi, None)?;
        Ok(Self { vmi: vmi.unwrap_or_default(), workload, revived: false })
    }

    /// The VMI as KubeVirt is updating it from `old`.
    pub fn updated_from(mut self, old: &Workload) -> Self {
        self.workload.leave_networks(old);
        // Once the last Multus interface is unplugged, KubeVirt no longer replaces that annotation.
        let states =
            |workload: &Workload| workload.interfaces.iter().any(|interface| interface.stated_in == cni::MULTUS);
        Self { revived: states(&self.workload) && !states(old), ..self }
    }

    pub fn meta(&self) -> &Meta {
        &self.vmi.metadata
    }

    /// Whether the guest's VM may have addresses for it that it does not know of.
    pub fn may_inherit(&self) -> bool {
        owning_vm(self.meta()).is_some() && self.workload.may_inherit()
    }

    /// [`Self::inherit_within`], where no two networks share a space.
    pub fn inherit(&mut self, vm: &str) -> serde_json::Result<()> {
        self.inherit_within(vm, &Catalog::default())
    }

    /// Gives each interface without addresses those that it has on the VM.
    pub fn inherit_within(&mut self, vm: &str, catalog: &Catalog) -> serde_json::Result<()> {
        let (meta, _, vm) = crate::kinds::read::<Vm>(vm, None)?;
        if owning_vm(self.meta()).is_some_and(|owner| owner.uid == meta.uid) {
            self.workload.inherit(&vm, catalog);
        }
        Ok(())
    }

    /// Gives a guest that is starting its pools' present prefix lengths. Pools select `vm`.
    pub fn refreshed(mut self, vm: &Workload, namespace: &Labels, catalog: &Catalog) -> Self {
        for interface in self.workload.interfaces.iter_mut().filter(|interface| !interface.is_stated()) {
            catalog.refresh(vm, namespace, &interface.link, &mut interface.ips);
        }
        self
    }

    /// Brings the VMI's annotations up to date, which its next launcher pod is then created with.
    pub fn patch_vmi(&self) -> Vec<PatchOperation> {
        let addressed =
            self.workload.interfaces.iter().filter(|interface| !interface.is_stated() && !interface.ips.is_empty());
        let record: BySlot = addressed
            .map(|interface| (interface.slot.to_string(), interface.ips.iter().map(|ip| ip.text.to_string()).collect()))
            .collect();
        let text = serde_json::to_string(&record).ok().filter(|_| !record.is_empty());
        let differs = super::spec::by_slot(self.meta().annotation(names::IPS)).is_ok_and(|stored| stored != record);
        let wanted = [differs.then_some((names::IPS, text.as_deref())), self.revived.then_some((cni::MULTUS, None))];
        let mut patch = Patch::default();
        let wanted: Vec<_> = wanted.into_iter().flatten().collect();
        patch.entries(&["metadata"], "annotations", self.meta().annotations.as_ref(), &wanted);
        patch.0
    }

    /// The guest's interfaces by the names that they can have in a launcher pod's annotations.
    fn by_pod_interface(&self) -> BTreeMap<(&'static str, String), &Interface> {
        let (mut found, mut secondary) = (BTreeMap::new(), 0);
        for network in self.vmi.spec.iter().flat_map(|spec| spec.networks()) {
            let Some(multus) = &network.multus else { continue };
            let names = if multus.default == Some(true) {
                vec![(cni::MULTUS_DEFAULT, String::new())]
            } else {
                secondary += 1;
                vec![(cni::MULTUS, hashed(&network.name)), (cni::MULTUS, format!("net{secondary}"))]
            };
            // Addresses here would override those that another annotation states.
            if let Some(interface) =
                self.workload.interface(&network.name).filter(|found| found.ip_want != IpWant::Never)
            {
                found.extend(names.into_iter().map(|name| (name, interface)));
            }
        }
        found
    }

    /// Writes the addresses into the Multus annotations that KubeVirt generated for a launcher pod.
    pub fn patch_launcher(&self, pod: &Meta, catalog: &Catalog) -> Result<Vec<PatchOperation>, String> {
        let (interfaces, mut lists) = (self.by_pod_interface(), Vec::new());
        for (key, namespace) in [(cni::MULTUS, &*pod.namespace), (cni::MULTUS_DEFAULT, multus::DEFAULT_NAMESPACE)] {
            let Some(text) = pod.annotation(key) else { continue };
            lists.push((key, namespace, text, multus::parse(text).map_err(|why| format!("{key} {why}"))?));
        }
        let mut routes = DefaultRoutes::of(lists.iter().flat_map(|(.., attachments)| attachments));
        // A guest with network data has its default route from there. Its launcher may not even have the address.
        let is_routed = self.meta().annotation(names::NETWORK_DATA).is_none();
        let mut texts = Vec::new();
        for (key, namespace, text, mut attachments) in lists {
            for attachment in attachments.iter_mut().filter(|attachment| !attachment.has_own_claim()) {
                // An element without an interface belongs to a binding plugin.
                let name = if key == cni::MULTUS { attachment.interface_name() } else { Some("") };
                let interface = name.and_then(|name| interfaces.get(&(key, name.to_owned())));
                if let Some(found) =
                    interface.filter(|found| found.link == Link::Network(attachment.network(namespace)))
                {
                    attachment.give_ips(&found.ips);
                    let gateways = found.ips.iter().filter(|_| is_routed).filter_map(|ip| gateway(catalog, found, ip));
                    routes.give(attachment, &Vec::from_iter(gateways));
                }
            }
            texts.push((key, multus::print(&attachments, text, None)));
        }
        let wanted: Vec<_> = texts.iter().map(|(key, text)| (*key, Some(text.as_str()))).collect();
        let mut patch = Patch::default();
        patch.entries(&["metadata"], "annotations", pod.annotations.as_ref(), &wanted);
        Ok(patch.0)
    }
}

/// The gateway of the address's pool, if that pool takes the default route.
fn gateway(catalog: &Catalog, interface: &Interface, address: &Spelled<Address>) -> Option<std::net::IpAddr> {
    let value: Value = catalog.locate(&interface.link, address.value.ip, &berth_core::Choice::Any)?;
    catalog.covering(&value).find(|pool| pool.gives.default_route)?.gives.subnets.gateway
}
