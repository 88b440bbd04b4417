//! What a MacPool or an IpPool gives.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::{FieldError, Subnets};
use crate::limits::MAX_RANGES;
use crate::value::spelling::{check_pair, ip_range, listed, mac_range};
use crate::{
    Address, Family, IpRange, Kind, Link, Network, ParseError, Space, Text, Value, Values, ip_number, is_dns_label,
    is_dns_subdomain, quote,
};

/// What happens to a supplied value that another object holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Duplicates {
    #[default]
    Deny,
    Warn,
}

/// How an address reaches a workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    #[default]
    Multus,
    Calico,
    KubeOvn,
    /// In the status of a NeonVM.
    NeonVm,
}

impl Delivery {
    pub fn is_to_primary(self) -> bool {
        matches!(self, Self::Calico | Self::KubeOvn)
    }
}

/// `namespace/name`, or `*/name` for that name in every namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NetworkPattern {
    pub namespace: Option<Text>,
    pub name: Text,
}

impl NetworkPattern {
    pub fn matches(&self, network: &Network) -> bool {
        self.name == network.name && self.namespace.as_ref().is_none_or(|namespace| *namespace == network.namespace)
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.name == other.name && self.namespace.as_ref().zip(other.namespace.as_ref()).is_none_or(|(a, b)| a == b)
    }
}

impl FromStr for NetworkPattern {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.split_once('/').map(|(namespace, name)| (namespace.trim(), name.trim())) {
            Some((namespace, name)) if (namespace == "*" || is_dns_label(namespace)) && is_dns_subdomain(name) => {
                Ok(Self { namespace: (namespace != "*").then(|| namespace.into()), name: name.into() })
            }
            _ => Err(ParseError::new(text, "a network such as default/blue, or */blue for every namespace")),
        }
    }
}

impl fmt::Display for NetworkPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace.as_deref().unwrap_or("*"), self.name)
    }
}

/// The lists in a pool's spec, as typed.
#[derive(Clone, Copy, Debug, Default)]
pub struct AddressRules<'a> {
    pub ranges: &'a [String],
    pub exclude: &'a [String],
    pub request_only: &'a [String],
    pub networks: &'a [String],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addresses {
    pub space: Space,
    /// All that `spec.ranges` covers.
    pub ranges: Values,
    /// What it would give but for `spec.exclude`.
    pub excluded: Values,
    /// The items of its lists that have nothing to do with its ranges, such as `spec.exclude[0]`.
    pub strays: Vec<String>,
    /// What may be given: `ranges` without exclusions, gateways, and network and broadcast addresses.
    pub givable: Values,
    /// What may be given unasked.
    pub pickable: Values,
    pub networks: Vec<NetworkPattern>,
    pub max_per_namespace: Option<u32>,
    pub duplicates: Duplicates,
    /// An ordinal that a StatefulSet has scaled away gives its values back.
    pub release_on_scale_down: bool,
    /// For how long the values of a deleted workload of this kind are kept for a namesake.
    pub retain: Option<(Kind, Duration)>,
    /// The values that its status says were freed last, the latest at the end.
    pub freed: Vec<u128>,
    /// The rest is for IpPools only. These are the ends of a narrower subnet that workloads still have.
    pub withheld: Vec<u128>,
    pub subnets: Subnets,
    pub domain: Option<Text>,
    pub delivery: Delivery,
    pub default_route: bool,
}

/// KubeVirt gives this MAC to its own bridge.
const KUBEVIRT_MAC: u128 = 0x0200_0000_0000;

pub(super) fn each<T>(
    field: &str,
    texts: &[String],
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, FieldError> {
    let located =
        |(at, text): (usize, &String)| read(text).map_err(|why| FieldError::new(format!("spec.{field}[{at}]"), why));
    texts.iter().enumerate().map(located).collect()
}

/// Every range of a list, with the position of the item that it is in.
fn all_ranges<T>(
    field: &str,
    texts: &[String],
    read: impl Fn(&str) -> Result<T, String>,
    numbers: impl Fn(&T) -> RangeInclusive<u128>,
) -> Result<Vec<(usize, T)>, FieldError> {
    if texts.iter().flat_map(|text| listed(text)).nth(MAX_RANGES).is_some() {
        return Err(FieldError::new(format!("spec.{field}"), format!("has more than the {MAX_RANGES} ranges allowed")));
    }
    let items = each(field, texts, |text| {
        let ranges = listed(text).map(&read).collect::<Result<Vec<_>, _>>()?;
        check_pair(text, &Vec::from_iter(ranges.iter().map(&numbers))).map(|()| ranges)
    })?;
    Ok(items
        .into_iter()
        .enumerate()
        .flat_map(|(at, ranges)| ranges.into_iter().map(move |range| (at, range)))
        .collect())
}

fn no_ranges() -> FieldError {
    FieldError::new("spec.ranges", "is empty; give at least one range")
}

impl Addresses {
    pub fn macs(rules: AddressRules<'_>) -> Result<Self, FieldError> {
        let read = |text: &str| {
            let range = mac_range(text)?;
            // Every other first octet is multicast, so a range that spans two has some.
            let (first, last) = (range.start() >> 40, range.end() >> 40);
            if first != last || first % 2 == 1 {
                return Err(format!(
                    "{} has multicast MACs in it; both ends need the same, even, first octet",
                    quote(text)
                ));
            }
            Ok(range)
        };
        let ranges =
            all_ranges("ranges", rules.ranges, read, Clone::clone)?.into_iter().map(|(_, range)| range).collect();
        Self::new(Space::Mac, ranges, Subnets::default(), [0, KUBEVIRT_MAC], rules, mac_range)
    }

    pub fn ips(
        rules: AddressRules<'_>,
        space: &str,
        prefix: Option<u8>,
        gateway: Option<&str>,
    ) -> Result<Self, FieldError> {
        if !is_dns_label(space) {
            return Err(FieldError::new(
                "spec.space",
                ParseError::new(space, "a lower-case name of at most 63 characters"),
            ));
        }
        let first = listed(rules.ranges.first().ok_or_else(no_ranges)?).next().and_then(|text| ip_range(text).ok());
        let family = first.map_or(Family::V4, |range| range.family);
        let of_family = |text: &str| match ip_range(text)? {
            range if range.family == family => Ok(range),
            _ => Err(format!(
                "{} is not {family} like the first range; dual stack takes two pools, so move it to a second IpPool \
                 with the same spec.networks",
                quote(text.trim())
            )),
        };
        let ranges = all_ranges("ranges", rules.ranges, of_family, |range: &IpRange| range.numbers.clone())?;
        let subnets = Subnets::new(&ranges, prefix, gateway)?;
        let space = Space::Ip { family, name: space.into() };
        let (numbers, reserved) = (ranges.into_iter().map(|(_, range)| range.numbers).collect(), subnets.reserved());
        Self::new(space, numbers, subnets, reserved, rules, |text| Ok(of_family(text)?.numbers))
    }

    fn new(
        space: Space,
        ranges: Values,
        subnets: Subnets,
        reserved: impl IntoIterator<Item = u128>,
        rules: AddressRules<'_>,
        read: impl Fn(&str) -> Result<RangeInclusive<u128>, String>,
    ) -> Result<Self, FieldError> {
        if ranges.is_empty() {
            return Err(no_ranges());
        }
        let usable = ranges.without(&Values::singles(reserved));
        if usable.is_empty() {
            return Err(FieldError::new("spec.ranges", "has only reserved addresses, such as the gateway; widen it"));
        }
        let mut strays = Vec::new();
        let mut within = |field, texts| {
            let all = all_ranges(field, texts, &read, Clone::clone)?;
            let outside = all.iter().filter(|(_, range)| ranges.within(range.clone()).next().is_none());
            strays.extend(outside.map(|(at, _)| format!("spec.{field}[{at}]")));
            Ok(usable.and(&all.into_iter().map(|(_, range)| range).collect()))
        };
        let (excluded, on_request) = (within("exclude", rules.exclude)?, within("requestOnly", rules.request_only)?);
        let givable = usable.without(&excluded);
        Ok(Self {
            space,
            ranges,
            excluded,
            strays,
            pickable: givable.without(&on_request),
            givable,
            networks: each("networks", rules.networks, |text| text.parse().map_err(|why: ParseError| why.to_string()))?,
            max_per_namespace: None,
            duplicates: Duplicates::Deny,
            release_on_scale_down: false,
            retain: None,
            freed: Vec::new(),
            withheld: Vec::new(),
            subnets,
            domain: None,
            delivery: Delivery::Multus,
            default_route: false,
        })
    }

    pub fn family(&self) -> Option<Family> {
        if let Space::Ip { family, .. } = self.space { Some(family) } else { None }
    }

    /// The name in `spec.space`. Empty for a MacPool.
    pub fn space_name(&self) -> &str {
        self.space.name()
    }

    pub fn covers(&self, value: &Value) -> bool {
        self.space == value.space && self.ranges.contains(value.number)
    }

    pub fn covers_ip(&self, ip: IpAddr) -> bool {
        self.family() == Some(Family::of(ip)) && self.ranges.contains(ip_number(ip))
    }

    pub(crate) fn serves_zone(&self, zone: Option<&Text>) -> bool {
        self.domain.as_ref().is_none_or(|domain| Some(domain) == zone)
    }

    pub fn names(&self, link: &Link) -> bool {
        matches!(link, Link::Network(network) if self.networks.iter().any(|pattern| pattern.matches(network)))
    }

    /// The address with the prefix length of its subnet, or a usable one if an edit has left it outside.
    pub fn address(&self, ip: IpAddr) -> Address {
        Address { ip, prefix: self.subnets.prefix_reaching(ip).or(self.subnets.first_prefix()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(list: &str) -> Vec<String> {
        list.split(',').filter(|text| !text.is_empty()).map(String::from).collect()
    }

    fn ips(ranges: &str, prefix: Option<u8>, gateway: Option<&str>) -> Result<Addresses, String> {
        let rules = AddressRules { ranges: &texts(ranges), ..AddressRules::default() };
        Addresses::ips(rules, "default", prefix, gateway).map_err(|error| error.to_string())
    }

    fn macs(ranges: &str) -> Result<Addresses, String> {
        Addresses::macs(AddressRules { ranges: &texts(ranges), ..AddressRules::default() })
            .map_err(|error| error.to_string())
    }

    #[test]
    fn network_broadcast_and_gateway_are_not_given() {
        for (ranges, prefix, gateway, size) in [
            ("192.0.2.0/24", None, None, 254),
            ("192.0.2.0/24", None, Some("192.0.2.1"), 253),
            ("192.0.2.0/30", None, None, 2),
            ("192.0.2.0/31", None, None, 2),
            ("192.0.2.7/32", None, None, 1),
            ("192.0.2.64/26", Some(24), Some("192.0.2.1"), 64),
            ("192.0.2.0-192.0.3.255", Some(23), None, 510),
            ("192.0.2.10-192.0.2.11", None, Some("192.0.2.1"), 2),
            ("192.0.2.0/25,192.0.2.128/25", None, None, 252),
            ("2001:db8::/48", None, Some("fe80::1"), (1 << 80) - 1),
            ("2001:db8::/127", None, None, 2),
            ("::/0", None, None, u128::MAX),
            ("192.0.2.0-192.0.2.20/24", None, None, 20),
            ("192.0.2.1 -\n192.0.2.9", None, None, 9),
            ("192.0.2.1\n192.0.2.9\n", None, None, 2),
            ("192.0.2.10-19; 192.0.2.30;", Some(24), None, 11),
            ("192.0.2.10; 192.0.2.20; 192.0.2.30", Some(24), None, 3),
        ] {
            assert_eq!(ips(ranges, prefix, gateway).unwrap().givable.size(), size, "{ranges}");
        }
        assert_eq!(macs("02:00:00:00:00:00-02:00:00:00:00:09").unwrap().givable.size(), 9);
    }

    #[test]
    fn a_bad_pool_names_its_field() {
        for (result, start) in [
            (macs(""), "spec.ranges: is empty"),
            (
                macs("02:00:00:00:00:09-02:00:00:00:00:01"),
                "spec.ranges[0]: \"02:00:00:00:00:09-02:00:00:00:00:01\" is reversed",
            ),
            (
                macs("02:00:00:00:00:01,02:00:00:00:00:01-04:00:00:00:00:00"),
                "spec.ranges[1]: \"02:00:00:00:00:01-04:00:00:00:00:00\" has multicast",
            ),
            (macs("01:00:5e:00:00:01"), "spec.ranges[0]: \"01:00:5e:00:00:01\" has multicast"),
            (ips("", None, None), "spec.ranges: is empty"),
            (
                ips("192.0.2.10; 192.0.2.20", None, None),
                "spec.ranges[0]: \"192.0.2.10; 192.0.2.20\" may be a range or two",
            ),
            (ips("192.0.2.10;192.0.2.20;255.255.255.0\n", None, None), "spec.ranges[0]: \"192.0.2.10;192.0.2.20;255"),
            (ips(&"192.0.2.1;".repeat(1025), None, None), "spec.ranges: has more than the 1024"),
            (ips("192.0.2.1-9;192.0.2.20,192.0.2.0/23", Some(24), None), "spec.prefix: spec.ranges[1] does not fit"),
            (ips("192.0.2.1-9/24", Some(16), None), "spec.prefix: 16 contradicts the /24 of spec.ranges[0]"),
            (ips("192.0.2.1-2001:db8::1", None, None), "spec.ranges[0]: \"192.0.2.1-2001:db8::1\" mixes"),
            (ips("192.0.2.0/24,2001:db8::/64", None, None), "spec.ranges[1]: \"2001:db8::/64\" is not IPv4"),
            (ips("192.0.2.0/24", None, Some("192.0.3")), "spec.gateway: \"192.0.3\" is not an IP address"),
            (ips("192.0.2.0/24", Some(33), None), "spec.prefix: 33 is too long"),
            (ips("192.0.2.0/23", Some(24), None), "spec.prefix: spec.ranges[0] does not fit"),
            (ips("192.0.2.1", Some(24), Some("192.0.2.1")), "spec.ranges: has only reserved"),
        ] {
            let error = result.unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
