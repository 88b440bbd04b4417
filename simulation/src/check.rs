//! The promises, checked by logic of their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::crds::block::Stored;
use berth_core::{BlockId, Entry, Holder, HolderKey, Interface, Kind, Note, Space, Text, Value, Workload};

use crate::clients::FORGED;
use crate::pools;
use crate::process::Process;
use crate::server::{Object, Server, State};

/// Each MAC, and each address with the wire that it is on, beside its interface.
fn addresses(workload: &Workload) -> impl Iterator<Item = (String, Text)> {
    let of = |interface: &Interface| {
        // Each pool is named after its wire.
        let wire = workload.choices.ip.named().first().map_or(pools::wire(&interface.link), Text::as_str);
        let slot = workload.kept_for.as_ref().map_or(interface.slot.clone(), |kept| kept.to_string().into());
        let ips = interface.ips.iter().map(|ip| format!("{wire}/{}", ip.value.ip));
        let all = interface.mac.get().map(|mac| mac.value.to_string()).into_iter().chain(ips);
        all.map(|value| (value, slot.clone())).collect::<Vec<_>>()
    };
    workload.interfaces.iter().flat_map(of)
}

fn values(workload: &Workload) -> impl Iterator<Item = (String, Text)> {
    addresses(workload).chain(workload.placement.zone.iter().map(|zone| (zone.name.to_string(), Text::default())))
}

pub fn show_object(workload: &Workload) -> String {
    let networks =
        Vec::from_iter(workload.interfaces.iter().map(|interface| (&interface.slot, pools::wire(&interface.link))));
    let Holder { uid, .. } = &workload.holder;
    format!(
        "{} {} {:?} on {networks:?}",
        workload.holder,
        uid.as_deref().unwrap_or("-"),
        Vec::from_iter(values(workload))
    )
}

pub fn show_block(Stored { id, version, block }: &Stored) -> String {
    let line = |entry: &Entry| {
        format!(
            "\n{:14}{}",
            "",
            Entry { time: 0, ..entry.clone() }.line(&id.space).replace(" 1970-01-01T00:00:00Z", "")
        )
    };
    format!(
        "{} at {}{}{}",
        id.name(),
        version.0,
        block.closed.map_or("", |_| ", closed"),
        block.entries.iter().map(line).collect::<String>()
    )
}

fn is_reservation(object: &Object) -> bool {
    object.observed.kind == Kind::RESERVATION
}

/// The reservations that have a value which the object has too.
fn reservations_of<'a>(state: &'a State, object: &'a Object) -> impl Iterator<Item = (&'a Object, String)> {
    let others = state.objects.values().filter(move |other| is_reservation(other) && other.key() != object.key());
    others.filter_map(move |other| {
        let shared =
            addresses(&other.workload).find(|(value, _)| addresses(&object.workload).any(|(held, _)| held == *value));
        Some((&**other, shared?.0))
    })
}

pub fn has_reserved(state: &State, object: &Object) -> bool {
    !is_reservation(object) && reservations_of(state, object).any(|(other, _)| !other.workload.holder.is_retention())
}

/// No value that is kept for one object is another's, or kept for another.
fn respects_reservations(state: &State) -> Result<(), String> {
    let target = |reservation: &Object| reservation.workload.kept_for.as_ref().map(|kept| kept.key("ns"));
    for object in state.objects.values() {
        let user = if is_reservation(object) { target(object) } else { Some(object.owner()) };
        let is_others =
            |(reservation, _): &(&Object, String)| target(reservation).zip(user.as_ref()).is_some_and(|(a, b)| a != *b);
        if let Some((reservation, value)) = reservations_of(state, object).find(is_others) {
            return Err(format!("reserved: {} keeps {value}, and {} has it", reservation.owner(), object.owner()));
        }
    }
    Ok(())
}

/// Whether the holder has another entry like that of this value, on the same interface. A reconciler that missed the
/// delete cannot know which of the two the VM had.
pub fn is_in_doubt(state: &State, key: &HolderKey, value: &Value) -> bool {
    let alike = state.blocks.values().filter(|stored| stored.id.space.resource() == value.space.resource());
    let entries = alike.flat_map(|Stored { id, block, .. }| block.entries.iter().map(move |entry| (id, entry)));
    let of_holder: Vec<_> =
        entries.filter(|(_, entry)| entry.holder.key() == *key && entry.note == Note::None).collect();
    let (same, others): (Vec<_>, Vec<_>) =
        of_holder.into_iter().partition(|(id, entry)| id.space.value(entry.number) == *value);
    same.iter().any(|(_, entry)| others.iter().any(|(_, other)| other.slot == entry.slot))
}

/// The values of a VM that is being deleted, as far as the ledger knows them to be that VM's.
pub fn to_retain(state: &State, object: &Object) -> Vec<(HolderKey, Value)> {
    let values: Vec<_> = addresses(&object.workload).collect();
    let entries =
        state.blocks.values().flat_map(|Stored { id, block, .. }| block.entries.iter().map(move |entry| (id, entry)));
    let is_due = |(id, entry): &(&BlockId, &Entry)| {
        let is_own = values.contains(&(shown(id, entry), entry.slot.clone())) && entry.holder == object.workload.holder;
        state.shape.retains
            && object.observed.kind == Kind::VM
            && is_own
            && entry.is_bound()
            && entry.note == Note::None
    };
    entries.filter(is_due).map(|(id, entry)| (object.owner(), id.space.value(entry.number))).collect()
}

/// An entry's value, as [`addresses`] has it.
fn shown(id: &BlockId, entry: &Entry) -> String {
    let value = id.space.value(entry.number);
    if let Space::Ip { name, .. } = &id.space { format!("{name}/{value}") } else { value.to_string() }
}

/// No two holders share an address, no object has one twice, and no zone is past its capacity.
pub fn unique(state: &State) -> Result<(), String> {
    respects_reservations(state)?;
    let mut holders = BTreeMap::new();
    for (key, object) in state.objects.iter().filter(|(_, object)| !is_reservation(object)) {
        for (value, _) in addresses(&object.workload) {
            if let Some((other, _)) = holders
                .insert(value.clone(), (object.owner(), key))
                .filter(|(other, at)| *other != object.owner() || *at == key)
            {
                return Err(format!("duplicate: {other} and {} both have {value}", object.owner()));
            }
        }
    }
    let zones: Vec<_> =
        state.objects.values().filter_map(|object| Some(&object.workload.placement.zone.as_ref()?.name)).collect();
    let crowded = zones
        .iter()
        .find(|zone| Some(zones.iter().filter(|other| other == zone).count() as u32) > state.shape.capacity);
    crowded.map_or(Ok(()), |zone| Err(format!("capacity: the zone {zone} has too many")))
}

/// The ledger is exactly what the live objects carry, and each process's cache is exactly the ledger.
pub fn settled(server: &Server, processes: &[&Arc<Process>]) -> Result<(), String> {
    let state = server.state.lock();
    // A VM comes before its VMI. A value that only a launcher pod has keeps whatever slot it had.
    let mut in_use = BTreeMap::<(HolderKey, String), Option<(&Holder, Text)>>::new();
    for object in state.objects.values() {
        for (value, slot) in values(&object.workload) {
            let place = in_use.entry((object.owner(), value)).or_default();
            *place = place.take().or((!object.is_launcher()).then_some((&object.workload.holder, slot)));
        }
    }
    for (id, entry) in
        state.blocks.values().flat_map(|Stored { id, block, .. }| block.entries.iter().map(move |entry| (id, entry)))
    {
        let (key, value) = (entry.holder.key(), shown(id, entry));
        let has_set = state.objects.keys().any(|key| key.kind == Kind::STATEFUL_SET);
        let is_forged = entry.holder.name.to_string() == FORGED;
        let is_ordinal = entry.holder.kind == Kind::STATEFUL_SET && has_set && !is_forged;
        let waits = is_ordinal && state.get(&Kind::POD, &entry.holder).is_none();
        // A pod whose StatefulSet went before it was confirmed holds its values as any pod does.
        let is_of = |holder: &Holder| match holder.kind == Kind::STATEFUL_SET && (is_forged || !has_set) {
            true if entry.holder.kind == Kind::POD => entry.holder == Holder { kind: Kind::POD, ..holder.clone() },
            _ => entry.holder == *holder && !is_forged,
        };
        match in_use.remove(&(key, value.clone())) {
            Some(None) if entry.is_bound() => {}
            Some(Some((holder, slot))) if is_of(holder) && slot == entry.slot && entry.is_bound() => {}
            None if waits && entry.is_bound() => {}
            other => return Err(format!("leak: the ledger has {value} as {entry:?}, and the objects as {other:?}")),
        }
    }
    if let Some((holder, value)) = state.owed.iter().find(|(_, value)| state.was_always_pooled(value)) {
        return Err(format!("not retained: {holder} had {value}"));
    }
    if let Some(((holder, value), _)) = in_use.first_key_value() {
        return Err(format!("unrecorded: {holder} has {value}"));
    }
    if let Some(stored) =
        state.blocks.values().find(|stored| stored.block.entries.is_empty() || stored.block.closed.is_some())
    {
        return Err(format!("leak: {} is left", show_block(stored)));
    }
    let stored: Vec<_> = state.blocks.values().map(|stored| (stored.id.name(), stored.version)).collect();
    for process in processes {
        let ledger = process.ledger.lock().clone().ok_or("a process never started")?;
        let cached: Vec<_> = ledger.read(|index| index.blocks().map(|(id, version, _)| (id.name(), version)).collect());
        if cached != stored {
            return Err(format!("stale: {} has {cached:?}, and the ledger is {stored:?}", process.name));
        }
    }
    Ok(())
}
