//! The things handed out, each an integer in a space.

pub(crate) mod range;
pub(crate) mod spelling;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use crate::{Text, is_dns_label, quote};

/// Text that is not what it was meant to be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        Self { text: quote(text), expected }
    }
}

/// A 48-bit MAC address. It prints in lower case with colons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(u64);

impl Mac {
    pub(crate) fn from_number(number: u128) -> Self {
        Self(number as u64 & 0xffff_ffff_ffff)
    }

    pub(crate) fn number(self) -> u128 {
        self.0.into()
    }

    fn octets(self) -> macaddr::MacAddr6 {
        let [_, _, octets @ ..] = self.0.to_be_bytes();
        octets.into()
    }

    /// Whether an interface can have this address: it is neither multicast nor all zeros.
    pub fn is_assignable(self) -> bool {
        self.octets().is_unicast() && !self.octets().is_nil()
    }
}

impl FromStr for Mac {
    type Err = ParseError;

    /// Accepts colons, hyphens, dotted groups of four or no separator, in either case.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bad = || ParseError::new(text, "a MAC address such as 02:b7:00:00:00:01");
        let trimmed = text.trim();
        // `macaddr` takes separators in any position, which KubeVirt and CNI plugins do not.
        let grouped = |separator, width| trimmed.split(separator).all(|group: &str| group.len() == width);
        if !(grouped(':', 2) || grouped('-', 2) || grouped('.', 4) || trimmed.len() == 12) {
            return Err(bad());
        }
        let parsed: macaddr::MacAddr6 = trimmed.parse().map_err(|_| bad())?;
        Ok(Self(parsed.as_bytes().iter().fold(0, |number, &octet| number << 8 | u64::from(octet))))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, g] = self.octets().into_array();
        write!(f, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{g:02x}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub(crate) fn bits(self) -> u8 {
        match self {
            Self::V4 => 32,
            Self::V6 => 128,
        }
    }

    pub(crate) fn ip(self, number: u128) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::from_bits(number as u32).into(),
            Self::V6 => Ipv6Addr::from_bits(number).into(),
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        })
    }
}

pub(crate) fn ip_number(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

/// An IP address as a workload carries it, with or without a prefix length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub ip: IpAddr,
    pub prefix: Option<u8>,
}

impl Address {
    pub fn family(self) -> Family {
        Family::of(self.ip)
    }
}

impl FromStr for Address {
    type Err = ParseError;

    /// Reads `::ffff:192.0.2.1` as the IPv4 address that CNI plugins take it for.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bad = || ParseError::new(text, "an IP address such as 192.0.2.7 or 2001:db8::7/64");
        let (ip, prefix) = text.split_once('/').map_or((text, None), |(ip, prefix)| (ip, Some(prefix)));
        let typed: IpAddr = ip.trim().parse().map_err(|_| bad())?;
        let ip = typed.to_canonical();
        let (bits, typed_bits) = (Family::of(ip).bits(), Family::of(typed).bits());
        let length = |prefix: &str| prefix.trim().parse::<u8>().ok()?.checked_sub(typed_bits - bits);
        let prefix = prefix.map(|prefix| length(prefix).filter(|length| *length <= bits).ok_or_else(bad));
        Ok(Self { ip, prefix: prefix.transpose()? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.prefix {
            Some(prefix) => write!(f, "{}/{prefix}", self.ip),
            None => self.ip.fmt(f),
        }
    }
}

/// A set of values in which each must be unique.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Space {
    Mac,
    Ip { family: Family, name: Text },
    Seat { pool: Text, domain: Text },
}

impl Space {
    /// One of this space's numbers as people write it.
    pub fn show(&self, number: u128) -> String {
        match self {
            Self::Mac => Mac::from_number(number).to_string(),
            Self::Ip { family, .. } => family.ip(number).to_string(),
            Self::Seat { .. } => number.to_string(),
        }
    }

    /// The reverse of [`Self::show`].
    pub fn read(&self, text: &str) -> Option<u128> {
        match self {
            Self::Mac => text.parse().ok().map(Mac::number),
            Self::Ip { family, .. } => text.parse().ok().filter(|ip| Family::of(*ip) == *family).map(ip_number),
            Self::Seat { .. } => text.parse::<u32>().ok().map(u128::from),
        }
    }

    /// The kind of value, as metrics and listings name it.
    pub fn resource(&self) -> &'static str {
        match self {
            Self::Mac => "mac",
            Self::Ip { .. } => "ip",
            Self::Seat { .. } => "seat",
        }
    }

    /// An IP space's name, which both families share.
    pub(crate) fn name(&self) -> &str {
        if let Self::Ip { name, .. } = self { name } else { "" }
    }

    pub fn domain(&self) -> Option<&Text> {
        match self {
            Self::Seat { domain, .. } => Some(domain),
            _ => None,
        }
    }

    pub fn value(&self, number: u128) -> Value {
        Value { space: self.clone(), number }
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mac => f.write_str("mac"),
            Self::Ip { family: Family::V4, name } => write!(f, "ipv4/{name}"),
            Self::Ip { family: Family::V6, name } => write!(f, "ipv6/{name}"),
            Self::Seat { pool, domain } => write!(f, "seat/{pool}/{domain}"),
        }
    }
}

impl FromStr for Space {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.splitn(3, '/').collect::<Vec<_>>()[..] {
            ["mac"] => Ok(Self::Mac),
            ["ipv4", name] if is_dns_label(name) => Ok(Self::Ip { family: Family::V4, name: name.into() }),
            ["ipv6", name] if is_dns_label(name) => Ok(Self::Ip { family: Family::V6, name: name.into() }),
            ["seat", pool, domain] => Ok(Self::Seat { pool: pool.into(), domain: domain.into() }),
            _ => Err(ParseError::new(text, "a space")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    pub space: Space,
    pub number: u128,
}

impl Value {
    pub fn mac(mac: Mac) -> Self {
        Self { space: Space::Mac, number: mac.number() }
    }

    pub fn ip(space: &str, ip: IpAddr) -> Self {
        Self { space: Space::Ip { family: Family::of(ip), name: space.into() }, number: ip_number(ip) }
    }

    pub fn as_mac(&self) -> Option<Mac> {
        (self.space == Space::Mac).then(|| Mac::from_number(self.number))
    }

    pub fn as_ip(&self) -> Option<IpAddr> {
        match self.space {
            Space::Ip { family, .. } => Some(family.ip(self.number)),
            _ => None,
        }
    }
}

impl fmt::Display for Value {
    /// An address, or the name of a seat's domain: nobody outside the ledger sees a seat's number.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.space.domain() {
            Some(domain) => f.pad(domain),
            None => f.pad(&self.space.show(self.number)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_usual_spelling_of_a_mac_is_one_value() {
        for text in ["02:b7:00:0a:0b:0c", "02-B7-00-0A-0B-0C", "02b7.000a.0B0C", "02B7000A0B0C", " 02:b7:00:0a:0b:0c"] {
            assert_eq!(text.parse::<Mac>().unwrap().to_string(), "02:b7:00:0a:0b:0c", "{text}");
        }
    }

    #[test]
    fn near_misses_are_not_macs() {
        for text in
            ["", "02:b7:00:0a:0b", "02:b7:00:0a:0b:0c:0d:0e", "2:b7:0:a:b:c", "02:b7-00:0a:0b:0c", "02:b7:00:0a:0b:0g"]
        {
            assert!(text.parse::<Mac>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_mapped_address_is_its_ipv4_address() {
        assert_eq!("::ffff:192.0.2.1/120".parse::<Address>().unwrap().to_string(), "192.0.2.1/24");
        for text in ["192.0.2.1/33", "192.0.2.01", "192.0.2", "::ffff:192.0.2.1/24", "fe80::1%eth0", "::/129"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn parsing_never_panics(text in "[0-9a-fé:./ -]{0,20}") {
            if let Ok(mac) = text.parse::<Mac>() {
                prop_assert_eq!(text.chars().filter(char::is_ascii_hexdigit).count(), 12);
                prop_assert_eq!(mac.to_string().parse(), Ok(mac));
            }
            if let Ok(address) = text.parse::<Address>() {
                prop_assert_eq!(address.to_string().parse(), Ok(address));
            }
        }
    }
}
