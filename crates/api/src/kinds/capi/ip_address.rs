//! Cluster API's IPAddress. Another provider's is recorded too, if it lies in a pool.

use berth_core::{Kind, Workload};
use serde::Deserialize;

use super::ipam::{self, PoolRef};
use crate::Resource;
use crate::kinds::{Object, read_address};
use crate::meta::Meta;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct IpAddress {
    metadata: Meta,
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    address: String,
    prefix: Option<i64>,
    pool_ref: PoolRef,
}

impl Object for IpAddress {
    const RESOURCE: Resource = Resource::optional("ipam.cluster.x-k8s.io", "IPAddress", "ipaddresses");
    const HOLDER: Kind = Kind::new("IPAddress");

    fn meta(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    fn describe(&self, workload: &mut Workload) {
        let mut interface = ipam::interface();
        interface.ips.extend(read_address(&self.spec.address, &interface.slot, workload));
        let prefix = self.spec.prefix.and_then(|prefix| prefix.try_into().ok());
        interface.ips.iter_mut().for_each(|address| address.value.prefix = address.value.prefix.or(prefix));
        workload.interfaces.push(interface);
        workload.choices.ip = berth_core::Choice::parse(self.spec.pool_ref.berths_pool().map(|name| name.as_str()));
    }
}
