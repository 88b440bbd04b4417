//! What a sheet's columns mean, by their names: Berth's own, RVTools', NetBox's, and those that people make up.

use anyhow::{Result, bail};
use berth_core::quote;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Namespace,
    Reservation,
    Kind,
    /// The VM or the pod.
    Object,
    Interface,
    Network,
    Pool,
    Ips,
    Mac,
    Description,
    Expires,
    /// Stands in for a description.
    Remark,
    /// RVTools lists templates beside VMs.
    Template,
    /// Tells apart VMs of one name.
    Id,
    /// The object's if no other column names that, else the reservation's.
    Name,
}

/// In lower case, and without anything but letters and digits. RVTools' inner names also lose their `vNetwork`.
const NAMES: [(Column, &str); 15] = [
    (Column::Namespace, "namespace ns"),
    (Column::Reservation, "reservation reservationname"),
    (Column::Kind, "kind forkind"),
    (Column::Object, "for forname vm vmname virtualmachine virtualmachinename parent devicevm"),
    (Column::Interface, "interface interfacename forinterface"),
    (Column::Network, "network networkname portgroup vnetworkname"),
    (Column::Pool, "pool ippool"),
    (
        Column::Ips,
        "ips ip ipaddr ipaddress ipaddresses address addresses ipv4 ipv6 ipv4address ipv6address ip4address ip6address \
         primaryip primaryipaddress primaryipv4 primaryipv6 staticip fixedip ipadresse adresseip",
    ),
    (
        Column::Mac,
        "mac macaddr macaddress macaddresses primarymac hardwareaddress physicaladdress macadresse adressemac",
    ),
    (Column::Description, "description"),
    (Column::Expires, "expires expiry expiresat"),
    (Column::Remark, "comment comments note notes annotation dnsname"),
    (Column::Template, "template"),
    (Column::Id, "vmid vmuuid"),
    (Column::Name, "name hostname"),
];
/// Columns that only NetBox has. Its interfaces have the names that the guest uses, such as eth0.
const OF_NETBOX: [&str; 5] = ["vrf", "parent", "devicevm", "isprimary", "enabled"];

fn plain(title: &str) -> String {
    title.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Column {
    fn named(title: &str) -> Option<Self> {
        let find = |word: &str| NAMES.into_iter().find(|(_, names)| names.split_whitespace().any(|name| name == word));
        let word = plain(title);
        let numbered = || find(word.trim_end_matches(char::is_numeric)).filter(|(column, _)| *column == Self::Ips);
        find(&word).or_else(|| find(word.strip_prefix("vnetwork")?)).or_else(numbered).map(|(column, _)| column)
    }
}

/// How many columns a row names. `None` if that is not enough for a header.
pub(super) fn score(cells: &[String]) -> Option<usize> {
    let known: Vec<_> = cells.iter().filter_map(|cell| Column::named(cell)).collect();
    let has_values = known.iter().any(|column| matches!(column, Column::Ips | Column::Mac));
    (has_values || known.contains(&Column::Network) && known.len() > 1).then_some(known.len())
}

pub struct Header {
    columns: Vec<Option<Column>>,
    pub(super) width: usize,
    /// The titles of the columns that are not read.
    pub ignored: Vec<String>,
    /// The column of interfaces only tells which rows belong together.
    pub has_guest_names: bool,
}

impl Header {
    pub(super) fn read(titles: &[String]) -> Result<Self> {
        let mut columns: Vec<_> = titles.iter().map(|title| Column::named(title)).collect();
        let is_netbox = titles.iter().any(|title| OF_NETBOX.contains(&&*plain(title)));
        let has = |column| columns.contains(&Some(column));
        let meaning = match (has(Column::Object), is_netbox) {
            (false, _) => Some(Column::Object),
            (true, true) => Some(Column::Interface).filter(|column| !has(*column)),
            (true, false) => Some(Column::Reservation).filter(|column| !has(*column)),
        };
        for (column, title) in columns.iter_mut().zip(titles).filter(|(column, _)| **column == Some(Column::Name)) {
            *column = meaning.filter(|meaning| *meaning == Column::Object || plain(title) == "name");
        }
        for (at, column) in columns.iter().enumerate() {
            let may_repeat = matches!(column, None | Some(Column::Ips | Column::Mac | Column::Remark | Column::Id));
            if let Some(first) = columns[..at].iter().position(|other| other == column).filter(|_| !may_repeat) {
                bail!(
                    "the columns {} and {} mean the same; remove or rename one",
                    quote(&titles[first]),
                    quote(&titles[at])
                );
            }
        }
        let ignored = titles.iter().zip(&columns).filter(|(title, column)| column.is_none() && !title.is_empty());
        Ok(Self {
            ignored: ignored.map(|(title, _)| title.clone()).collect(),
            width: titles.iter().rposition(|title| !title.is_empty()).map_or(0, |last| last + 1),
            has_guest_names: is_netbox && columns.contains(&Some(Column::Interface)),
            columns,
        })
    }

    /// With `None`, those of the columns that are not read.
    pub(super) fn places(&self, wanted: Option<Column>) -> impl Iterator<Item = usize> {
        self.columns.iter().enumerate().filter(move |(_, column)| **column == wanted).map(|(at, _)| at)
    }

    /// Whether a cell such as `none` means just that. Berth's own export, which names the kind, has no placeholders.
    pub(super) fn is_literal(&self, column: Column) -> bool {
        match column {
            Column::Description | Column::Remark | Column::Reservation | Column::Namespace => true,
            Column::Object | Column::Interface => self.columns.contains(&Some(Column::Kind)),
            _ => false,
        }
    }
}

/// Whether two rows name the same columns, as where two exports were joined.
pub(super) fn are_alike(one: &[String], other: &[String]) -> bool {
    let named = |cells: &[String], at: usize| cells.get(at).and_then(|cell| Column::named(cell));
    (0..one.len().max(other.len())).all(|at| named(one, at) == named(other, at))
}
