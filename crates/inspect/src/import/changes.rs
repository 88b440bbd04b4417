//! What each row changes in its reservation, and whether the webhook would admit that.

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
use super::identity::identify;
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

pub fn ips_of(spec: &ReservationSpec) -> impl Iterator<Item = IpAddr> {
    spec.ips.iter().filter_map(|text| Some(text.parse::<Address>().ok()?.ip))
}

pub fn mac_of(spec: &ReservationSpec) -> Option<Mac> {
    spec.mac.as_ref()?.parse().ok()
}

pub fn values_of(spec: &ReservationSpec) -> impl Iterator<Item = String> {
    mac_of(spec).map(|mac| mac.to_string()).into_iter().chain(ips_of(spec).map(|ip| ip.to_string()))
}

pub fn network_of(Reservation { metadata, spec, .. }: &Reservation) -> Option<String> {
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
        && before.is_none_or(|before| network_of(before).is_some_and(|network| Some(network) != wanted.network))
    {
        spec.network.clone_from(&wanted.network);
    }
    if let Some(target) = &wanted.target {
        let interface = target.interface.clone().or(spec.target.take().and_then(|old| old.interface));
        spec.target = Some(TargetSpec { interface, ..target.clone() });
    }
    let text = |field: &Option<String>| field.as_ref().map(|text| text.trim().replace("\r\n", "\n"));
    if wanted.description.is_some() && wanted.description != text(&spec.description) {
        spec.description.clone_from(&wanted.description);
    }
    if let Some(time) =
        wanted.expires.filter(|time| spec.expires.as_ref().and_then(|text| text.parse().ok()) != Some(*time))
    {
        spec.expires = Some(time.to_string());
    }
    spec
}

pub fn steps(all: Vec<Wanted>, stored: &[Reservation], bad: &mut Remarks) -> Vec<Step> {
    let step = |((name, before), wanted): ((String, Option<&Reservation>), Wanted)| Step {
        row: wanted.row,
        spec: merged(&wanted, before),
        pools: wanted.pools.or(before.map(|before| pools_of(before).to_owned())).unwrap_or_default(),
        before: before.cloned(),
        namespace: wanted.namespace,
        name,
    };
    identify(&all, stored, bad).into_iter().zip(all).map(step).collect()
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
    let rows: BTreeMap<_, _> = steps.iter().map(|step| ((&*step.namespace, &*step.name), step)).collect();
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
                        Some((other, (value, _))) if values_of(&other.spec).any(|reserved| reserved == value) => {
                            format!("{value} is also in row {}", other.row)
                        }
                        Some((other, (value, _))) => {
                            format!("{value} is held until row {} has given it up; import that row first", other.row)
                        }
                        None => message.to_owned(),
                    },
                ));
            }
        }
    }
    Ok(())
}
