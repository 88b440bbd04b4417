//! Berth's own annotations and labels, and Kubernetes' zone labels. Those that name pools are in `PoolKind::annotation`.

pub use crate::compat::names::*;

/// On a VM: the addresses that it asks for, by interface.
pub const REQUEST_IPS: &str = "berth.dev/request-ips";
/// On a VM, for one update: the interfaces to give new addresses, each with the pools that may give them.
pub const RENUMBER: &str = "berth.dev/renumber";
/// On a VM, for one update: the MACs and addresses that its guest uses, by interface.
pub const ADOPT: &str = "berth.dev/adopt";
/// On a pod that supplies a value: the nonce of the admission that it came from.
pub const ADMISSION: &str = "berth.dev/admission";
/// A label on an AddressReservation that Berth made for a deleted VM.
pub const RETAINED: &str = "berth.dev/retained";
/// On a VM's template, or a VMI: the addresses that it was given, by interface.
pub const IPS: &str = "berth.dev/ips";
/// On a VM's template, or a VMI: `true` or `false`, in place of its pools' `cloudInit`.
pub const CLOUD_INIT: &str = "berth.dev/cloud-init";
/// On a VMI: the volume that Berth wrote cloud-init network data into.
pub const NETWORK_DATA: &str = "berth.dev/network-data";
/// On a workload: the zone that Berth chose for it.
pub const PLACED: &str = "berth.dev/placed";
/// On a workload: why Berth chose that zone.
pub const PLACED_BECAUSE: &str = "berth.dev/placed-because";
/// On a VM that Berth placed, until it is seen running. If the mark is lost, the VM only stays where it is.
pub const MOVABLE: &str = "berth.dev/movable";
/// On a VM: the addresses that its guest reports, the UID of the VMI that reported them, and that it reports none now.
pub const ADDRESSES: &str = "berth.dev/addresses";
pub const ADDRESSES_FROM: &str = "berth.dev/addresses-from";
pub const ADDRESSES_WAITING: &str = "berth.dev/addresses-waiting";
/// On a VM: the same addresses, by interface.
pub const ADDRESSES_BY_INTERFACE: &str = "berth.dev/addresses-by-interface";
/// A label on a dry run, which the webhook answers with an explanation.
pub const EXPLAIN: &str = "berth.dev/explain";
/// On a pool: the UID of the ConfigMap that declares it. So an uninstall, or the next install, deletes no pool.
pub const DECLARED_IN: &str = "berth.dev/declared-in";
/// On a Block: the generation that Berth's last write gave it, the digest of what that wrote, and its UID.
pub const SEAL: &str = "berth.dev/seal";
/// On a Machine: the VM in its namespace whose addresses it is to show, and that VM's state.
pub const VM: &str = "berth.dev/vm";
pub const VM_STATE: &str = "berth.dev/vm-state";
/// On a namespace: `disabled` or `required`.
pub const ALLOCATE: &str = "berth.dev/allocate";
/// On a namespace: `allocate` gives its pods MACs from pools that name no network.
pub const POD_MACS: &str = "berth.dev/pod-macs";

/// The manifest that `kubectl apply` was last given.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const OLD_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
