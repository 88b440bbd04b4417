//! What each row of a sheet asks for.

use std::collections::BTreeMap;
use std::net::IpAddr;

use berth_api::crds::reservation::{TargetKind, TargetSpec};
use berth_core::{Mac, is_dns_label, is_dns_subdomain, quote};
use k8s_openapi::jiff::Timestamp;

use super::Remarks;
use crate::sheet::columns::{Column, Header};
use crate::sheet::{Row, Sheet, cells};

/// As the CRD has them.
const MAX_DESCRIPTION: usize = 1024;
const MAX_INTERFACE: usize = 63;

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub row: usize,
    pub namespace: String,
    /// The reservation's, if the row states it.
    pub name: Option<String>,
    pub target: Option<TargetSpec>,
    /// The cell as it is, until `networks` has made it `namespace/name`.
    pub network: Option<String>,
    pub pools: Option<String>,
    pub ips: Vec<IpAddr>,
    pub mac: Option<Mac>,
    pub description: Option<String>,
    pub expires: Option<Timestamp>,
}

impl Wanted {
    /// Whether Berth is to pick the values.
    pub fn is_open(&self) -> bool {
        self.ips.is_empty() && self.mac.is_none()
    }

    fn add_ips(&mut self, ips: Vec<IpAddr>) {
        for ip in ips {
            if !self.ips.contains(&ip) {
                self.ips.push(ip);
            }
        }
    }
}

fn kind(cell: Option<&str>) -> Result<TargetKind, String> {
    match cell.unwrap_or("vm").to_lowercase().replace(' ', "").as_str() {
        "vm" | "virtualmachine" => Ok(TargetKind::VirtualMachine),
        "pod" => Ok(TargetKind::Pod),
        _ => Err(format!("the kind {} is neither VirtualMachine nor Pod", quote(cell.unwrap_or_default()))),
    }
}

fn target(row: &Row, header: &Header) -> Result<Option<TargetSpec>, String> {
    let interface = row.get(header, Column::Interface).filter(|_| !header.has_guest_names);
    let Some(cell) = row.get(header, Column::Object) else {
        return interface.map_or(Ok(None), |name| Err(format!("it has the interface {}, and no VM", quote(name))));
    };
    let name =
        cells::object_name(cell).ok_or_else(|| format!("{} has no letter or digit to make a name of", quote(cell)))?;
    if let Some(bad) = interface.filter(|name| name.len() > MAX_INTERFACE || name.contains(char::is_whitespace)) {
        return Err(format!(
            "{} is not an interface's name in Kubernetes; leave it out to go by the network",
            quote(bad)
        ));
    }
    Ok(Some(TargetSpec { kind: kind(row.get(header, Column::Kind))?, name, interface: interface.map(String::from) }))
}

/// Fails with all that is wrong with the row.
fn read(row: &Row, header: &Header, namespace: &str) -> Result<Wanted, Vec<String>> {
    if let Some(cell) = row.surplus(header) {
        return Err(vec![format!(
            "{} is beyond the last column; put quotes around a cell that has the separator",
            quote(cell)
        )]);
    }
    let (mut problems, text) = (Vec::new(), |column| row.get(header, column).map(String::from));
    let mut wanted = Wanted {
        row: row.number,
        namespace: text(Column::Namespace).map_or_else(|| namespace.to_owned(), |cell| cell.to_lowercase()),
        name: text(Column::Reservation).and_then(|cell| cells::object_name(&cell).or(Some(cell))),
        network: text(Column::Network),
        pools: text(Column::Pool).map(|cell| cell.to_lowercase()),
        description: text(Column::Description)
            .or_else(|| Some(text(Column::Remark)?.chars().take(MAX_DESCRIPTION).collect())),
        ..Wanted::default()
    };
    let mut check = |result: Result<(), String>| problems.extend(result.err());
    check(target(row, header).map(|target| wanted.target = target));
    row.all(header, Column::Ips).for_each(|cell| check(cells::ips(cell).map(|ips| wanted.add_ips(ips))));
    for cell in row.all(header, Column::Mac) {
        check(cells::mac(cell).and_then(|mac| match wanted.mac.replace(mac) {
            Some(other) if other != mac => Err(format!("it has two MACs, {other} and {mac}; give each its own row")),
            _ => Ok(()),
        }));
    }
    if let Some(cell) = row.get(header, Column::Expires) {
        check(cells::time(cell).map(|time| wanted.expires = Some(time)));
    }
    if wanted.is_open() && problems.is_empty() {
        // Berth would pick other values than the row means.
        problems.extend(
            row.get(header, Column::Ips).map(|cell| format!("{} is no address that a pool could give", quote(cell))),
        );
        problems.extend(
            row.stray_value(header)
                .map(|cell| format!("{} is in a column that is not read; name that ips or mac", quote(cell))),
        );
    }
    if !is_dns_label(&wanted.namespace) {
        problems.push(format!("{} is not a namespace's name", quote(&wanted.namespace)));
    }
    if let Some(name) = wanted.name.as_ref().filter(|name| !is_dns_subdomain(name)) {
        problems.push(format!("{} is not a reservation's name", quote(name)));
    }
    if wanted.description.as_ref().is_some_and(|text| text.chars().count() > MAX_DESCRIPTION) {
        problems.push(format!("the description is longer than the {MAX_DESCRIPTION} characters allowed"));
    }
    if problems.is_empty() { Ok(wanted) } else { Err(problems) }
}

/// Rows that name one interface of one object become one, as NetBox has a row for each address.
pub fn read_all(
    Sheet { header, rows }: &Sheet,
    namespace: &str,
    bad: &mut Remarks,
    notes: &mut Remarks,
) -> Vec<Wanted> {
    let (mut all, mut interfaces, mut spellings) = (Vec::<Wanted>::new(), BTreeMap::new(), BTreeMap::new());
    for row in rows {
        if row.get(header, Column::Template).is_some_and(|cell| cell.eq_ignore_ascii_case("true")) {
            notes.push((row.number, "a template is left out".to_owned()));
            continue;
        }
        let Ok(wanted) =
            read(row, header, namespace).map_err(|all| bad.extend(all.into_iter().map(|why| (row.number, why))))
        else {
            continue;
        };
        if wanted.expires.is_some_and(|expires| expires <= Timestamp::now()) {
            notes.push((row.number, "it has expired, and is left out".to_owned()));
            continue;
        }
        let Some((target, cell)) = wanted.target.clone().zip(row.get(header, Column::Object)) else {
            all.push(wanted);
            continue;
        };
        let object = (wanted.namespace.clone(), target.kind, target.name.clone());
        let id = row.get(header, Column::Id);
        let (first, spelling, first_id) = *spellings.entry(object.clone()).or_insert((row.number, cell, id));
        if !spelling.eq_ignore_ascii_case(cell) || id.zip(first_id).is_some_and(|(this, other)| this != other) {
            let (this, other, name) = (quote(cell), quote(spelling), quote(&target.name));
            bad.push((row.number, format!("{this} and {other} in row {first} would both be named {name}; rename one")));
            continue;
        }
        if first == row.number && !cell.eq_ignore_ascii_case(&target.name) {
            notes.push((row.number, format!("{} is taken to be named {}", quote(cell), quote(&target.name))));
        }
        let is_guests =
            |name: &&String| ["eth", "ens", "enp", "eno", "Ethernet"].iter().any(|start| name.starts_with(start));
        if let Some(name) = target.interface.as_ref().filter(is_guests).filter(|_| target.kind != TargetKind::Pod) {
            notes.push((
                row.number,
                format!("the interface must be named {} in the VM's spec, not only in its guest", quote(name)),
            ));
        }
        let interface = row.get(header, Column::Interface).filter(|_| wanted.name.is_none());
        let earlier = interface.map(|name| *interfaces.entry((object, name)).or_insert(all.len()));
        match earlier.and_then(|at| all.get_mut(at)) {
            Some(first)
                if first.network != wanted.network || first.mac.zip(wanted.mac).is_some_and(|(a, b)| a != b) =>
            {
                bad.push((row.number, format!("row {} has another network or MAC for the same interface", first.row)));
            }
            Some(first) => {
                first.mac = first.mac.or(wanted.mac);
                first.description = first.description.take().or(wanted.description);
                first.expires = first.expires.or(wanted.expires);
                first.add_ips(wanted.ips);
            }
            None => all.push(wanted),
        }
    }
    all
}
