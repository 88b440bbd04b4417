//! NeonVM's VirtualMachine, whose one address is in its status.
//!
//! NeonVM's controller takes an address from a pool of its own, and writes it once, as the VM becomes Pending. Only a
//! later round makes the runner pod, from the stored status. So whatever that write leaves admission with is what the
//! guest boots with.

use std::net::{IpAddr, Ipv4Addr};

use berth_core::{
    Address, Assignment, Choice, Delivery, Interface, IpWant, Kind, Link, Observed, PoolKind, Role, Workload,
};
use serde::Deserialize;

use crate::Resource;
use crate::kinds::{Adapter, Object, Review, read_address};
use crate::meta::Meta;
use crate::meta::patch::Patch;

pub static VM: Adapter = Adapter::of::<NeonVm>();

const GROUP: &str = "vm.neon.tech";
const SLOT: &str = "extraNet";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct NeonVm {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    extra_network: Option<ExtraNetwork>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ExtraNetwork {
    enable: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(rename = "extraNetIP")]
    extra_net_ip: String,
    #[serde(rename = "extraNetMask")]
    extra_net_mask: String,
}

/// Whether a pod runs a VM, or is to once it has migrated. NeonVM copies the VM's annotations to such a pod, and the
/// address on its overlay interface is the guest's.
pub(super) fn is_runner(pod: &Meta) -> bool {
    // A migration's source has owners, and no controller.
    pod.owner_references.iter().flatten().any(|owner| owner.api_version.split('/').next() == Some(GROUP))
}

/// Has a VM that is stored without an address ask its pools for one, in place of any that the request brings. Returns
/// whether it does.
pub fn ask(review: &mut Review) -> bool {
    let has_address = |workload: &Workload| workload.interfaces.iter().any(|interface| !interface.ips.is_empty());
    if review.old.as_ref().is_some_and(has_address) {
        return false;
    }
    // It has named its pools since it was created, and only now is anything picked.
    review.old.iter_mut().for_each(|old| old.choices.ip = Choice::Any);
    for interface in &mut review.new.interfaces {
        (interface.ips, interface.ip_want) = (Vec::new(), IpWant::OneV4);
    }
    true
}

/// The address that a pool has given, and its mask.
fn picked(assignment: &Assignment) -> Option<(Ipv4Addr, Ipv4Addr)> {
    let given = assignment.interfaces.iter().find(|given| given.delivery == Some(Delivery::NeonVm))?;
    let Address { ip: IpAddr::V4(ip), prefix: Some(prefix) } = given.ips.first()?.value else { return None };
    Some((ip, Ipv4Addr::from_bits(!u32::MAX.checked_shr(prefix.into()).unwrap_or(0))))
}

/// For an address in the subnet that NeonVM wrote, with another mask. The guest has no gateway to make up for that.
pub fn mask_warning(json: &str, assignment: &Assignment) -> Option<String> {
    let (Status { extra_net_ip, extra_net_mask }, (ip, mask)) =
        (serde_json::from_str::<NeonVm>(json).ok()?.status, picked(assignment)?);
    let (written_ip, overlay): (Ipv4Addr, Ipv4Addr) = (extra_net_ip.parse().ok()?, extra_net_mask.parse().ok()?);
    let prefix = overlay.to_bits().leading_ones();
    (written_ip & overlay == ip & overlay && mask != overlay).then(|| {
        format!(
            "{ip} has the mask {mask}, and the overlay network {overlay}, so the guest may not reach all of it; set \
             the pool's spec.prefix to {prefix}"
        )
    })
}

impl Object for NeonVm {
    const RESOURCE: Resource = Resource::optional(GROUP, "VirtualMachine", "virtualmachines");
    const HOLDER: Kind = Kind::new("NeonVM");

    fn meta(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    fn describe(&self, workload: &mut Workload) {
        let text = Some(&self.status.extra_net_ip).filter(|text| !text.is_empty());
        if text.is_some() || self.spec.extra_network.as_ref().is_some_and(|network| network.enable) {
            let ips = text.and_then(|text| read_address(text, SLOT, workload)).into_iter().collect();
            let only_by = Some(Delivery::NeonVm);
            workload.interfaces.push(Interface { ips, only_by, ..Interface::new(SLOT, Link::Unknown) });
        } else if !workload.choices.ip.named().is_empty() {
            let key = PoolKind::Ip.annotation();
            workload.ignored.push(format!("{key} has no effect, since spec.extraNetwork.enable is not true"));
        }
    }

    fn patch(&self, _: Option<&Self>, assignment: &Assignment, patch: &mut Patch) {
        if let Some((ip, mask)) = picked(assignment) {
            patch.set(&["status"], "extraNetIP", ip.to_string());
            patch.set(&["status"], "extraNetMask", mask.to_string());
        }
    }

    /// Its runner pod has the address, and takes a moment longer to go.
    fn observe(&self, observed: Observed) -> Option<Observed> {
        Some(if observed.carried.is_empty() { observed } else { Observed { role: Role::Guest, ..observed } })
    }
}
