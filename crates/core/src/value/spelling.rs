//! Ranges as people type them: for Berth, for other allocators, for DHCP servers and in spreadsheets.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;

use super::range::span;
use crate::{Address, Family, Mac, ParseError, ip_number, quote};

/// No spelling of one range is longer, however it is padded.
const MAX_LENGTH: usize = 256;
/// What stands between the ends of a range. Word processors make the last four of a hyphen.
const BETWEEN: [&str; 9] = ["...", "..", " to ", "~", "-", "\u{2011}", "\u{2013}", "\u{2014}", "\u{2212}"];
const IP_FORMS: &str = "a CIDR, one IP address or a range such as 192.0.2.10-192.0.2.99";
const MAC_FORMS: &str = "one MAC address or a range such as 02:b7:00:00:00:00-02:b7:00:ff:ff:ff";

/// The ranges in one item of a list. Text without any is passed on, to be refused.
pub(crate) fn listed(text: &str) -> impl Iterator<Item = &str> {
    // A line that breaks beside a dash goes on.
    let is_dash = |c| matches!(c, '-' | '\u{2013}');
    let is_wrapped = text.lines().any(|line| line.trim().starts_with(is_dash) || line.trim().ends_with(is_dash));
    let is_separator = move |c| matches!(c, ',' | ';') || c == '\n' && !is_wrapped;
    let mut parts = text.split(is_separator).filter(|part| !part.trim().is_empty()).peekable();
    parts.peek().is_none().then_some(text).into_iter().chain(parts)
}

/// Refuses `FIRST,LAST`, which is a range to dnsmasq and two values to Kube-OVN, and a netmask after a comma.
pub(crate) fn check_pair(text: &str, ranges: &[RangeInclusive<u128>]) -> Result<(), String> {
    let parts = Vec::from_iter(listed(text).map(str::trim));
    let prefix = |mask: &str| ipnet::ipv4_mask_to_prefix(mask.parse().ok()?).ok();
    match (&parts[..], ranges) {
        ([ends @ .., mask], _) if let (1 | 2, Some(length @ 8..32)) = (ends.len(), prefix(mask)) => {
            Err(format!("{} ends in a netmask; write {}/{length}", quote(text), ends.join("-")))
        }
        ([first, last], [one, other])
            if !text.trim().contains(['/', '\n'])
                && (one.start(), other.start()) == (one.end(), other.end())
                && one.end().saturating_add(1) < *other.start() =>
        {
            let text = quote(text);
            Err(format!("{text} may be a range or two values; write {first}-{last}, or give each an item of its own"))
        }
        _ => Ok(()),
    }
}

/// Every way to cut the text in two ends. A hyphenated MAC has dashes of its own.
fn halves(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let cuts = BETWEEN.into_iter().flat_map(|sign| text.match_indices(sign));
    cuts.map(|(at, sign)| (text[..at].trim(), text[at + sign.len()..].trim()))
}

fn ordered(text: &str, first: u128, last: u128) -> Result<RangeInclusive<u128>, String> {
    if first > last {
        return Err(format!("{} is reversed; put the lower end first", quote(text)));
    }
    Ok(first..=last)
}

/// Puts `zero` in place of the wildcards that the text ends in, and counts them.
fn without_wildcards(text: &str, separator: &str, zero: &str) -> (String, u8) {
    let mut groups = Vec::from_iter(text.split(separator));
    let open = groups.iter_mut().rev().take(8).take_while(|group| ["*", "x", "xx"].contains(group));
    let count = open.map(|group| *group = zero).count();
    (groups.join(separator), count as u8)
}

/// `02:b7:00:00:00:00/24` or `02:b7:00:*:*:*`.
fn mac_block(text: &str) -> Option<(Mac, Mac)> {
    let (start, bits) = match text.split_once('/') {
        Some((start, length)) => (start.to_owned(), 48u8.checked_sub(length.trim().parse().ok()?)?),
        None => Some(without_wildcards(text, ":", "00")).map(|(start, octets)| (start, 8 * octets))?,
    };
    let (number, open) = (start.parse::<Mac>().ok()?.number(), (1 << bits) - 1);
    Some((Mac::from_number(number & !open), Mac::from_number(number | open)))
}

pub(crate) fn mac_range(text: &str) -> Result<RangeInclusive<u128>, String> {
    let read = |text: &str| {
        mac_block(text).or_else(|| halves(text).find_map(|(first, last)| first.parse().ok().zip(last.parse().ok())))
    };
    let ends = Some(text.trim()).filter(|text| text.len() <= MAX_LENGTH).and_then(|text| read(&text.to_lowercase()));
    let (first, last) = ends.ok_or_else(|| ParseError::new(text, MAC_FORMS).to_string())?;
    ordered(text, first.number(), last.number())
}

/// A CIDR, `first-last`, or one address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IpRange {
    pub(crate) family: Family,
    pub(crate) numbers: RangeInclusive<u128>,
    /// The subnet, if the text states it: as a CIDR, or by a prefix length after an end.
    pub(crate) cidr: Option<IpNet>,
}

impl IpRange {
    pub fn contains(&self, ip: IpAddr) -> bool {
        self.family == Family::of(ip) && self.numbers.contains(&ip_number(ip))
    }
}

impl FromStr for IpRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        ip_range(text)
    }
}

/// An address, with a prefix length or a netmask or neither.
fn end(text: &str) -> Option<Address> {
    text.parse().ok().or_else(|| {
        let (ip, mask) = text.split_once('/')?;
        let prefix = ipnet::ipv4_mask_to_prefix(mask.trim().parse().ok()?).ok()?;
        Some(Address { ip: ip.trim().parse::<Ipv4Addr>().ok()?.into(), prefix: Some(prefix) })
    })
}

/// The last end may be only its last octet or group.
fn ends(first: &str, last: &str) -> Option<(Address, Address)> {
    let bare = first.split('/').next()?.trim();
    let stem = bare.trim_end_matches(|c: char| c.is_ascii_hexdigit());
    let is_short = !last.split('/').next()?.contains(['.', ':']) && !last.is_empty() && stem != bare;
    Some((end(first)?, if is_short { end(&format!("{stem}{last}"))? } else { end(last)? }))
}

/// Rewrites the forms that have words, brackets or wildcards.
fn plainly(text: &str) -> String {
    let mut words = Vec::from_iter(text.split_whitespace());
    words.retain(|word| !["subnet", "netmask", "mask"].contains(word));
    match words[..] {
        ["range" | "range6", first, last] => format!("{first}-{last}"),
        [network, mask] if mask.starts_with("255.") && network.ends_with(|c: char| c.is_ascii_digit()) => {
            format!("{network}/{mask}")
        }
        _ if text.ends_with([']', '}']) && halves(text).next().is_some() => text.replace(['[', ']', '{', '}'], ""),
        _ => match without_wildcards(text, ".", "0") {
            (network, octets @ 1..=3) if halves(text).next().is_none() => format!("{network}/{}", 32 - 8 * octets),
            _ => words.join(" "),
        },
    }
}

/// The text without the zeros that a spreadsheet pads octets with, and whether `inet_aton` would read it otherwise.
fn unpadded(text: &str) -> (String, bool) {
    let (mut plain, mut is_octal) = (String::new(), false);
    for part in text.split_inclusive(|c: char| !c.is_ascii_digit()) {
        let digits = part.trim_end_matches(|c: char| !c.is_ascii_digit());
        let padding = digits.len() - digits.trim_start_matches('0').len().max(digits.len().min(1));
        is_octal |= padding > 0 && digits.len() - padding > 1;
        plain += &part[padding..];
    }
    (plain, is_octal)
}

pub(crate) fn ip_range(text: &str) -> Result<IpRange, String> {
    let (shown, unknown) = (quote(text.trim()), || ParseError::new(text, IP_FORMS).to_string());
    let plain = Some(text.trim()).filter(|text| text.len() <= MAX_LENGTH).ok_or_else(unknown)?.to_lowercase();
    let (plain, is_octal) = if plain.contains(':') { (plainly(&plain), false) } else { unpadded(&plainly(&plain)) };
    let (first, last) = match (end(&plain), halves(&plain).find_map(|(first, last)| ends(first, last))) {
        (Some(_), _) | (_, Some(_)) if is_octal && text.parse::<Address>().is_err() => {
            return Err(format!("{shown} has leading zeros, which some programs read as octal; write {plain}"));
        }
        (Some(Address { ip, prefix: Some(prefix) }), _) => {
            let net = IpNet::new(ip, prefix).map_err(|_| unknown())?;
            return Ok(IpRange { family: Family::of(ip), numbers: span(net), cidr: Some(net.trunc()) });
        }
        (Some(only), _) => (only, only),
        (None, both) => both.ok_or_else(unknown)?,
    };
    if first.family() != last.family() {
        return Err(format!("{shown} mixes IPv4 and IPv6; dual stack takes two pools, each with one family"));
    }
    let numbers = ordered(text, ip_number(first.ip), ip_number(last.ip))?;
    let net = |end: Address| Some(IpNet::new(end.ip, end.prefix?).ok()?.trunc());
    let cidr = net(first).or(net(last));
    let is_inside = |cidr: IpNet| cidr.contains(&first.ip) && cidr.contains(&last.ip);
    if !cidr.is_none_or(is_inside) || net(last).is_some_and(|other| Some(other) != cidr) {
        return Err(format!("{shown} has its ends in different subnets; give each subnet an item of its own"));
    }
    Ok(IpRange { family: first.family(), numbers, cidr })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        ip_range(text).map_or_else(
            |why| why,
            |IpRange { family, numbers, cidr }| {
                let subnet = cidr.map(|net| format!(" in {net}")).unwrap_or_default();
                format!("{} {}{subnet}", family.ip(*numbers.start()), family.ip(*numbers.end()))
            },
        )
    }

    #[test]
    fn every_unambiguous_spelling_of_an_address_range_is_read() {
        for (meaning, spellings) in [
            (
                "10.1.0.10 10.1.0.20",
                "10.1.0.10-10.1.0.20| 10.1.0.10 - 10.1.0.20 |10.1.0.10..10.1.0.20|10.1.0.10...10.1.0.20|10.1.0.10-20|\
                 10.1.0.10 - 20|10.1.0.10..20|10.1.0.10 TO 10.1.0.20|10.1.0.10~10.1.0.20|10.1.0.10\u{2013}10.1.0.20|\
                 10.1.0.10\u{a0}\u{2014}\u{a0}10.1.0.20|10.1.0.[10-20]|10.1.0.{10..20}|range 10.1.0.10 10.1.0.20|\
                 10.001.000.10-10.001.000.20",
            ),
            (
                "10.1.0.10 10.1.0.20 in 10.1.0.0/24",
                "10.1.0.10-10.1.0.20/24|10.1.0.10/24-10.1.0.20/24|10.1.0.10/24-10.1.0.20|10.1.0.10-20/24|\
                 10.1.0.10/24-20|10.1.0.10-10.1.0.20/255.255.255.0|10.1.0.10-10.1.0.20 255.255.255.0",
            ),
            (
                "10.1.0.0 10.1.0.255 in 10.1.0.0/24",
                "10.1.0.0/24|10.1.0.77/24|10.1.0.0 / 24|10.1.0.0/024|10.1.0.0/255.255.255.0|10.1.0.0 255.255.255.0|\
                 subnet 10.1.0.0 netmask 255.255.255.0|10.1.0.*|10.1.0.x",
            ),
            ("10.1.0.0 10.1.255.255 in 10.1.0.0/16", "10.1.*.*"),
            ("224.0.0.0 255.255.255.255", "224.0.0.0- 255.255.255.255"),
            ("10.1.0.7 10.1.0.7", "10.1.0.7|10.1.0.007|::ffff:10.1.0.7"),
            (
                "2001:db8::10 2001:db8::2f",
                "2001:0DB8:0000:0000:0000:0000:0000:0010-2001:db8::2F|2001:db8::10..2001:db8::2f|2001:db8::10-2f|\
                 [2001:db8::10]-[2001:db8::2f]|range6 2001:db8::10 2001:db8::2f",
            ),
            ("2001:db8::10 2001:db8::2f in 2001:db8::/64", "2001:db8::10-2001:db8::2f/64"),
        ] {
            spellings.split('|').for_each(|text| assert_eq!(shown(text), meaning, "{text}"));
        }
    }

    #[test]
    fn any_other_is_refused_with_the_form_to_use() {
        for (text, advice) in [
            ("10.1.0.010-10.1.0.020", "write 10.1.0.10-10.1.0.20"),
            ("10.1.0.20-10", "put the lower end first"),
            ("10.1.0.0/24-10.1.1.0/24", "give each subnet an item of its own"),
            ("10.1.0.10-10.1.1.20/24", "give each subnet an item of its own"),
            ("10.1.0.10/16-10.1.0.20/24", "give each subnet an item of its own"),
            ("10.1.0.1-2001:db8::1", "dual stack takes two pools"),
        ] {
            assert!(shown(text).contains(advice), "{}", shown(text));
        }
        let others = "10.1.0.10 10.1.0.20|10.1.0.10-1.20|10.1.0.10-|10.1.0.10-256|10.1.0.0/255.0.255.0|\
                      10.1.0.0/0.0.0.255|10.1.0.0-10.1.0.*|2001:db8::[10:20]|10.1.0/24|10.*.0.*|*|10.1.0.10+5|\
                      2001:db8::-ff|";
        others.split('|').for_each(|text| assert!(shown(text).ends_with(IP_FORMS), "{}", shown(text)));
    }

    #[test]
    fn mac_ranges_are_read_as_people_type_them() {
        for text in [
            "02:b7:00:00:00:00-02:b7:00:00:00:ff",
            " 02:B7:00:00:00:00 - 02:B7:00:00:00:FF ",
            "02-b7-00-00-00-00-02-b7-00-00-00-ff",
            "02-b7-00-00-00-00 \u{2013} 02b7.0000.00ff",
            "02b7.0000.0000..02b7.0000.00ff",
            "02:b7:00:00:00:00 to 02:b7:00:00:00:ff",
            "02:b7:00:00:00:00/40",
            "02:B7:00:00:00:XX",
            "02:b7:00:00:00:*",
        ] {
            assert_eq!(mac_range(text), Ok(0x02b7_0000_0000..=0x02b7_0000_00ff), "{text}");
        }
        for text in ["02:b7:00", "02:b7:00:00:00:00/49", "02:*:00:00:00:00"] {
            assert!(mac_range(text).unwrap_err().ends_with(MAC_FORMS), "{text}");
        }
    }
}
