//! OpenStack's `network_data.json`, for ConfigDrive.

use std::net::IpAddr;

use berth_core::{Family, Mac, Nic, Route, Text};
use serde::Serialize;

use super::{YIELDING_METRIC, no_router};

#[derive(Default, Serialize)]
struct Data<'a> {
    links: Vec<Link<'a>>,
    networks: Vec<Network<'a>>,
    /// Cloudbase-init takes its DNS servers from here.
    services: Vec<Service>,
}

#[derive(Serialize)]
struct Link<'a> {
    id: &'a str,
    r#type: &'static str,
    ethernet_mac_address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    mtu: Option<u16>,
}

#[derive(Serialize)]
struct Network<'a> {
    id: String,
    link: &'a str,
    #[serde(flatten)]
    addressing: Addressing<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Addressing<'a> {
    Ipv4(Static<'a>),
    Ipv6(Static<'a>),
    Ipv4Dhcp {
        #[serde(skip_serializing_if = "Option::is_none")]
        metric: Option<u32>,
    },
}

#[derive(Serialize)]
struct Static<'a> {
    ip_address: IpAddr,
    netmask: IpAddr,
    routes: Vec<StaticRoute>,
    /// These two are cloud-init's own keys. OpenStack has none for search domains.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    dns_nameservers: &'a [IpAddr],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    dns_search: &'a [Text],
}

#[derive(Serialize)]
struct StaticRoute {
    network: IpAddr,
    netmask: IpAddr,
    gateway: IpAddr,
}

#[derive(PartialEq, Serialize)]
struct Service {
    r#type: &'static str,
    address: IpAddr,
}

impl From<&Route> for StaticRoute {
    fn from(Route { to, via }: &Route) -> Self {
        Self { network: to.addr(), netmask: to.netmask(), gateway: via.unwrap_or(no_router(to.addr())) }
    }
}

/// The interface's first address has its DNS settings, and the first of each family has that family's routes.
fn addressings(nic: &Nic) -> Vec<Addressing<'_>> {
    if nic.uses_dhcp() {
        return vec![Addressing::Ipv4Dhcp { metric: nic.yields.then_some(YIELDING_METRIC) }];
    }
    let addressing = |at: usize| {
        let (net, family) = (nic.addresses[at], Family::of(nic.addresses[at].addr()));
        let is_first = nic.addresses[..at].iter().all(|other| Family::of(other.addr()) != family);
        let settings = Static {
            ip_address: net.addr(),
            netmask: net.netmask(),
            routes: nic.routes.iter().filter(|route| is_first && route.family() == family).map(Into::into).collect(),
            dns_nameservers: if at == 0 { &nic.dns.servers } else { &[] },
            dns_search: if at == 0 { &nic.dns.search } else { &[] },
        };
        if family == Family::V4 { Addressing::Ipv4(settings) } else { Addressing::Ipv6(settings) }
    };
    (0..nic.addresses.len()).map(addressing).collect()
}

pub(super) fn render(nics: &[(&Nic, Mac)]) -> String {
    let mut data = Data::default();
    for (nic, mac) in nics {
        data.links.push(Link { id: &nic.name, r#type: "phy", ethernet_mac_address: mac.to_string(), mtu: nic.mtu });
        for addressing in addressings(nic) {
            data.networks.push(Network { id: format!("net{}", data.networks.len()), link: &nic.name, addressing });
        }
        for service in nic.dns.servers.iter().map(|address| Service { r#type: "dns", address: *address }) {
            if !data.services.contains(&service) {
                data.services.push(service);
            }
        }
    }
    serde_json::json!(data).to_string()
}
