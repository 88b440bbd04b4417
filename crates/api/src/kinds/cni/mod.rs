//! Multus and the network plugins: the annotations that carry values to them, and the definitions of their networks.

pub mod definition;
pub mod gap;
mod ipam;
pub(super) mod multus;
pub mod places;
pub mod status;

use std::collections::BTreeMap;

use berth_core::{Catalog, Interface, Link};

use super::Review;
use crate::Resource;
use crate::kinds::pod::POD;

pub const NETWORK: Resource =
    Resource::optional("k8s.cni.cncf.io", "NetworkAttachmentDefinition", "network-attachment-definitions");

pub const MULTUS: &str = "k8s.v1.cni.cncf.io/networks";
pub const MULTUS_DEFAULT: &str = "v1.multus-cni.io/default-network";
pub const MULTUS_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";
pub const CALICO: &str = "cni.projectcalico.org/ipAddrs";
pub const KUBE_OVN: &str = "ovn.kubernetes.io/ip_address";

/// Whether a pod came only for a network plugin's own annotation, with nothing in it that Berth would record.
pub fn is_left_to_plugin(Review { meta, new, .. }: &Review, catalog: &Catalog) -> bool {
    let asks = |key: &String| key.starts_with("berth.dev/") || [MULTUS, MULTUS_DEFAULT].contains(&&**key);
    let is_unserved = |interface: &Interface| interface.mac.get().is_none() && !catalog.may_serve(&interface.link);
    new.holder.key().kind == POD.holder
        && meta.check_whole().is_ok()
        && (catalog.macs.is_empty() && catalog.ips.is_empty() || !new.flaws.iter().any(|bad| bad.hides_values))
        && !meta.annotations.iter().flat_map(BTreeMap::keys).any(asks)
        && !catalog.may_serve(&Link::Primary)
        && new.interfaces.iter().all(is_unserved)
}
