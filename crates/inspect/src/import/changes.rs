//! Which reservation each row is, what changes in it, and whether the webhook would admit that.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use berth_api::crds::reservation::{ReservationSpec, TargetSpec};
use berth_api::kinds::kubemacpool::{self, KubeMacPool};
use berth_api::kinds::reservation::{RESERVATION, Reservation};
use berth_core::{
    Address, BlockId, Catalog, Change, Cursors, Family, Index, Labels, Mac, Network, Nonce, PoolKind, Request, Text,
    Uptime, Version, plan, quote,
};
use serde_json::Value;

use super::Remarks;
use super::rows::Wanted;

pub struct Step {
    pub row: usize,
    pub namespace: String,
    pub name: String,
    pub spec: ReservationSpec,
    pub pools: String,
    /// The stored reservation, if there is one.
    pub before: Option<Reservation>,
}

fn pools_of(reservation: &Reservation) -> &str {
    reservation.metadata.annotation(PoolKind::Ip.annotation()).unwrap_or_default()
}

impl Step {
    pub fn is_needed(&self) -> bool {
        self.before.as_ref().is_none_or(|before| before.spec != self.spec || pools_of(before) != self.pools)
    }

    /// Whether Berth picks its values. That waits until the rows with values have theirs.
    pub fn picks(&self) -> bool {
        self.spec.ips.is_empty() && self.spec.mac.is_none()
    }

    pub fn manifest(&self) -> Value {
        Reservation::manifest(&self.namespace, &self.name, &self.spec, &self.pools)
    }
}

fn ips_of(spec: &ReservationSpec) -> impl Iterator<Item = IpAddr> {
    spec.ips.iter().filter_map(|text| Some(text.parse::<Address>().ok()?.ip))
}

fn mac_of(spec: &ReservationSpec) -> Option<Mac> {
    spec.mac.as_ref()?.parse().ok()
}

fn network_of(Reservation { metadata, spec, .. }: &Reservation) -> Option<String> {
    Some(Network::new(spec.network.as_ref()?, &metadata.namespace).to_string())
}

/// The stored spec with what the row states. An empty cell removes nothing, and the same value keeps its spelling.
fn merged(wanted: &Wanted, before: Option<&Reservation>) -> ReservationSpec {
    let mut spec = before.map(|before| before.spec.clone()).unwrap_or_default();
    let is_stated = |ip: &IpAddr| wanted.ips.iter().any(|new| Family::of(*new) == Family::of(*ip));
    let ips = Vec::from_iter(ips_of(&spec).filter(|ip| !is_stated(ip)).chain(wanted.ips.iter().copied()));
    if BTreeSet::from_iter(ips_of(&spec)) != BTreeSet::from_iter(ips.iter().copied()) {
        spec.ips = ips.iter().map(IpAddr::to_string).collect();
    }
    if let Some(mac) = wanted.mac.filter(|mac| Some(*mac) != mac_of(&spec)) {
        spec.mac = Some(mac.to_string());
    }
    // A stored reservation without a network is content with any.
    if wanted.network.is_some()
        && before.is_none_or(|before| network_of(before).is_some_and(|own| Some(own) != wanted.network))
    {
        spec.network.clone_from(&wanted.network);
    }
    if let Some(target) = &wanted.target {
        let interface = target.interface.clone().or(spec.target.take().and_then(|old| old.interface));
        spec.target = Some(TargetSpec { interface, ..target.clone() });
    }
    let text = |own: &Option<String>| own.as_ref().map(|text| text.trim().replace("\r\n", "\n"));
    if wanted.description.is_some() && wanted.description != text(&spec.description) {
        spec.description.clone_from(&wanted.description);
    }
    if wanted.expires.is_some()
        && wanted.expires
            != spec.expires.as_ref().and_then(|text| Some(crate::sheet::cells::time(text).ok()?.to_string()))
    {
        spec.expires.clone_from(&wanted.expires);
    }
    spec
}

/// What a new reservation is named after.
fn base_name(wanted: &Wanted) -> String {
    let value = wanted.ips.first().map(|ip| format!("ip-{ip}")).or(wanted.mac.map(|mac| format!("mac-{mac}")));
    let name = match &wanted.target {
        Some(target) => target.name.clone(),
        None => value.unwrap_or_else(|| "reservation".to_owned()).replace([':', '.'], "-"),
    };
    name[..name.len().min(240)].trim_end_matches(['-', '.']).to_owned()
}

/// A row is the reservation that it names. Else it is one for the same object that has one of its values, or else one
/// for the same interface. So a sheet can be sorted or corrected, and imported again.
pub fn steps(all: Vec<Wanted>, stored: Vec<Reservation>, bad: &mut Remarks) -> Vec<Step> {
    let key = |one: &Reservation| (one.metadata.namespace.to_string(), one.metadata.name.to_string());
    let stored: BTreeMap<_, _> = stored.into_iter().map(|one| (key(&one), one)).collect();
    let object = |namespace: &str, target: &Option<TargetSpec>| {
        (namespace.to_owned(), target.as_ref().map(|one| (one.kind, one.name.clone())))
    };
    let (mut by_value, mut by_object) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for one in stored.values().filter(|one| !one.is_retained()) {
        let owner = object(&one.metadata.namespace, &one.spec.target);
        let values = ips_of(&one.spec).map(|ip| ip.to_string()).chain(mac_of(&one.spec).map(|mac| mac.to_string()));
        values.for_each(|value| by_value.entry((owner.clone(), value)).or_insert_with(Vec::new).push(one));
        by_object.entry(owner).or_default().push(one);
    }
    let (mut names, mut rows) = (vec![None::<String>; all.len()], BTreeMap::<(String, String), usize>::new());
    for (name, wanted) in names.iter_mut().zip(&all).filter(|(_, wanted)| wanted.name.is_some()) {
        name.clone_from(&wanted.name);
        if let Some(first) = rows.insert((wanted.namespace.clone(), name.clone().unwrap_or_default()), wanted.row) {
            bad.push((wanted.row, format!("row {first} names the same reservation")));
        }
    }
    for by_values in [true, false] {
        for (name, wanted) in names.iter_mut().zip(&all).filter(|(name, _)| name.is_none()) {
            let owner = object(&wanted.namespace, &wanted.target);
            let values =
                wanted.mac.map(|mac| mac.to_string()).into_iter().chain(wanted.ips.iter().map(IpAddr::to_string));
            let interface = |target: &Option<TargetSpec>| target.as_ref().and_then(|target| target.interface.clone());
            let on_network =
                |one: &Reservation| network_of(one).zip(wanted.network.as_ref()).is_none_or(|(a, b)| a == *b);
            let is_like = |one: &&Reservation| match by_values {
                true => on_network(one) || wanted.mac.is_some() && wanted.mac == mac_of(&one.spec),
                false => network_of(one) == wanted.network && interface(&one.spec.target) == interface(&wanted.target),
            };
            let mut candidates: Box<dyn Iterator<Item = &Reservation>> = match by_values {
                true => Box::new(values.filter_map(|value| by_value.get(&(owner.clone(), value))).flatten().copied()),
                false if wanted.target.is_some() || wanted.is_open() => {
                    Box::new(by_object.get(&owner).into_iter().flatten().copied())
                }
                false => continue,
            };
            let is_ours = |one: &Reservation| {
                by_values || wanted.target.is_some() || one.metadata.name.starts_with(&base_name(wanted))
            };
            let found = candidates.find(|one| is_like(one) && is_ours(one) && !rows.contains_key(&key(one))).map(key);
            drop(candidates);
            *name = found.clone().map(|(_, name)| name);
            rows.extend(found.map(|key| (key, wanted.row)));
        }
    }
    let mut counts = BTreeMap::<_, usize>::new();
    let step = |(name, wanted): (Option<String>, Wanted)| {
        let name = name.unwrap_or_else(|| {
            let base = base_name(&wanted);
            let count = counts.entry((wanted.namespace.clone(), base.clone())).or_default();
            loop {
                *count += 1;
                let place =
                    (wanted.namespace.clone(), if *count == 1 { base.clone() } else { format!("{base}-{count}") });
                if !stored.contains_key(&place) && !rows.contains_key(&place) {
                    rows.insert(place.clone(), wanted.row);
                    break place.1;
                }
            }
        });
        let before = stored.get(&(wanted.namespace.clone(), name.clone()));
        let pools = wanted.pools.clone().or(before.map(|before| pools_of(before).to_owned())).unwrap_or_default();
        Step {
            row: wanted.row,
            spec: merged(&wanted, before),
            before: before.cloned(),
            namespace: wanted.namespace,
            name,
            pools,
        }
    };
    names.into_iter().zip(all).map(step).collect()
}

/// Runs the webhook's decision for each step on a copy of the ledger, so that each sees what the others take.
pub fn check(
    steps: &[Step],
    catalog: &Catalog,
    mut index: Index,
    namespaces: &BTreeMap<Text, Labels>,
    bad: &mut Remarks,
    notes: &mut Remarks,
) -> serde_json::Result<()> {
    let mut needed: Vec<_> = steps.iter().filter(|step| step.is_needed()).collect();
    needed.sort_by_key(|step| step.picks());
    let rows: BTreeMap<_, _> = steps.iter().map(|step| ((&*step.namespace, &*step.name), step.row)).collect();
    let mut cursors = Cursors::default();
    for (nonce, step) in (1..).map(Nonce).zip(needed) {
        let Some(labels) = namespaces.get(&*step.namespace) else {
            bad.push((step.row, format!("there is no namespace {}; create it first", quote(&step.namespace))));
            continue;
        };
        let old = step
            .before
            .as_ref()
            .map(|old| Reservation::manifest(&step.namespace, &step.name, &old.spec, pools_of(old)).to_string());
        let review = RESERVATION.review(&step.manifest().to_string(), old.as_deref(), &step.namespace)?;
        let namespace = &kubemacpool::namespace(labels.clone(), &RESERVATION.holder, KubeMacPool::default());
        let request = Request { new: &review.new, old: review.old.as_ref(), namespace, nonce, time: 0 };
        match plan(request, catalog, &index, &mut cursors) {
            Ok(plan) => {
                notes.extend(plan.warnings.into_iter().map(|warning| (step.row, warning)));
                for claim in plan.claims {
                    let id = BlockId::of(&claim.value());
                    let mut block = index.get(&id).map(|(_, block)| block.clone()).unwrap_or_default();
                    Change::Claim { entry: claim.entry, terms: claim.terms }.apply(&id, &mut block);
                    index.put(&id, Version(0), block, Uptime(0));
                }
            }
            Err(refusal) => {
                let rival = refusal.rival.as_ref().filter(|rival| rival.kind.is_reservation());
                let row = rival.and_then(|rival| rows.get(&(&*rival.namespace, &**rival.name.exact()?)));
                let message = refusal.message.trim_start_matches("spec: ");
                bad.push((
                    step.row,
                    match row.zip(message.split_once(" is held by ")) {
                        Some((row, (value, _))) => format!("{value} is also in row {row}"),
                        None => message.to_owned(),
                    },
                ));
            }
        }
    }
    Ok(())
}
