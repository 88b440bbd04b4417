//! Decides what a workload leaves admission with, and which entries must be stored before the answer goes out.
//!
//! First come the values that the workload has or had, and those that are kept for it. Then comes its zone, and then
//! picks for what is still missing.

mod choose_domain;
mod clones;
mod cursors;
mod deferred;
pub(crate) mod explain;
mod ips;
mod kept;
#[cfg(test)]
mod lasting_tests;
mod macs;
mod matching;
mod notices;
mod pending_limit;
mod pick_address;
mod quota;
mod ready;
pub(crate) mod refusal;
mod renumber;
mod reserve;
mod seats;
mod supplied;
#[cfg(test)]
mod tests;
pub(crate) mod why;
#[cfg(test)]
mod why_tests;
pub(crate) mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

pub use cursors::Cursors;
pub use pending_limit::{Backlog, check_pending};
pub(crate) use seats::all_seats;

use crate::limits::{MAX_INTERFACES, MAX_NAMED_POOLS, MAX_VALUES};
use crate::{
    Allocate, Assignment, Catalog, Cause, Choice, Choices, Entry, Given, Index, Interface, Malformed, Namespace, Nonce,
    Note, Origin, PoolKey, PoolKind, Refusal, Space, State, Terms, Text, Value, Why, Workload, quote,
};

/// The API server passes on no more.
const MAX_WARNINGS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub new: &'a Workload,
    /// The stored object, on an update.
    pub old: Option<&'a Workload>,
    pub namespace: &'a Namespace,
    pub nonce: Nonce,
    /// Seconds since 1970.
    pub time: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub space: Space,
    pub entry: Entry,
    pub terms: Terms,
    pub basis: Basis,
}

/// How a workload comes to a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Picked,
    Supplied,
    /// Supplied, and let in beside another holder.
    Duplicate,
    Reserved,
    Retained,
    /// It has the entry already: from an earlier try, or as a StatefulSet's ordinal.
    Earlier,
}

impl Basis {
    pub fn why(self) -> Why {
        match self {
            Self::Picked => Why::new("Picked", "picked"),
            Self::Supplied => Why::new("Supplied", "supplied"),
            Self::Duplicate => Why::new("Duplicate", "supplied, and admitted though another holds it"),
            Self::Reserved => Why::new("Reserved", "reserved for it"),
            Self::Retained => Why::new("Retained", "retained from its deleted namesake"),
            Self::Earlier => Why::new("Earlier", "kept for it from an earlier attempt or pod"),
        }
    }
}

impl Claim {
    pub fn value(&self) -> Value {
        self.space.value(self.entry.number)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub assignment: Assignment,
    /// One for each value in the assignment that the old object did not carry.
    pub claims: Vec<Claim>,
    pub warnings: Vec<String>,
    /// Warnings that hold only if the workload is running, which keeps what it started with.
    pub deferred: Vec<String>,
}

/// Planning again with the same nonce, after some claims were stored and others lost, keeps those that were stored.
pub fn plan(request: Request<'_>, catalog: &Catalog, index: &Index, cursors: &mut Cursors) -> Result<Plan, Refusal> {
    let (new, mut planner) = (request.new, Planner::new(request, catalog, index, cursors));
    planner.check_form()?;
    planner.check_choices()?;
    planner.check_spaces()?;
    planner.check_renumbering()?;
    planner.find_kept();
    planner.plan.assignment.interfaces = vec![Given::default(); new.interfaces.len()];
    planner.keep_macs()?;
    let supplied = planner.keep_ips()?;
    planner.place(&supplied)?;
    planner.supply_ips(supplied)?;
    for (at, interface) in new.interfaces.iter().enumerate() {
        planner.pick_mac(at).and_then(|()| planner.pick_ips(at)).map_err(|refusal| refusal.at(&place(interface)))?;
    }
    let given = planner.plan.assignment.interfaces.iter();
    planner.check_count(given.map(|given| usize::from(given.mac.is_some()) + given.ips.len()).sum())?;
    planner.check_reservation()?;
    planner.tell_renumbered()?;
    planner.tell_unused();
    planner.tell_deferred();
    planner.tell_notices();
    Ok(planner.plan)
}

/// The interfaces that have an address or ask for it.
type ByAddress<'a> = BTreeMap<IpAddr, Vec<&'a Interface>>;

fn by_address(workload: &Workload) -> ByAddress<'_> {
    let mut all = ByAddress::new();
    for interface in &workload.interfaces {
        interface
            .ips
            .iter()
            .chain(&interface.requested)
            .for_each(|address| all.entry(address.value.ip).or_default().push(interface));
    }
    all
}

fn place(interface: &Interface) -> String {
    // That is a reservation's.
    if interface.slot.is_empty() && !interface.is_stated() {
        return "spec".to_owned();
    }
    let stated = if interface.is_stated() { format!(", in {}", quote(&interface.stated_in)) } else { String::new() };
    format!("interface {}{stated}", quote(&interface.slot))
}

/// Whether both are the same interface, as the same place has it.
fn same_place(one: &Interface, other: &Interface) -> bool {
    one.slot == other.slot && one.stated_in == other.stated_in
}

struct Planner<'a> {
    request: Request<'a>,
    new: &'a Workload,
    old: Option<&'a Workload>,
    catalog: &'a Catalog,
    index: &'a Index,
    cursors: &'a mut Cursors,
    /// The entries that this holder, or this admission, has already.
    existing: Vec<(&'a Space, &'a Entry)>,
    /// The values of those entries.
    existing_values: BTreeSet<Value>,
    /// The old object's addresses, and the new one's.
    had: ByAddress<'a>,
    has: ByAddress<'a>,
    /// One for each of the workload's interfaces.
    kept: Vec<kept::Kept<'a>>,
    /// The values of the plan's claims.
    claimed: BTreeSet<Value>,
    /// What the namespace holds or is planned to, in each space that a quota has been checked in.
    held: BTreeMap<Space, quota::Held>,
    plan: Plan,
}

fn choice(choices: &Choices, kind: PoolKind) -> &Choice {
    match kind {
        PoolKind::Mac => &choices.mac,
        PoolKind::Ip => &choices.ip,
        PoolKind::Domain => &choices.domain,
    }
}

impl<'a> Planner<'a> {
    fn new(request: Request<'a>, catalog: &'a Catalog, index: &'a Index, cursors: &'a mut Cursors) -> Self {
        let Request { new, old, .. } = request;
        let key = new.holder.key();
        let mine = |(_, entry): &(&Space, &Entry)| entry.holder.is(&new.holder) || entry.nonce == request.nonce;
        let existing: Vec<_> = index.entries_of(&key).filter(mine).collect();
        let existing_values = existing.iter().map(|(space, entry)| space.value(entry.number)).collect();
        let (had, has) = (old.map(by_address).unwrap_or_default(), by_address(new));
        let (kept, claimed, held, plan) = Default::default();
        Self {
            request,
            new,
            old,
            catalog,
            index,
            cursors,
            existing,
            existing_values,
            had,
            has,
            kept,
            claimed,
            held,
            plan,
        }
    }

    fn check_form(&self) -> Result<(), Refusal> {
        let malformed = |message: String| Err(Refusal::new(Cause::Malformed, message));
        let Workload { holder, interfaces, flaws, .. } = self.new;
        if !holder.is_valid() {
            let name = quote(&format!("{}/{}", holder.namespace, holder.name));
            return malformed(format!(
                "{name} is not a valid namespace and name; use lower-case letters, digits, - and ."
            ));
        }
        // A request for an interface that this update removes is malformed, with that interface's name as its text.
        let before: BTreeSet<_> =
            self.old.iter().flat_map(|old| &old.flaws).map(|bad| (&bad.text, &bad.message)).collect();
        let texts: BTreeSet<_> = before.iter().map(|(text, _)| *text).collect();
        let inherited = |bad: &Malformed| match self.old {
            // Text that hides values in one place may be a way to state them in another.
            Some(_) if bad.hides_values => before.contains(&(&bad.text, &bad.message)),
            Some(old) => {
                texts.contains(&bad.text)
                    || old.interface(&bad.text).is_some_and(|before| !before.requested.is_empty() || before.refuses_ips)
            }
            None => false,
        };
        if let Some(bad) = flaws.iter().find(|bad| !inherited(bad)) {
            return malformed(bad.message.clone());
        }
        let count = |workload: &Workload| workload.interfaces.len();
        if count(self.new) > MAX_INTERFACES.max(self.old.map_or(0, count)) {
            return malformed(format!("{} interfaces are more than the {MAX_INTERFACES} allowed", count(self.new)));
        }
        self.check_count(self.new.count_values())?;
        let mut uses = BTreeMap::<_, [usize; 2]>::new();
        for (side, workload) in [Some(self.new), self.old].into_iter().flatten().enumerate() {
            workload
                .interfaces
                .iter()
                .for_each(|interface| uses.entry((&interface.slot, &interface.stated_in)).or_default()[side] += 1);
        }
        let doubled = |interface: &&Interface| {
            uses.get(&(&interface.slot, &interface.stated_in)).is_some_and(|[new, old]| new > old.max(&1))
        };
        match interfaces.iter().find(doubled) {
            Some(interface) => malformed(format!("{}: two interfaces have this name", place(interface))),
            None => Ok(()),
        }
    }

    fn check_count(&self, count: usize) -> Result<(), Refusal> {
        if count <= MAX_VALUES.max(self.old.map_or(0, Workload::count_values)) {
            return Ok(());
        }
        Err(Refusal::new(
            Cause::Malformed,
            format!("{count} MACs and addresses are more than the {MAX_VALUES} allowed"),
        ))
    }

    /// The old object's interfaces that have this address.
    fn had(&self, ip: IpAddr) -> impl Iterator<Item = &'a Interface> + use<'a, '_> {
        self.had.get(&ip).into_iter().flatten().copied().filter(move |old| ips::has(&old.ips, ip))
    }

    /// A pool that is newly named must be usable. One that was named before may have gone without blocking edits.
    fn check_choices(&self) -> Result<(), Refusal> {
        PoolKind::ALL
            .into_iter()
            .filter(|kind| self.picks() && self.newly_names(*kind))
            .try_for_each(|kind| self.check_named(kind))
    }

    fn check_named(&self, kind: PoolKind) -> Result<(), Refusal> {
        self.check_pools(kind, choice(&self.new.choices, kind).named()).map_err(|refusal| refusal.at(kind.annotation()))
    }

    fn check_pools(&self, kind: PoolKind, names: &[Text]) -> Result<(), Refusal> {
        if names.len() > MAX_NAMED_POOLS {
            let message = format!("it names more than the {MAX_NAMED_POOLS} pools allowed");
            return Err(Refusal::new(Cause::Malformed, message));
        }
        for name in names {
            let key = PoolKey { kind, name: name.clone() };
            let refusal = match (self.catalog.namespaces_of(&key), self.catalog.broken.get(&key)) {
                (Some(namespaces), _) if namespaces.matches(&self.request.namespace.labels) => continue,
                (Some(_), _) => Refusal::new(Cause::Forbidden, format!("{key} does not serve this namespace")),
                (None, Some(why)) => Refusal::new(Cause::UnknownPool, format!("{key} is invalid: {why}")),
                (None, None) => {
                    Refusal::new(Cause::UnknownPool, format!("{key} does not exist; create it, or name another"))
                }
            };
            return Err(refusal);
        }
        Ok(())
    }

    fn picks(&self) -> bool {
        self.request.namespace.allocate != Allocate::Disabled
    }

    /// Whether this request starts to name pools of a kind, which asks for what the object so far lacks.
    fn newly_names(&self, kind: PoolKind) -> bool {
        let named = choice(&self.new.choices, kind);
        !named.named().is_empty() && self.old.is_none_or(|old| choice(&old.choices, kind) != named)
    }

    /// The same interface on the stored object.
    fn before(&self, interface: &Interface) -> Option<&'a Interface> {
        self.old?.interfaces.iter().find(|old| same_place(old, interface))
    }

    fn given(&mut self, at: usize) -> &mut Given {
        &mut self.plan.assignment.interfaces[at]
    }

    fn warn(&mut self, warning: String) {
        if self.plan.warnings.len() < MAX_WARNINGS && !self.plan.warnings.contains(&warning) {
            self.plan.warnings.push(warning);
        }
    }

    /// A seat has no interface.
    fn claim(&mut self, value: &Value, interface: Option<&Interface>, pool: Option<&PoolKey>, terms: Terms) {
        let origin = if terms == Terms::Free && self.old.is_none() { Origin::Picked } else { Origin::Asked };
        let is_seat = value.space.domain().is_some();
        let entry = Entry {
            number: value.number,
            state: State::Pending(origin),
            holder: self.new.holder.clone(),
            slot: interface.map(|interface| self.slot_of(interface)).unwrap_or_default(),
            time: self.request.time,
            nonce: self.request.nonce,
            // A seat's space names its pool already.
            pool: pool.filter(|_| !is_seat).map(|key| key.name.clone()).unwrap_or_default(),
            group: interface.map_or(&*self.new.placement.group, |interface| subnet_of(value, interface)).into(),
            note: if is_seat { self.new.placement.note } else { Note::None },
        };
        let keeper = self.kept.iter().find_map(|kept| kept.keeper_of(value));
        let basis = match (terms, keeper) {
            _ if is_seat && !self.plan.assignment.zone.as_ref().is_some_and(|zone| zone.placed) => Basis::Supplied,
            (Terms::Free, _) => Basis::Picked,
            (Terms::Own, _) => Basis::Earlier,
            (Terms::Shared, _) => Basis::Duplicate,
            (Terms::Unheld, Some(kept::Keeper::Retention)) => Basis::Retained,
            (Terms::Unheld, Some(kept::Keeper::Reservation(_))) => Basis::Reserved,
            (Terms::Unheld, None) => Basis::Supplied,
        };
        self.claimed.insert(value.clone());
        self.count_held(value);
        self.plan.claims.push(Claim { space: value.space.clone(), entry, terms, basis });
    }
}

/// A MAC must be unique across subnets.
fn subnet_of<'a>(value: &Value, interface: &'a Interface) -> &'a str {
    if value.space == Space::Mac { "" } else { &interface.subnet }
}
