//! NeonVM's VirtualMachine. Its controller chooses the address, so Berth only records it.

use berth_core::{Interface, Kind, Link, Workload};
use serde::Deserialize;

use crate::Resource;
use crate::kinds::{Adapter, Object, read_address};
use crate::meta::Meta;

pub static VM: Adapter = Adapter::of::<NeonVm>();

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct NeonVm {
    metadata: Meta,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(rename = "extraNetIP")]
    extra_net_ip: String,
}

impl Object for NeonVm {
    const RESOURCE: Resource = Resource::optional("vm.neon.tech", "VirtualMachine", "virtualmachines");
    const HOLDER: Kind = Kind::new("NeonVM");

    fn meta(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    fn describe(&self, workload: &mut Workload) {
        let (slot, text) = ("extraNet", &self.status.extra_net_ip);
        if !text.is_empty() {
            let ips = read_address(text, slot, workload).into_iter().collect();
            workload.interfaces.push(Interface { ips, ..Interface::new(slot, Link::Unknown) });
        }
    }
}
