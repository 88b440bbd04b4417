//! The subnets that an IpPool's ranges lie in.

use std::net::IpAddr;

use ipnet::IpNet;

use super::FieldError;
use crate::{Address, Family, IpRange, ip_number, span};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subnets {
    nets: Vec<IpNet>,
    pub gateway: Option<IpAddr>,
    /// The subnet taken for a range of which the pool states none, neither by a CIDR nor by `prefix`.
    pub assumed: Option<IpNet>,
}

/// The subnet of this length that holds the whole range, if one does.
fn around(range: &IpRange, prefix: u8) -> Option<IpNet> {
    let net = IpNet::new(range.family.ip(*range.numbers.start()), prefix).ok()?.trunc();
    span(net).contains(range.numbers.end()).then_some(net)
}

impl Subnets {
    pub(crate) fn new(ranges: &[IpRange], prefix: Option<u8>, gateway: Option<&str>) -> Result<Self, FieldError> {
        let mut subnets = Self::default();
        for (at, range) in ranges.iter().enumerate() {
            let holds = |net: &IpNet| around(range, net.prefix_len()) == Some(*net);
            let net = match prefix {
                Some(prefix) if prefix > range.family.bits() => {
                    Err(format!("{prefix} is too long for {}", range.family))
                }
                Some(prefix) => around(range, prefix).ok_or(format!("spec.ranges[{at}] does not fit in one /{prefix}")),
                None => {
                    let stated = range.cidr.or_else(|| ranges.iter().filter_map(|other| other.cidr).find(holds));
                    let usual = if range.family == Family::V4 { 24 } else { 64 };
                    let assume = || (0..=usual).rev().find_map(|prefix| around(range, prefix));
                    let net = stated.or_else(|| assume().inspect(|net| subnets.assumed = Some(*net)));
                    net.ok_or(format!("is needed for spec.ranges[{at}]"))
                }
            };
            subnets.nets.push(net.map_err(|why| FieldError::new("spec.prefix", why))?);
        }
        subnets.gateway = gateway.map(|text| subnets.on_link(text)).transpose()?;
        Ok(subnets)
    }

    fn on_link(&self, text: &str) -> Result<IpAddr, FieldError> {
        let wrong = |why: String| FieldError::new("spec.gateway", why);
        let gateway = text.parse::<Address>().map_err(|error| wrong(error.to_string()))?.ip;
        // An IPv6 router is usually known by its link-local address.
        let link_local = matches!(gateway, IpAddr::V6(ip) if ip.is_unicast_link_local());
        match self.nets.iter().find(|net| !(net.contains(&gateway) || link_local && net.addr().is_ipv6())) {
            Some(net) => Err(wrong(format!("{gateway} is outside the subnet {net}; correct it, or set spec.prefix"))),
            None => Ok(gateway),
        }
    }

    /// The gateway, and the network and broadcast addresses. IPv6 has no broadcast, and a link of two has neither.
    pub(crate) fn reserved(&self) -> Vec<u128> {
        let nets = self.nets.iter().filter(|net| net.max_prefix_len() - net.prefix_len() > 1);
        let ends = nets.flat_map(|net| [Some(net.network()), net.addr().is_ipv4().then(|| net.broadcast())]);
        ends.chain([self.gateway]).flatten().map(ip_number).collect()
    }

    pub fn prefix_of(&self, ip: IpAddr) -> Option<u8> {
        self.nets.iter().find(|net| net.contains(&ip)).map(IpNet::prefix_len)
    }
}
