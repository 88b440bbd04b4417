//! KubeMacPool, whose labels and range Berth can take over.

mod labels;
pub mod settings;

pub use labels::{KubeMacPool, Mode, namespace};

/// On a namespace: whether KubeMacPool serves its VMs, and its pods.
pub const VMS: &str = "mutatevirtualmachines.kubemacpool.io";
pub const PODS: &str = "mutatepods.kubemacpool.io";
/// On a VM that KubeMacPool admitted long ago. Only KubeMacPool would remove it.
pub const FINALIZER: &str = "k8s.v1.cni.cncf.io/kubeMacPool";
