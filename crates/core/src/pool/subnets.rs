//! The subnets that an IpPool's ranges lie in, and what a host on them needs to know.

use std::net::IpAddr;

use ipnet::IpNet;

use super::FieldError;
use super::settings::{Dns, Route, add_new, read_host};
use crate::{Family, IpRange, ip_number, span};

/// By how many bits a subnet may have shrunk.
const MAX_WIDENING: u8 = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subnets {
    /// One for each range. Where each address is a subnet of its own, that of the range's first.
    nets: Vec<IpNet>,
    pub gateway: Option<IpAddr>,
    /// The subnet taken for a range of which the pool states none, neither by a CIDR nor by `prefix`.
    pub assumed: Option<IpNet>,
    pub dns: Dns,
    /// Without the default route.
    pub routes: Vec<Route>,
    pub mtu: Option<u16>,
    /// Guests are told all this by cloud-init.
    pub cloud_init: bool,
}

/// The subnet of this length that holds the whole range, if one does.
fn around(range: &IpRange, prefix: u8) -> Option<IpNet> {
    let net = IpNet::new(range.family.ip(*range.numbers.start()), prefix).ok()?.trunc();
    span(net).contains(range.numbers.end()).then_some(net)
}

fn is_single(net: &IpNet) -> bool {
    net.prefix_len() == net.max_prefix_len()
}

/// The network and broadcast addresses. IPv6 has no broadcast, and a link of two has neither.
pub(super) fn ends_of(net: &IpNet) -> impl Iterator<Item = IpAddr> + use<> {
    let has_ends = net.max_prefix_len() - net.prefix_len() > 1;
    let ends = [Some(net.network()), net.addr().is_ipv4().then(|| net.broadcast())];
    ends.into_iter().flatten().filter(move |_| has_ends)
}

/// Whether a host on the subnet reaches the router with no route to it. An IPv6 router is usually link-local.
pub(crate) fn is_on_link(net: IpNet, router: IpAddr) -> bool {
    net.contains(&router) || matches!(router, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

impl Subnets {
    /// Each range comes with its position in `spec.ranges`.
    pub(crate) fn new(
        ranges: &[(usize, IpRange)],
        prefix: Option<u8>,
        gateway: Option<&str>,
    ) -> Result<Self, FieldError> {
        let mut subnets = Self::default();
        for (at, range) in ranges {
            // A CIDR may be only a way to write a range. A prefix length after `first-last` can mean only the subnet.
            let suffix = range.cidr.filter(|net| span(*net) != range.numbers).map(|net| net.prefix_len());
            let holds = |net: &IpNet| around(range, net.prefix_len()) == Some(*net);
            let net = match prefix {
                Some(prefix) if prefix > range.family.bits() => {
                    Err(format!("{prefix} is too long for {}", range.family))
                }
                Some(prefix) if let Some(other) = suffix.filter(|other| *other != prefix) => {
                    Err(format!("{prefix} contradicts the /{other} of spec.ranges[{at}]; remove one"))
                }
                Some(prefix) if prefix == range.family.bits() => Ok(range.family.ip(*range.numbers.start()).into()),
                Some(prefix) => around(range, prefix).ok_or(format!("spec.ranges[{at}] does not fit in one /{prefix}")),
                None => {
                    let stated = range.cidr.or_else(|| ranges.iter().filter_map(|(_, other)| other.cidr).find(holds));
                    let usual = if range.family == Family::V4 { 24 } else { 64 };
                    let assume = || (0..=usual).rev().find_map(|prefix| around(range, prefix));
                    let net = stated.or_else(|| assume().inspect(|net| subnets.assumed = Some(*net)));
                    net.ok_or(format!("is needed for spec.ranges[{at}]"))
                }
            };
            subnets.nets.push(net.map_err(|why| FieldError::new("spec.prefix", why))?);
        }
        let gateway = gateway.map(|text| subnets.read_router(text)).transpose();
        subnets.gateway = gateway.map_err(|why| FieldError::new("spec.gateway", why))?;
        Ok(subnets)
    }

    pub(super) fn family(&self) -> Option<Family> {
        self.nets.first().map(|net| Family::of(net.addr()))
    }

    /// Any address in the subnets will do, even one that `read_host` refuses, since stored pools may have such a gateway.
    pub(super) fn read_router(&self, text: &str) -> Result<IpAddr, String> {
        let is_inside = |ip: &IpAddr| self.nets.iter().all(|net| net.contains(ip));
        let inside = text.parse().ok().map(|address: crate::Address| address.ip).filter(is_inside);
        let router = inside.map_or_else(|| read_host(text), Ok)?;
        match self.family().filter(|family| *family != Family::of(router)) {
            Some(family) => Err(format!("{router} is not {family} like the ranges")),
            None => Ok(router),
        }
    }

    /// The gateway, and the network and broadcast addresses.
    pub(crate) fn reserved(&self) -> Vec<u128> {
        self.ends().chain(self.gateway).map(ip_number).collect()
    }

    pub(super) fn ends(&self) -> impl Iterator<Item = IpAddr> {
        self.nets.iter().flat_map(ends_of)
    }

    /// The other hosts that the pool names: its DNS servers, and the routers of its routes.
    pub(crate) fn servers(&self) -> impl Iterator<Item = IpAddr> {
        self.dns.servers.iter().copied().chain(self.routes.iter().filter_map(|route| route.via))
    }

    /// Whether each address is a /32 or a /128.
    pub fn are_single(&self) -> bool {
        self.nets.iter().all(is_single)
    }

    pub fn prefix_of(&self, ip: IpAddr) -> Option<u8> {
        match self.nets.first() {
            Some(net) if self.are_single() && self.family() == Some(Family::of(ip)) => Some(net.prefix_len()),
            _ => self.nets.iter().find(|net| net.contains(&ip)).map(IpNet::prefix_len),
        }
    }

    /// The same, if a host can have the address with it.
    pub(crate) fn host_prefix(&self, ip: IpAddr) -> Option<u8> {
        let prefix = self.prefix_of(ip)?;
        ends_of(&IpNet::new(ip, prefix).ok()?).all(|end| end != ip).then_some(prefix)
    }

    /// The longest prefix with which a host has the address and reaches one of the subnets. An address that is far
    /// from them all, as when the pool has moved, has none.
    pub(crate) fn prefix_reaching(&self, ip: IpAddr) -> Option<u8> {
        let widened = |bits| {
            let nets =
                self.nets.iter().filter_map(|net| IpNet::new(net.addr(), net.prefix_len().checked_sub(bits)?).ok());
            nets.into_iter().find(|net| net.contains(&ip) && ends_of(net).all(|end| end != ip))
        };
        self.host_prefix(ip).or_else(|| (1..=MAX_WIDENING).find_map(widened).map(|net| net.prefix_len()))
    }

    pub(super) fn first_prefix(&self) -> Option<u8> {
        self.nets.first().map(IpNet::prefix_len)
    }

    pub(crate) fn contains(&self, ip: IpAddr) -> bool {
        self.nets.iter().any(|net| net.contains(&ip))
    }

    pub(super) fn nets(&self) -> impl Iterator<Item = IpNet> {
        self.nets.iter().copied()
    }

    pub(super) fn has(&self, net: IpNet) -> bool {
        self.nets.contains(&net)
    }

    /// A subnet that the router is not on.
    pub fn without_router(&self, router: IpAddr) -> Option<IpNet> {
        let off_link = |net: &IpNet| !is_on_link(*net, router) || is_single(net) && net.addr() == router;
        self.nets.iter().copied().find(off_link)
    }

    pub fn has_off_link_gateway(&self) -> bool {
        self.gateway.is_some_and(|gateway| self.without_router(gateway).is_some())
    }

    pub fn has_settings(&self) -> bool {
        !self.dns.servers.is_empty() || !self.routes.is_empty() || self.mtu.is_some() || self.cloud_init
    }

    /// Whether the pool says more of the network than its prefix and a gateway in it.
    pub fn is_described(&self) -> bool {
        self.has_settings() || self.has_off_link_gateway()
    }

    /// All routes that a host needs, in the order to add them in: to each router that is off link, then the default
    /// route, then the others.
    pub fn all_routes(&self) -> Vec<Route> {
        let routed: Vec<_> = self.gateway.map(Route::default_via).into_iter().chain(self.routes.clone()).collect();
        let routers = routed.iter().filter_map(|route| route.via);
        let off_link = routers.filter(|router| self.without_router(*router).is_some());
        let mut neighbours = Vec::new();
        add_new(&mut neighbours, &Vec::from_iter(off_link.map(Route::to_neighbour)));
        [neighbours, routed].concat()
    }

    /// As a pool's status shows them: `192.0.2.0/24,198.51.100.0/24`, or `each /32`. `None` for a MacPool.
    pub fn show(&self) -> Option<String> {
        let first = self.nets.first()?;
        if self.are_single() {
            return Some(format!("each /{}", first.prefix_len()));
        }
        let distinct = std::collections::BTreeSet::from_iter(&self.nets);
        Some(distinct.into_iter().map(IpNet::to_string).collect::<Vec<_>>().join(","))
    }
}
