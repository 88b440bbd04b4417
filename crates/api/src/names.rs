//! The annotations and labels that Berth reads or writes. Those that name pools are in `PoolKind::annotation`.

/// On a VM: the addresses that it asks for, by interface.
pub const REQUEST_IPS: &str = "berth.dev/request-ips";
/// On a VM's template, or a VMI: the addresses that it was given, by interface.
pub const IPS: &str = "berth.dev/ips";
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
/// On a Block: the generation that Berth's last write gave it, the digest of what that wrote, and its UID.
pub const SEAL: &str = "berth.dev/seal";
/// On a Machine: the VM in its namespace whose addresses it is to show, and that VM's state.
pub const VM: &str = "berth.dev/vm";
pub const VM_STATE: &str = "berth.dev/vm-state";
/// On a namespace: `disabled` or `required`.
pub const ALLOCATE: &str = "berth.dev/allocate";
/// On a namespace: `allocate` gives its pods MACs from pools that name no network.
pub const POD_MACS: &str = "berth.dev/pod-macs";

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const OLD_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub const MULTUS: &str = "k8s.v1.cni.cncf.io/networks";
pub const MULTUS_DEFAULT: &str = "v1.multus-cni.io/default-network";
pub const MULTUS_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";
pub const CALICO: &str = "cni.projectcalico.org/ipAddrs";
pub const KUBE_OVN: &str = "ovn.kubernetes.io/ip_address";
/// On a guest: addresses by interface, which OVN-Kubernetes gives it on a primary network.
pub const KUBEVIRT_ADDRESSES: &str = "network.kubevirt.io/addresses";
/// On a VM: the name and UID of the KubeVirt restore that last wrote it. A clone is made by one too.
pub const LAST_RESTORE: &str = "restore.kubevirt.io/lastRestoreUID";
/// A label on whatever Velero has restored.
pub const VELERO_RESTORE: &str = "velero.io/restore-name";
/// Selects KubeVirt's launcher pods.
pub const LAUNCHER: (&str, &str) = ("kubevirt.io", "virt-launcher");

/// On a namespace: whether KubeMacPool serves its VMs, and its pods.
pub const KUBEMACPOOL_VMS: &str = "mutatevirtualmachines.kubemacpool.io";
pub const KUBEMACPOOL_PODS: &str = "mutatepods.kubemacpool.io";
/// On a VM that KubeMacPool admitted long ago. Only KubeMacPool would remove it.
pub const KUBEMACPOOL_FINALIZER: &str = "k8s.v1.cni.cncf.io/kubeMacPool";

/// On any object of Cluster API: its controllers are to leave it alone.
pub const PAUSED: &str = "cluster.x-k8s.io/paused";
pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
/// On a Machine of a control plane, or of a MachinePool. Their own controllers place those.
pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
pub const MACHINE_POOL: &str = "cluster.x-k8s.io/pool-name";
/// On a Machine: a MachineHealthCheck that selects it is to have it replaced.
pub const REMEDIATE: &str = "cluster.x-k8s.io/remediate-machine";
/// On a Machine or its CloudStackMachine: the provider failed to make the VM, and moves the machine itself.
pub const VM_CREATE_FAILED: &str = "cluster.x-k8s.io/vm-create-failed";
