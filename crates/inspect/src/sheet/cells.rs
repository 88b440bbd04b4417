//! What people and their tools put in a cell.

use std::collections::BTreeSet;
use std::net::IpAddr;

use berth_core::{Address, Link, Mac, Reported, Text, is_dns_subdomain, quote};
use k8s_openapi::jiff::civil::{Date, DateTime};
use k8s_openapi::jiff::{Timestamp, tz::TimeZone};

/// A spreadsheet takes a cell that starts with one of these for a formula.
const FORMULA: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

fn needs_guard(text: &str) -> bool {
    text.trim_start_matches(['\'', ' ']).starts_with(FORMULA)
}

/// The text with an apostrophe before it, if a spreadsheet would otherwise compute it.
pub fn guard(text: &str) -> String {
    if needs_guard(text) { format!("'{text}") } else { text.to_owned() }
}

/// The reverse, without the spaces and unseen marks that come along with pasted text.
pub(super) fn unguard(cell: &str) -> String {
    let text = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}'));
    text.strip_prefix('\'').filter(|rest| needs_guard(rest)).unwrap_or(text).to_owned()
}

pub(super) fn is_placeholder(cell: &str) -> bool {
    ["-", "—", "–", "unknown", "n/a", "none", "null"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub(super) fn is_value(cell: &str) -> bool {
    cell.parse::<Address>().is_ok() || cell.parse::<Mac>().is_ok()
}

/// Without what keeps a spreadsheet from taking digits for a number: `'0050` or `="0050"`.
fn as_typed(cell: &str) -> &str {
    cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell).trim_start_matches('\'')
}

pub fn mac(cell: &str) -> Result<Mac, String> {
    let text = as_typed(cell);
    let groups: Vec<_> =
        text.trim_start_matches("0x").split([':', '-', '.', ' ', '–']).filter(|group| !group.is_empty()).collect();
    let digits: String = match groups.len() {
        // Some tools drop each octet's leading zero.
        6 => groups.iter().map(|group| format!("{group:0>2}")).collect(),
        1..=3 if groups.iter().all(|group| group.len() == groups[0].len()) => groups.concat(),
        _ => String::new(),
    };
    let is_number = text.replace(',', ".").parse::<f64>().is_ok();
    digits.parse().map_err(|_| match is_number {
        true => format!(
            "{} is not a MAC; a spreadsheet has made a number of it, so format that column as text",
            quote(cell)
        ),
        false => format!("{} is not one MAC address such as 02:b7:00:00:00:01", quote(cell)),
    })
}

/// Leaves out what a guest reports and no pool gives, such as link-local addresses.
pub fn ips(cell: &str) -> Result<Vec<IpAddr>, String> {
    let one = |text: &str| {
        let bare = text.split_once('%').map_or(text, |(ip, _zone)| ip);
        bare.parse::<Address>().map(|address| address.ip).map_err(|error| {
            let is_padded = |part: &str| part.len() > 1 && part.starts_with('0');
            match text.split('.').count() == 4 && text.split('.').any(is_padded) {
                true => format!("{} has leading zeros, which some tools read as octal; remove them", quote(text)),
                false => error.to_string(),
            }
        })
    };
    let joined = as_typed(cell).replace(" /", "/").replace("/ ", "/");
    let texts =
        joined.split(|c: char| c.is_whitespace() || [',', ';', '|'].contains(&c)).filter(|text| !text.is_empty());
    let mut all = texts.map(one).collect::<Result<Vec<_>, _>>()?;
    all.retain(|ip| Reported::new(*ip, &Text::default(), &Link::Unknown, &[]).is_some());
    Ok(all)
}

/// A time without a zone is in UTC. A date is read in each usual way, and must come out the same in all that fit.
pub fn time(cell: &str) -> Result<Timestamp, String> {
    const FORMS: [&str; 9] =
        ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"];
    let in_utc = |time: DateTime| TimeZone::UTC.to_timestamp(time).ok();
    if let Some(time) = cell.parse().ok().or_else(|| in_utc(cell.parse().ok()?)) {
        return Ok(time);
    }
    let dates = FORMS.into_iter().filter_map(|form| Date::strptime(form, cell).ok()).filter(|date| date.year() >= 1970);
    let mut times = BTreeSet::from_iter(dates.filter_map(|date| in_utc(date.into())));
    let why =
        if times.is_empty() { "is not a date with its year in full" } else { "does not say which number is the month" };
    times
        .pop_first()
        .filter(|_| times.is_empty())
        .ok_or_else(|| format!("{} {why}; write it as 2027-01-31", quote(cell)))
}

/// The name that an object gets in Kubernetes, by the rules of the migration tool Forklift. `None` if nothing is left.
pub fn object_name(cell: &str) -> Option<String> {
    if is_dns_subdomain(cell) {
        return Some(cell.to_owned());
    }
    let label = |part: &str| {
        let words = part.split([' ', '\u{a0}', '_', '+', '*', '/', '\\', '-']);
        let words =
            words.map(|word| word.replace(|c: char| !c.is_ascii_alphanumeric(), "")).filter(|word| !word.is_empty());
        Some(Vec::from_iter(words).join("-")).filter(|label| !label.is_empty())
    };
    let mut name = Vec::from_iter(cell.to_ascii_lowercase().split('.').filter_map(label)).join(".");
    name.truncate(63);
    Some(name.trim_end_matches(['-', '.']).to_owned()).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_mac_is_the_same_mac() {
        for text in [
            "00:50:56:0a:bb:cc",
            "00-50-56-0A-BB-CC",
            "0050.560a.bbcc",
            "0050-560a-bbcc",
            "005056-0abbcc",
            "0050560ABBCC",
            "0x0050560abbcc",
            "0:50:56:a:bb:cc",
            "00 50 56 0a bb cc",
            "'0050560abbcc",
            "=\"0050560abbcc\"",
        ] {
            assert_eq!(mac(text).map(|mac| mac.to_string()), Ok("00:50:56:0a:bb:cc".to_owned()), "{text}");
        }
        for (text, why) in [
            ("5056123456", "made a number"),
            ("5,05612E+11", "made a number"),
            ("5.05612E+11", "made a number"),
            ("00:50:56:0a:bb", "is not one MAC"),
            ("00:50:56:0a:bb:cc, 00:50:56:0a:bb:cd", "is not one MAC"),
            ("192.168.100.200", "is not one MAC"),
        ] {
            assert!(mac(text).unwrap_err().contains(why), "{text}");
        }
    }

    #[test]
    fn a_cell_may_have_several_addresses_and_those_of_the_link_are_left_out() {
        let shown = |text| ips(text).map(|all| Vec::from_iter(all.iter().map(IpAddr::to_string)).join(" "));
        assert_eq!(
            shown("fe80::1%eth0, 192.0.2.7 / 24\n2001:DB8::7;169.254.1.1"),
            Ok("192.0.2.7 2001:db8::7".to_owned())
        );
        assert!(shown("192.000.002.010").unwrap_err().contains("leading zeros"));
        assert!(shown("192.0.2.7-9").unwrap_err().contains("is not an IP address"));
    }

    #[test]
    fn a_date_is_read_only_if_it_has_one_meaning() {
        for text in [
            "2027-01-31",
            "2027/01/31",
            "31/01/2027",
            "1/31/2027",
            "31.01.2027",
            "31 Jan 2027",
            "January 31, 2027",
            "2027-01-31 00:00",
            "2027-01-31T00:00:00Z",
            "2027-01-31T01:00:00+01:00",
        ] {
            assert_eq!(time(text).map(|time| time.to_string()), Ok("2027-01-31T00:00:00Z".to_owned()), "{text}");
        }
        assert!(["31/01/27", "46418", "soon"].iter().all(|text| time(text).unwrap_err().contains("is not a date")));
        assert!(time("01/02/2027").unwrap_err().contains("which number is the month"));
    }

    #[test]
    fn a_name_becomes_the_one_that_its_migrated_vm_has() {
        for (text, name) in [("a--b", "a--b"), ("Web Server_01", "web-server-01"), ("DB (old).Corp.", "db-old.corp")] {
            assert_eq!(object_name(text).as_deref(), Some(name));
        }
        assert_eq!(object_name("数据库"), None);
    }

    #[test]
    fn text_that_begins_like_a_formula_is_guarded_and_comes_back() {
        for text in ["=1+1", "+1", "-x", "@SUM(A1)", "'=1", "''+", "'plain", "a=b"] {
            assert!(!guard(text).starts_with(FORMULA) && unguard(&guard(text)) == text, "{text}");
        }
    }
}
