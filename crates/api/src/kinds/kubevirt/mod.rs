//! KubeVirt: the VirtualMachine, the VirtualMachineInstance that runs it, and the launcher pod that runs that.

pub mod boot;
pub mod instancetype;
pub mod launcher;
pub mod orders;
pub mod progress;
pub mod report;
pub(super) mod spec;
mod vm;
mod vmi;
mod volumes;

use super::Adapter;
use crate::Resource;

pub static VM: Adapter = Adapter::of::<vm::Vm>();
pub static VMI: Adapter = Adapter::of::<vmi::Vmi>();

/// The object that installs KubeVirt in its own namespace.
pub const INSTALLATION: Resource = Resource::optional("kubevirt.io", "KubeVirt", "kubevirts");
/// Where OpenShift Virtualization and its upstream put KubeVirt, together with KubeMacPool.
pub const SHARED_NAMESPACES: [&str; 2] = ["openshift-cnv", "kubevirt-hyperconverged"];

/// On a guest: addresses by interface, which OVN-Kubernetes gives it on a primary network.
pub const ADDRESSES: &str = "network.kubevirt.io/addresses";
/// On a VM: the name and UID of the KubeVirt restore that last wrote it. A clone is made by one too.
pub const LAST_RESTORE: &str = "restore.kubevirt.io/lastRestoreUID";
/// A label on whatever Velero has restored.
pub const VELERO_RESTORE: &str = "velero.io/restore-name";
/// Selects KubeVirt's launcher pods.
pub const LAUNCHER: (&str, &str) = ("kubevirt.io", "virt-launcher");

/// Whether an instancetype or a preference went into a VMI.
pub fn has_presets(vmi: &crate::Meta) -> bool {
    let presets = ["instancetype", "preference", "cluster-instancetype", "cluster-preference"];
    presets.iter().any(|preset| vmi.annotation(&format!("kubevirt.io/{preset}-name")).is_some())
}
