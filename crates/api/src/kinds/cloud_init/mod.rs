//! cloud-init's network data, in the two formats that KubeVirt hands to a guest. Cloudbase-init reads both too.

mod config_drive;
mod no_cloud;
pub(crate) mod supplied;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use berth_core::{Advice, GuestNetwork, MAX_NETWORK_DATA};

/// User data that has cloud-init apply the network data at every boot, and not only at the first.
pub(crate) const EACH_BOOT: &str = "#cloud-config\nupdates: {network: {when: [boot]}}\n";

/// For the routes that an interface gets by DHCP, where another has the default route. It is above the metrics that
/// network managers choose themselves. Unlike `use-routes: false`, it leaves the interface's other routes working.
const YIELDING_METRIC: u32 = 2000;

/// No interface and no route takes fewer bytes in either format.
const SHORTEST_ITEM: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    NoCloud,
    ConfigDrive,
}

impl Format {
    pub fn render(self, network: &GuestNetwork) -> Result<String, Advice> {
        let nics = network.matched()?;
        if nics.iter().map(|(nic, _)| 1 + nic.routes.len()).sum::<usize>() > MAX_NETWORK_DATA / SHORTEST_ITEM {
            return Err(Advice::TooLarge);
        }
        let text = match self {
            Self::NoCloud => no_cloud::render(&nics),
            Self::ConfigDrive => config_drive::render(&nics),
        };
        if text.len() > MAX_NETWORK_DATA { Err(Advice::TooLarge) } else { Ok(text) }
    }
}

/// What stands for the router in a route to the link itself. Not every renderer takes a route without one.
fn no_router(to: IpAddr) -> IpAddr {
    if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}
