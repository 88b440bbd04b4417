//! An IpPool's DNS servers, routes and MTU, read from its spec.

use std::net::IpAddr;

use ipnet::IpNet;

use super::addresses::each;
use super::{FieldError, Subnets};
use crate::{Address, Family, ParseError, Text, is_dns_label, quote};

/// What KubeVirt takes in a guest's `dnsConfig`, and what fits in one DHCP option.
const MAX_POD_SERVERS: usize = 3;
const MAX_POD_SEARCH: usize = 6;
const MAX_OPTION: usize = 255;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dns {
    pub servers: Vec<IpAddr>,
    pub search: Vec<Text>,
}

pub(super) fn add_new<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}

impl Dns {
    pub(crate) fn add(&mut self, more: &Self) {
        add_new(&mut self.servers, &more.servers);
        add_new(&mut self.search, &more.search);
    }

    /// As much as KubeVirt's DHCP server can pass on. It serves only IPv4, and fails on a search list that is too long.
    pub fn for_dhcp(&self) -> Self {
        let mut length = 0;
        let fits = |domain: &&Text| {
            length += domain.len() + 2;
            length <= MAX_OPTION
        };
        Self {
            servers: self.servers.iter().copied().filter(IpAddr::is_ipv4).take(MAX_POD_SERVERS).collect(),
            search: self.search.iter().take(MAX_POD_SEARCH).take_while(fits).cloned().collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub to: IpNet,
    /// `None` for a destination on the link itself.
    pub via: Option<IpAddr>,
}

impl Route {
    pub(crate) fn default_via(gateway: IpAddr) -> Self {
        Self { to: IpNet::new_assert(Family::of(gateway).ip(0), 0), via: Some(gateway) }
    }

    /// Makes a router that is outside the subnet reachable.
    pub(crate) fn to_neighbour(router: IpAddr) -> Self {
        Self { to: router.into(), via: None }
    }

    /// Whether one DHCP option has room for those that are IPv4. KubeVirt sends a broken packet if not.
    pub fn fit_in_dhcp(routes: &[Self]) -> bool {
        let ipv4 = routes.iter().filter(|route| route.family() == Family::V4);
        ipv4.map(|route| 5 + usize::from(route.to.prefix_len().div_ceil(8))).sum::<usize>() <= MAX_OPTION
    }

    pub fn is_default(&self) -> bool {
        self.to.prefix_len() == 0
    }

    pub fn family(&self) -> Family {
        Family::of(self.to.addr())
    }
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.via {
            Some(via) if self.is_default() => write!(f, "the gateway {via}"),
            Some(via) => write!(f, "the route to {} via {via}", self.to),
            None => write!(f, "the on-link route to {}", self.to.addr()),
        }
    }
}

/// These fields of a pool's spec, as typed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings<'a> {
    pub dns_servers: &'a [String],
    pub dns_search: &'a [String],
    /// Each route's `to` and `via`.
    pub routes: &'a [(&'a str, Option<&'a str>)],
    pub mtu: Option<u32>,
    pub cloud_init: bool,
}

/// An address that another host can have.
pub(super) fn read_host(text: &str) -> Result<IpAddr, String> {
    let ip = text.parse::<Address>().map_err(|error| error.to_string())?.ip;
    if ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || matches!(ip, IpAddr::V4(ip) if ip.is_broadcast())
    {
        return Err(format!("{ip} is not an address that another host can have"));
    }
    Ok(ip)
}

/// KubeVirt's DHCP server fails on a domain whose last label does not start with a letter.
fn read_domain(text: &str) -> Result<Text, String> {
    let trimmed = text.trim();
    let domain = trimmed.strip_suffix('.').unwrap_or(trimmed).to_ascii_lowercase();
    let ends_in_word = domain.rsplit('.').next().is_some_and(|last| last.starts_with(char::is_alphabetic));
    if domain.len() > 253 || !domain.split('.').all(is_dns_label) || !ends_in_word {
        return Err(ParseError::new(text, "one domain, such as corp.example").to_string());
    }
    Ok(domain.into())
}

impl Subnets {
    pub fn with(mut self, settings: Settings<'_>) -> Result<Self, FieldError> {
        self.dns.add(&Dns {
            servers: each("dns.servers", settings.dns_servers, read_host)?,
            search: each("dns.search", settings.dns_search, read_domain)?,
        });
        if self.dns.servers.is_empty() && !self.dns.search.is_empty() {
            return Err(FieldError::new("spec.dns.search", "needs spec.dns.servers"));
        }
        for (at, (to, via)) in settings.routes.iter().enumerate() {
            let wrong = |field, why| FieldError::new(format!("spec.routes[{at}].{field}"), why);
            let to = self.read_destination(to).map_err(|why| wrong("to", why))?;
            let via = self.read_via(*via).map_err(|why| wrong("via", why))?;
            self.routes.push(Route { to, via: Some(via) });
        }
        let mtu = settings.mtu.map(|mtu| self.read_mtu(mtu)).transpose();
        self.mtu = mtu.map_err(|why| FieldError::new("spec.mtu", why))?;
        self.cloud_init = settings.cloud_init;
        Ok(self)
    }

    fn read_destination(&self, text: &str) -> Result<IpNet, String> {
        let default = || format!("{} is the default route; set spec.gateway in its place", quote(text));
        if text.trim().eq_ignore_ascii_case("default") {
            return Err(default());
        }
        let bad = || ParseError::new(text, "a network such as 198.51.100.0/24").to_string();
        let Address { ip, prefix } = text.parse().map_err(|_| bad())?;
        let to = IpNet::new(ip, prefix.unwrap_or(Family::of(ip).bits())).map_err(|_| bad())?.trunc();
        match self.family() {
            Some(family) if family != Family::of(ip) => Err(format!("{to} is not {family} like the ranges")),
            _ if to.prefix_len() == 0 || ip.is_unspecified() && prefix.is_none() => Err(default()),
            _ if self.has(to) => Err(format!("{to} is the pool's own subnet, which needs no route")),
            _ if self.routes.iter().any(|route| route.to == to) => Err(format!("{to} is listed twice")),
            _ => Ok(to),
        }
    }

    /// A router outside the subnet is a slip of the finger, unless the gateway is outside too, or has to be.
    fn read_via(&self, text: Option<&str>) -> Result<IpAddr, String> {
        let Some(text) = text.filter(|text| !text.trim().is_empty()) else {
            return self.gateway.ok_or_else(|| "is needed, as spec.gateway is not set".to_owned());
        };
        let via = self.read_router(text)?;
        match self.without_router(via).filter(|_| !self.are_single() && !self.has_off_link_gateway()) {
            Some(net) => Err(format!("{via} is outside the subnet {net}; correct it, or set spec.prefix")),
            None => Ok(via),
        }
    }

    fn read_mtu(&self, mtu: u32) -> Result<u16, String> {
        let family = self.family().unwrap_or(Family::V4);
        let least = if family == Family::V4 { 576 } else { 1280 };
        let fitting = u16::try_from(mtu).ok().filter(|mtu| *mtu >= least);
        fitting.ok_or_else(|| format!("{mtu} is not between {least} and {}, as {family} needs", u16::MAX))
    }

    /// What is allowed, and probably not what was meant.
    pub fn warnings(&self) -> Vec<String> {
        let assumed = self.assumed.map(|net| format!("spec.prefix is not set, so the subnet is taken to be {net}"));
        let off_link = self.gateway.filter(|_| !self.are_single()).and_then(|gateway| {
            let net = self.without_router(gateway)?;
            Some(format!("spec.gateway: {gateway} is outside the subnet {net}, so it is reached by an on-link route"))
        });
        let (Dns { servers, search }, ipv4) = (self.dns.for_dhcp(), self.dns.servers.iter().filter(|ip| ip.is_ipv4()));
        let cut = (servers.len() < ipv4.count() || search.len() < self.dns.search.len()).then(|| {
            format!("spec.dns: DHCP passes on only the first {} servers and {} domains", servers.len(), search.len())
        });
        [assumed, off_link, cut.filter(|_| !self.cloud_init)].into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::described;
    use crate::{Catalog, Dns, ip_number};

    #[test]
    fn a_bad_setting_names_its_field() {
        for (spec, start) in [
            ("192.0.2.0/24 gateway=2001:db8::1", "spec.gateway: 2001:db8::1 is not IPv4"),
            ("2001:db8::/64 gateway=192.0.2.1", "spec.gateway: 192.0.2.1 is not IPv6"),
            ("192.0.2.0/24 gateway=0.0.0.0", "spec.gateway: 0.0.0.0 is not an address that another host"),
            ("192.0.2.0/24 dns=192.0.2.53 dns=ns.example", "spec.dns.servers[1]: \"ns.example\" is not an IP address"),
            ("192.0.2.0/24 dns=127.0.0.53", "spec.dns.servers[0]: 127.0.0.53 is not an address that another host"),
            ("192.0.2.0/24 search=corp.example", "spec.dns.search: needs spec.dns.servers"),
            ("192.0.2.0/24 dns=192.0.2.53 search=a.example,b.example", "spec.dns.search[0]: \"a.example,b.example\""),
            ("192.0.2.0/24 dns=192.0.2.53 search=192.0.2.53", "spec.dns.search[0]: \"192.0.2.53\" is not one domain"),
            ("192.0.2.0/24 route=10.0.0.0/8", "spec.routes[0].via: is needed"),
            ("192.0.2.0/24 route=10.0.0.0/33>192.0.2.9", "spec.routes[0].to: \"10.0.0.0/33\" is not a network"),
            ("192.0.2.0/24 route=default>192.0.2.9", "spec.routes[0].to: \"default\" is the default route"),
            ("192.0.2.0/24 route=0.0.0.0/0>192.0.2.9", "spec.routes[0].to: \"0.0.0.0/0\" is the default route"),
            ("192.0.2.0/24 route=2001:db8::/32>192.0.2.9", "spec.routes[0].to: 2001:db8::/32 is not IPv4"),
            ("192.0.2.0/24 route=192.0.2.0/24>192.0.2.9", "spec.routes[0].to: 192.0.2.0/24 is the pool's own"),
            ("192.0.2.0/24 route=10.0.0.0/8>192.0.3.9", "spec.routes[0].via: 192.0.3.9 is outside the subnet"),
            ("192.0.2.0/24 gateway=192.0.2.1 route=10.0.0.0/8 route=10.1.0.0/8", "spec.routes[1].to: 10.0.0.0/8 is"),
            ("192.0.2.0/24 mtu=575", "spec.mtu: 575 is not between 576 and 65535"),
            ("192.0.2.0/24 mtu=65536", "spec.mtu: 65536 is not between"),
            ("2001:db8::/64 mtu=1279", "spec.mtu: 1279 is not between 1280"),
        ] {
            let error = described("blue", spec).unwrap_err().to_string();
            assert!(error.starts_with(start), "{spec}: {error}");
        }
    }

    #[test]
    fn settings_are_read_as_people_type_them() {
        let subnets = |spec| described("blue", spec).unwrap().gives.subnets;
        assert_eq!(
            subnets(
                "192.0.2.0/24 gateway=192.0.2.1/24 dns=192.0.2.53 dns=::ffff:192.0.2.53 search=Corp.Example. \
                 route=10.1.2.3/8 route=203.0.113.7>"
            ),
            subnets(
                "192.0.2.0/24 gateway=192.0.2.1 dns=192.0.2.53 search=corp.example \
                 route=10.0.0.0/8>192.0.2.1 route=203.0.113.7/32>192.0.2.1"
            )
        );
    }

    #[test]
    fn a_gateway_outside_the_subnet_is_warned_of_unless_it_has_to_be() {
        for (spec, size, shown, warnings) in [
            ("192.0.2.0/24 gateway=192.0.2.1", 253, "192.0.2.0/24", 0),
            ("203.0.113.8/29 gateway=198.51.100.1", 6, "203.0.113.8/29", 1),
            ("203.0.113.8/29 prefix=32 gateway=198.51.100.1", 8, "each /32", 0),
            ("203.0.113.250-203.0.114.9 prefix=32 gateway=203.0.114.1", 15, "each /32", 0),
            ("2001:db8::/124 prefix=128 gateway=fe80::1", 16, "each /128", 0),
            ("192.0.2.0/25 192.0.2.128/25 gateway=192.0.2.1", 251, "192.0.2.0/25,192.0.2.128/25", 1),
        ] {
            let gives = described("blue", spec).unwrap().gives;
            let found = (gives.givable.size(), gives.subnets.show().unwrap(), gives.subnets.warnings().len());
            assert_eq!(found, (size, shown.to_owned(), warnings), "{spec}");
        }
    }

    #[test]
    fn no_pool_of_the_space_gives_a_server_unless_it_is_request_only() {
        let blue = "192.0.2.0/24 dns=192.0.2.53 dns=192.0.2.54 route=10.0.0.0/8>192.0.2.254 request-only=192.0.2.54";
        let pools = [described("blue", blue).unwrap(), described("other", "192.0.2.0/24").unwrap()];
        let catalog = Catalog::new(pools.into(), Vec::new(), Default::default());
        for (ip, givable) in [("192.0.2.53", [false; 2]), ("192.0.2.254", [false; 2]), ("192.0.2.54", [true, false])] {
            let number = ip_number(ip.parse().unwrap());
            assert!(catalog.ips.iter().map(|pool| pool.gives.givable.contains(number)).eq(givable), "{ip}");
            assert!(catalog.ips.iter().all(|pool| !pool.gives.pickable.contains(number)), "{ip}");
        }
    }

    #[test]
    fn dhcp_gets_what_kubevirt_takes() {
        let servers =
            ["2001:db8::53", "192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"].map(|ip| ip.parse().unwrap());
        for (length, count) in [(10, 6), (49, 5), (50, 4)] {
            let dns = Dns { servers: servers.into(), search: vec!["a".repeat(length).into(); 8] }.for_dhcp();
            assert_eq!((&dns.servers[..], dns.search.len()), (&servers[1..4], count));
        }
    }
}
