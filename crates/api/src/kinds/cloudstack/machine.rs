//! The CloudStack provider's machine, which has room for one IPv4 address on each network.

use berth_core::{Assignment, Interface, IpWant, Kind, Link, MAX_INTERFACES, Network, Workload};
use serde::Deserialize;

use crate::Resource;
use crate::kinds::{Object, read_address};
use crate::limits::{at_most, small};
use crate::meta::Meta;
use crate::meta::patch::Patch;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct CloudStackMachine {
    metadata: Meta,
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "small")]
    networks: Option<Vec<Attachment>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Attachment {
    name: String,
    ip: Option<String>,
}

impl CloudStackMachine {
    /// Each network's name, and its address if it has one.
    fn networks(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.spec
            .networks
            .iter()
            .flatten()
            .map(|network| (network.name.as_str(), network.ip.as_deref().filter(|ip| !ip.is_empty())))
    }
}

/// CloudStack allows any text as a name. Pools know `Tenant Net` as `tenant-net`.
fn as_pools_name_it(network: &str) -> String {
    let words = network.split(|c: char| !c.is_ascii_alphanumeric() && c != '.').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

impl Object for CloudStackMachine {
    const RESOURCE: Resource =
        Resource::optional("infrastructure.cluster.x-k8s.io", "CloudStackMachine", "cloudstackmachines");
    const HOLDER: Kind = Kind::new("CloudStackMachine");

    fn meta(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    fn check_size(&self) -> Result<(), String> {
        at_most(MAX_INTERFACES, self.networks().count(), "interfaces")
    }

    fn describe(&self, workload: &mut Workload) {
        for (at, (name, ip)) in self.networks().enumerate() {
            let repeats = self.networks().take(at).filter(|(earlier, _)| *earlier == name).count();
            let slot = if repeats == 0 { name.to_owned() } else { format!("{name}#{}", repeats + 1) };
            let link = Link::Network(Network::new(&as_pools_name_it(name), &self.metadata.namespace));
            let ips = ip.and_then(|ip| read_address(ip, &slot, workload)).into_iter().collect();
            workload.interfaces.push(Interface { ip_want: IpWant::OneV4, ips, ..Interface::new(&slot, link) });
        }
    }

    fn patch(&self, _: Option<&Self>, assignment: &Assignment, patch: &mut Patch) {
        for (at, ((_, ip), given)) in self.networks().zip(&assignment.interfaces).enumerate() {
            if let Some(given) = given.ips.first().filter(|_| ip.is_none()) {
                patch.set(&["spec", "networks", &at.to_string()], "ip", given.value.ip.to_string());
            }
        }
    }
}
