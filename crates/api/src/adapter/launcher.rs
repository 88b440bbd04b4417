//! Hands a VM's addresses on to the objects that KubeVirt makes for it. The VM holds them, so nothing is recorded.

use std::collections::BTreeMap;

use berth_core::{Address, Catalog, Interface, Link, Spelled, Value};
use json_patch::PatchOperation;
use sha2::{Digest, Sha256};

use super::guest::BySlot;
use super::pod::MULTUS_NAMESPACE;
use super::vm::Vm;
use super::vmi::Vmi;
pub use super::vmi::owning_vm;
use crate::meta::{Meta, Owner};
use crate::multus;
use crate::names;
use crate::patch::Patch;

/// The VMI that a pod says that it runs. Anyone can say so: trust it only from KubeVirt's own user.
pub fn owning_vmi(pod: &Meta) -> Option<&Owner> {
    let (key, value) = names::LAUNCHER;
    pod.controlled_by("kubevirt.io", "VirtualMachineInstance").filter(|_| pod.label(key) == Some(value))
}

/// A running guest's interfaces, with the addresses that they are to have.
pub struct Guest {
    vmi: Vmi,
    interfaces: Vec<Interface>,
}

impl Guest {
    pub fn read(vmi: &str) -> serde_json::Result<Self> {
        let (_, vmi, workload) = super::read::<Vmi>(vmi, None)?;
        Ok(Self { vmi: vmi.unwrap_or_default(), interfaces: workload.interfaces })
    }

    pub fn meta(&self) -> &Meta {
        &self.vmi.metadata
    }

    /// Whether the guest's VM may have addresses for it that it does not know of.
    pub fn may_inherit(&self) -> bool {
        let bare = |interface: &Interface| interface.link != Link::Primary && interface.ips.is_empty();
        owning_vm(self.meta()).is_some() && self.interfaces.iter().any(bare)
    }

    /// Gives each interface without addresses those that it has on the VM: KubeVirt does not copy the template's
    /// annotations to a running guest when it plugs an interface in. One that has some keeps them.
    pub fn inherit(&mut self, vm: &str) -> serde_json::Result<()> {
        let (meta, _, vm) = super::read::<Vm>(vm, None)?;
        if owning_vm(self.meta()).is_some_and(|owner| owner.uid == meta.uid) {
            for interface in self.interfaces.iter_mut().filter(|interface| interface.ips.is_empty()) {
                let same = vm.interface(&interface.slot).filter(|own| own.link == interface.link);
                interface.ips = same.map(|own| own.ips.clone()).unwrap_or_default();
            }
        }
        Ok(())
    }

    /// Brings the VMI's `berth.dev/ips` up to date, which its next launcher pod is then created with.
    pub fn patch_vmi(&self) -> Vec<PatchOperation> {
        let addressed = self.interfaces.iter().filter(|interface| !interface.ips.is_empty());
        let record: BySlot = addressed
            .map(|own| (own.slot.to_string(), own.ips.iter().map(|ip| ip.text.to_string()).collect()))
            .collect();
        let mut patch = Patch::default();
        if super::guest::by_slot(self.meta().annotation(names::IPS)).is_ok_and(|own| own != record) {
            let text = serde_json::to_string(&record).ok().filter(|_| !record.is_empty());
            patch.entries(
                &["metadata"],
                "annotations",
                self.meta().annotations.as_ref(),
                &[(names::IPS, text.as_deref())],
            );
        }
        patch.0
    }

    /// The guest's interfaces by the names that they can have in a launcher pod's annotations.
    fn by_pod_interface(&self) -> BTreeMap<(&'static str, String), &Interface> {
        let (mut found, mut secondary) = (BTreeMap::new(), 0);
        for network in self.vmi.spec.iter().flat_map(|spec| spec.networks()) {
            let Some(multus) = &network.multus else { continue };
            let names = if multus.default == Some(true) {
                vec![(names::MULTUS_DEFAULT, String::new())]
            } else {
                secondary += 1;
                let hashed = format!("pod{:.11}", format!("{:x}", Sha256::digest(&network.name)));
                vec![(names::MULTUS, hashed), (names::MULTUS, format!("net{secondary}"))]
            };
            if let Some(interface) = self.interfaces.iter().find(|interface| interface.slot == network.name) {
                found.extend(names.into_iter().map(|name| (name, interface)));
            }
        }
        found
    }

    /// Writes the addresses into the Multus annotations that KubeVirt generated for a launcher pod.
    pub fn patch_launcher(&self, pod: &Meta, catalog: &Catalog) -> Result<Vec<PatchOperation>, String> {
        let interfaces = self.by_pod_interface();
        let mut texts = Vec::new();
        for key in [names::MULTUS, names::MULTUS_DEFAULT] {
            let Some(text) = pod.annotation(key) else { continue };
            let mut attachments = multus::parse(text).map_err(|why| format!("{key} {why}"))?;
            let mut routed = attachments.iter().any(|attachment| attachment.default_route().is_some());
            for attachment in attachments.iter_mut().filter(|attachment| !attachment.has_own_claim()) {
                // An element without an interface belongs to a binding plugin.
                let name = if key == names::MULTUS { attachment.interface_name() } else { Some("") };
                let on_network = |own: &&&Interface| {
                    [&pod.namespace, MULTUS_NAMESPACE]
                        .iter()
                        .any(|namespace| own.link == Link::Network(attachment.network(namespace)))
                };
                let Some(interface) = name.and_then(|name| interfaces.get(&(key, name.to_owned()))).filter(on_network)
                else {
                    continue;
                };
                attachment.give_ips(&interface.ips);
                if !routed {
                    let gateways: Vec<_> =
                        interface.ips.iter().filter_map(|ip| gateway(catalog, interface, ip)).collect();
                    attachment.route_through(&gateways);
                    routed = !gateways.is_empty();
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
