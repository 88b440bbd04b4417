//! One adapter for each kind of workload. To support another kind, add its file and list it in [`ADAPTERS`].

mod cloud_stack;
mod guest;
mod ip_address;
pub mod launcher;
pub(crate) mod machine;
mod neon_vm;
pub mod places;
mod pod;
pub mod report;
mod scheduling;
mod stateful_set;
#[cfg(test)]
mod tests;
mod vm;
mod vmi;

use berth_core::limits::{MAX_ADDRESSES, MAX_STORED_VALUES, MAX_WORD};
use berth_core::{Address, Assignment, Flaw, Kind, MacField, Note, Sighting, Spelled, Workload, bounded, quote};
use json_patch::PatchOperation;
use serde::de::DeserializeOwned;

use crate::limits::at_most;
use crate::meta::{Head, Meta};
use crate::patch::Patch;
use crate::resource::Resource;

const MAX_MESSAGE: usize = 512;
/// One for each interface. A stored object with fewer can still have its other fields edited.
const MAX_FLAWS: usize = 256;

pub static VM: Adapter = Adapter::of::<vm::Vm>();
pub static VMI: Adapter = Adapter::of::<vmi::Vmi>();
pub static POD: Adapter = Adapter::of::<pod::Pod>();
pub static STATEFUL_SET: Adapter = Adapter::of::<stateful_set::StatefulSet>();
static IP_ADDRESS: Adapter = Adapter::of::<ip_address::IpAddress>();
pub static MACHINE: Adapter = Adapter::of::<machine::Machine>();
pub static CLOUD_STACK: Adapter = Adapter::of::<cloud_stack::CloudStackMachine>();
static NEON_VM: Adapter = Adapter::of::<neon_vm::NeonVm>();

/// In the order in which values pass from one object to the next, which is the order to read them in.
pub static ADAPTERS: [&Adapter; 8] = [&VM, &VMI, &POD, &STATEFUL_SET, &IP_ADDRESS, &MACHINE, &CLOUD_STACK, &NEON_VM];

pub fn find(group: &str, kind: &str) -> Option<&'static Adapter> {
    ADAPTERS.iter().copied().find(|adapter| adapter.resource.group == group && adapter.resource.kind == kind)
}

/// The kind of object that a holder's name and UID are those of.
pub fn resource_of(holder: &Kind) -> Option<Resource> {
    let holder = if *holder == Kind::STATEFUL_SET { &Kind::POD } else { holder };
    ADAPTERS.iter().find(|adapter| adapter.holder == *holder).map(|adapter| adapter.resource)
}

/// The fields that Berth uses of one kind of object.
trait Object: DeserializeOwned + Send + Sync + 'static {
    const RESOURCE: Resource;
    /// The kind of holder that its values are recorded under.
    const HOLDER: Kind;

    fn meta(&mut self) -> &mut Meta;

    /// Says how it is too large to be described.
    fn check_size(&self) -> Result<(), String> {
        Ok(())
    }

    /// Adds its interfaces and placement to a workload that has only what metadata tells.
    fn describe(&self, _workload: &mut Workload) {}

    /// Writes the assignment into it. `old` is the stored object, on an update.
    fn patch(&self, _old: Option<&Self>, _assignment: &Assignment, _patch: &mut Patch) {}

    /// Adds what matters only once it is stored. `None` if it no longer holds anything.
    fn sight(&self, sighting: Sighting) -> Option<Sighting> {
        Some(sighting)
    }
}

type Patcher = Box<dyn Fn(&Assignment) -> Vec<PatchOperation> + Send + Sync>;

/// An object in admission.
pub struct Review {
    pub meta: Meta,
    pub new: Workload,
    pub old: Option<Workload>,
    patcher: Patcher,
}

impl Review {
    pub fn patch(&self, assignment: &Assignment) -> Vec<PatchOperation> {
        (self.patcher)(assignment)
    }
}

/// One version of a stored object.
pub struct Seen {
    pub meta: Meta,
    pub sighting: Option<Sighting>,
    /// What of it cannot be read, if that may hide values.
    pub unread: Option<String>,
}

pub struct Adapter {
    pub resource: Resource,
    /// Berth's name for the kind, which no other has. Its values are recorded under it.
    pub holder: Kind,
    review: fn(&str, Option<&str>, &str) -> serde_json::Result<Review>,
    sight: fn(&str) -> serde_json::Result<Seen>,
}

impl Adapter {
    const fn of<T: Object>() -> Self {
        Self { resource: T::RESOURCE, holder: T::HOLDER, review: review::<T>, sight: sight::<T> }
    }

    /// Fails only if the metadata is unreadable. Anything else unreadable is a flaw of the workload.
    pub fn review(&self, new: &str, old: Option<&str>, namespace: &str) -> serde_json::Result<Review> {
        (self.review)(new, old, namespace)
    }

    pub fn sight(&self, json: &str) -> serde_json::Result<Seen> {
        (self.sight)(json)
    }
}

fn read<T: Object>(json: &str, namespace: Option<&str>) -> serde_json::Result<(Meta, Option<T>, Workload)> {
    let mut object = serde_json::from_str::<T>(json).map_err(|error| {
        let error = error.to_string();
        quote(error.rsplit_once(" at line ").map_or(&*error, |(text, _)| text))
    });
    let mut head;
    let meta = match &mut object {
        Ok(object) => object.meta(),
        Err(_) => {
            head = serde_json::from_str::<Head>(json)?;
            &mut head.metadata
        }
    };
    if let Some(namespace) = namespace {
        meta.namespace = namespace.into();
    }
    let meta = meta.clone();
    let mut workload =
        Workload { labels: meta.label_set(), choices: meta.choices(), ..Workload::new(meta.holder(T::HOLDER)) };
    workload.placement.group = meta.controller().map(|owner| owner.name.clone()).unwrap_or_default();
    let object = object.and_then(|object| {
        meta.check_whole().and_then(|()| object.check_size())?;
        object.describe(&mut workload);
        at_most(MAX_FLAWS, workload.flaws.len(), "malformed values")?;
        at_most(MAX_STORED_VALUES, workload.count_values(), "MACs and addresses").map(|()| object)
    });
    if let Err(why) = &object {
        (workload.interfaces, workload.flaws) = Default::default();
        hidden_flaw(&mut workload, format!("the {} cannot be read: {why}", T::RESOURCE.kind), why);
    }
    if meta.deletion_timestamp.is_some() {
        workload.placement.note = Note::Leaving;
    }
    Ok((meta, object.ok(), workload))
}

fn review<T: Object>(new: &str, old: Option<&str>, namespace: &str) -> serde_json::Result<Review> {
    let (meta, object, mut new) = read::<T>(new, Some(namespace))?;
    let (old_object, mut old) =
        old.map(|old| read::<T>(old, Some(namespace))).transpose()?.map(|(_, object, old)| (object, old)).unzip();
    // Nothing can be checked on an object that cannot be read, so it is not excused by having been so before.
    if let Some(old) = old.as_mut().filter(|_| object.is_none()) {
        old.flaws.clear();
    }
    // Whatever UID a request states, a new object is given another, and an update cannot change it.
    new.holder.uid = old.as_ref().and_then(|old| old.holder.uid.clone());
    let patcher = Box::new(move |assignment: &Assignment| {
        let mut patch = Patch::default();
        if let Some(object) = &object {
            object.patch(old_object.as_ref().and_then(Option::as_ref), assignment, &mut patch);
        }
        patch.0
    });
    Ok(Review { meta, new, old, patcher })
}

fn sight<T: Object>(json: &str) -> serde_json::Result<Seen> {
    let (meta, object, workload) = read::<T>(json, None)?;
    let unread = workload.flaws.iter().find(|flaw| flaw.hides_values).map(|flaw| flaw.message.clone());
    let sighting = Sighting {
        generate_name: Some(meta.generate_name.clone()).filter(|prefix| !prefix.is_empty()),
        ..Sighting::new(T::HOLDER, meta.uid.clone(), meta.version(), workload)
    };
    // One that is too large to be described may still tell whether it runs.
    let sighting = match object.or_else(|| serde_json::from_str(json).ok()) {
        Some(object) => object.sight(sighting),
        None => Some(sighting),
    };
    Ok(Seen { meta, unread: unread.filter(|_| sighting.is_some()), sighting })
}

fn hidden_flaw(workload: &mut Workload, message: String, text: &str) {
    // A parser's error can repeat the text that it stumbled on.
    let message = message.chars().take(MAX_MESSAGE).collect();
    workload.flaws.push(Flaw { message, text: bounded(text, MAX_WORD).into(), hides_values: true });
}

fn read_value<T: std::str::FromStr<Err: std::fmt::Display>>(
    text: &str,
    slot: &str,
    workload: &mut Workload,
) -> Option<Spelled<T>> {
    if text.len() > MAX_WORD {
        let message = format!("interface {}: {} is longer than the {MAX_WORD} bytes allowed", quote(slot), quote(text));
        hidden_flaw(workload, message, &text[..text.floor_char_boundary(MAX_WORD)]);
        return None;
    }
    let flaw = |error| Flaw {
        message: format!("interface {}: {error}", quote(slot)),
        text: text.to_owned(),
        hides_values: false,
    };
    text.parse().map_err(|error| workload.flaws.push(flaw(error))).ok()
}

/// An empty MAC means none.
pub(crate) fn read_mac(text: Option<&str>, slot: &str, workload: &mut Workload) -> MacField {
    match text.filter(|text| !text.is_empty()) {
        Some(text) => read_value(text, slot, workload).map_or(MacField::Unreadable, MacField::Set),
        None => MacField::Empty,
    }
}

pub(crate) fn read_address(text: &str, slot: &str, workload: &mut Workload) -> Option<Spelled<Address>> {
    read_value(text, slot, workload)
}

/// The addresses of one interface, or none of them if they are too many.
pub(crate) fn read_addresses(texts: &[impl AsRef<str>], slot: &str, workload: &mut Workload) -> Vec<Spelled<Address>> {
    if let Err(why) = at_most(MAX_ADDRESSES, texts.len(), "addresses") {
        let first = texts[0].as_ref();
        hidden_flaw(
            workload,
            format!("interface {}: {why}", quote(slot)),
            &first[..first.floor_char_boundary(MAX_WORD)],
        );
        return Vec::new();
    }
    texts.iter().filter_map(|text| read_address(text.as_ref(), slot, workload)).collect()
}
