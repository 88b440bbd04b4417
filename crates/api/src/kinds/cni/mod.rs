//! Multus and the network plugins: the annotations that carry values to them, and the definitions of their networks.

pub mod definition;
pub(super) mod multus;
pub mod places;

use crate::Resource;

pub const NETWORK: Resource =
    Resource::optional("k8s.cni.cncf.io", "NetworkAttachmentDefinition", "network-attachment-definitions");

pub const MULTUS: &str = "k8s.v1.cni.cncf.io/networks";
pub const MULTUS_DEFAULT: &str = "v1.multus-cni.io/default-network";
pub const MULTUS_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";
pub const CALICO: &str = "cni.projectcalico.org/ipAddrs";
pub const KUBE_OVN: &str = "ovn.kubernetes.io/ip_address";
