//! Which reservation a row is, so that a sheet can be sorted or corrected, and imported again.
//!
//! It is the one that the row names. Else it is one for the same object that has one of the row's values, or else one
//! for the same interface. Else it is a new one.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use berth_api::crds::reservation::{TargetKind, TargetSpec};
use berth_api::kinds::reservation::Reservation;

use super::Remarks;
use super::changes::{ips_of, mac_of, network_of, values_of};
use super::rows::Wanted;

/// A namespace and a name.
type Place = (String, String);
/// A namespace, and the object in it that a reservation is for.
type Object<'a> = (&'a str, Option<(TargetKind, &'a str)>);
/// The name of the reservations for nobody whose values an import had Berth pick.
const OPEN: &str = "reservation";

fn object<'a>(namespace: &'a str, target: Option<&'a TargetSpec>) -> Object<'a> {
    (namespace, target.map(|target| (target.kind, &*target.name)))
}

fn interface(target: Option<&TargetSpec>) -> Option<&str> {
    target?.interface.as_deref()
}

fn place(one: &Reservation) -> Place {
    (one.metadata.namespace.to_string(), one.metadata.name.to_string())
}

fn base_name(wanted: &Wanted) -> String {
    let value = wanted.ips.first().map(|ip| format!("ip-{ip}")).or(wanted.mac.map(|mac| format!("mac-{mac}")));
    let name = match &wanted.target {
        Some(target) => target.name.clone(),
        None => value.unwrap_or_else(|| OPEN.to_owned()).replace([':', '.'], "-"),
    };
    name[..name.len().min(240)].trim_end_matches(['-', '.']).to_owned()
}

struct Matching<'a> {
    all: &'a [Wanted],
    /// One for each row.
    names: Vec<Option<String>>,
    /// The row that each reservation is.
    rows: BTreeMap<Place, usize>,
}

impl<'a> Matching<'a> {
    /// Names each row that has no name yet, if `find` has one for it.
    fn each(&mut self, mut find: impl FnMut(&'a Wanted, &BTreeMap<Place, usize>) -> Option<String>) {
        for (name, wanted) in self.names.iter_mut().zip(self.all).filter(|(name, _)| name.is_none()) {
            *name = find(wanted, &self.rows);
            self.rows.extend(name.clone().map(|name| ((wanted.namespace.clone(), name), wanted.row)));
        }
    }

    fn by_value(&mut self, stored: &[&Reservation]) {
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for one in stored {
            let owner = object(&one.metadata.namespace, one.spec.target.as_ref());
            values_of(&one.spec).for_each(|value| holders.entry((owner, value)).or_default().push(*one));
        }
        self.each(|wanted, rows| {
            let owner = object(&wanted.namespace, wanted.target.as_ref());
            let values =
                wanted.mac.map(|mac| mac.to_string()).into_iter().chain(wanted.ips.iter().map(IpAddr::to_string));
            // On another network, the same address is another value.
            let is_same = |one: &Reservation| {
                network_of(one).zip(wanted.network.as_ref()).is_none_or(|(network, other)| network == *other)
                    || wanted.mac.is_some() && wanted.mac == mac_of(&one.spec)
            };
            let mut found = values.filter_map(|value| holders.get(&(owner, value))).flatten();
            found.find(|one| is_same(one) && !rows.contains_key(&place(one))).map(|one| one.metadata.name.to_string())
        });
    }

    /// With `by_description`, only where that is the same too.
    fn by_interface(&mut self, stored: &[&Reservation], by_description: bool) {
        let mut queues = BTreeMap::<_, VecDeque<_>>::new();
        for one @ Reservation { metadata, spec, .. } in
            stored.iter().copied().filter(|one| !self.rows.contains_key(&place(one)))
        {
            let (target, text) = (spec.target.as_ref(), spec.description.as_deref().filter(|_| by_description));
            if target.is_some() || metadata.name.starts_with(OPEN) {
                queues
                    .entry((object(&metadata.namespace, target), interface(target), network_of(one), text))
                    .or_default()
                    .push_back(one);
            }
        }
        self.each(|wanted, _| {
            let (target, text) = (wanted.target.as_ref(), wanted.description.as_deref().filter(|_| by_description));
            let queue = queues.get_mut(&(
                object(&wanted.namespace, target),
                interface(target),
                wanted.network.clone(),
                text,
            ))?;
            // A row in which both the MAC and the address differ is a further interface, and no correction.
            let is_same = |one: &mut &Reservation| {
                let has_both = wanted.mac.is_some()
                    && !wanted.ips.is_empty()
                    && one.spec.mac.is_some()
                    && ips_of(&one.spec).next().is_some();
                wanted.is_open() || target.is_some() && (interface(target).is_some() || !has_both)
            };
            queue.pop_front_if(is_same).map(|one| one.metadata.name.to_string())
        });
    }
}

/// For each row, its reservation's name, and that reservation if it exists.
pub fn identify<'a>(
    all: &[Wanted],
    stored: &'a [Reservation],
    bad: &mut Remarks,
) -> Vec<(String, Option<&'a Reservation>)> {
    let by_place: BTreeMap<_, _> = stored.iter().map(|one| (place(one), one)).collect();
    let mut lasting = Vec::from_iter(stored.iter().filter(|one| !one.is_retained()));
    lasting.sort_by_key(|one| (one.metadata.name.len(), &one.metadata.name));
    let mut matching = Matching { all, names: vec![None; all.len()], rows: BTreeMap::new() };
    matching.each(|wanted, rows| {
        let first = rows.get(&(wanted.namespace.clone(), wanted.name.clone()?));
        bad.extend(first.map(|first| (wanted.row, format!("row {first} names the same reservation"))));
        wanted.name.clone()
    });
    matching.by_value(&lasting);
    matching.by_interface(&lasting, true);
    matching.by_interface(&lasting, false);
    let mut counts = BTreeMap::<Place, usize>::new();
    matching.each(|wanted, rows| {
        let base = base_name(wanted);
        let count = counts.entry((wanted.namespace.clone(), base.clone())).or_default();
        let names = std::iter::repeat_with(|| {
            *count += 1;
            (wanted.namespace.clone(), if *count == 1 { base.clone() } else { format!("{base}-{count}") })
        });
        names.into_iter().find(|place| !by_place.contains_key(place) && !rows.contains_key(place)).map(|(_, name)| name)
    });
    let found =
        |(name, wanted): (String, &Wanted)| (name.clone(), by_place.get(&(wanted.namespace.clone(), name)).copied());
    matching.names.into_iter().flatten().zip(all).map(found).collect()
}
