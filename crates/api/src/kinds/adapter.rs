//! What Berth needs of a kind of workload, and the part of reading one that is the same for all kinds.

use berth_core::limits::MAX_STORED_VALUES;
use berth_core::{Assignment, Kind, Note, Observed, Workload, quote};
use json_patch::PatchOperation;
use serde::de::DeserializeOwned;

use super::values::note_unreadable;
use crate::Resource;
use crate::limits::at_most;
use crate::meta::patch::Patch;
use crate::meta::{Head, Meta};

/// One for each interface. A stored object with fewer can still have its other fields edited.
const MAX_MALFORMED: usize = 256;

/// The fields that Berth uses of one kind of object.
pub(super) trait Object: DeserializeOwned + Send + Sync + 'static {
    const RESOURCE: Resource;
    /// The kind of holder that its values are recorded under.
    const HOLDER: Kind;
    const COUNTS_AS: Option<CountsAs> = None;
    const FINISHED: &[(&str, &str)] = &[];
    const IS_IN_METADATA: bool = false;

    fn meta(&mut self) -> &mut Meta;

    /// Says how it is too large to be described.
    fn check_size(&self) -> Result<(), String> {
        Ok(())
    }

    /// Adds its interfaces and placement to a workload that has only what metadata tells.
    fn describe(&self, _workload: &mut Workload) {}

    /// Adds what an update asks for only once, which is no part of the object that is stored.
    fn order(&self, _old: &Workload, _workload: &mut Workload) {}

    /// Writes the assignment into it. `old` is the stored object, on an update.
    fn patch(&self, _old: Option<&Self>, _assignment: &Assignment, _patch: &mut Patch) {}

    /// Adds what matters only once it is stored. `None` if it no longer holds anything.
    fn observe(&self, observed: Observed) -> Option<Observed> {
        Some(observed)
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
pub struct Parsed {
    pub meta: Meta,
    pub sighting: Option<Observed>,
    /// What of it cannot be read, if that may hide values.
    pub unread: Option<String>,
}

/// Says that some objects of a kind count as their owners, and how to find those objects.
#[derive(Clone, Copy)]
pub struct CountsAs {
    pub owner: &'static Adapter,
    /// The key and the value of a label that they all have.
    pub label: (&'static str, &'static str),
}

pub struct Adapter {
    pub resource: Resource,
    /// Berth's name for the kind, which no other has. Its values are recorded under it.
    pub holder: Kind,
    pub counts_as: Option<CountsAs>,
    /// Each a field that the API server can select by, and a value with which an object holds nothing.
    pub finished: &'static [(&'static str, &'static str)],
    /// All that an object holds is in its metadata, but for its zone.
    pub is_in_metadata: bool,
    review: fn(&str, Option<&str>, &str) -> serde_json::Result<Review>,
    parse: fn(&str) -> serde_json::Result<Parsed>,
}

impl Adapter {
    pub(super) const fn of<T: Object>() -> Self {
        Self {
            resource: T::RESOURCE,
            holder: T::HOLDER,
            counts_as: T::COUNTS_AS,
            finished: T::FINISHED,
            is_in_metadata: T::IS_IN_METADATA,
            review: review::<T>,
            parse: parse::<T>,
        }
    }

    /// Fails only if the metadata is unreadable. Anything else that is becomes a [`berth_core::Malformed`].
    pub fn review(&self, new: &str, old: Option<&str>, namespace: &str) -> serde_json::Result<Review> {
        (self.review)(new, old, namespace)
    }

    pub fn parse(&self, json: &str) -> serde_json::Result<Parsed> {
        (self.parse)(json)
    }
}

pub(super) fn read<T: Object>(json: &str, namespace: Option<&str>) -> serde_json::Result<(Meta, Option<T>, Workload)> {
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
        at_most(MAX_MALFORMED, workload.flaws.len(), "malformed values")?;
        at_most(MAX_STORED_VALUES, workload.count_values(), "MACs and addresses").map(|()| object)
    });
    if let Err(why) = &object {
        (workload.interfaces, workload.flaws) = Default::default();
        note_unreadable(&mut workload, format!("the {} cannot be read: {why}", T::RESOURCE.kind), why);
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
    if let Some((object, old)) = object.as_ref().zip(old.as_ref()) {
        object.order(old, &mut new);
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

fn parse<T: Object>(json: &str) -> serde_json::Result<Parsed> {
    let (meta, object, workload) = read::<T>(json, None)?;
    let unread = workload.flaws.iter().find(|bad| bad.hides_values).map(|bad| bad.message.clone());
    let observed = Observed {
        generate_name: Some(meta.generate_name.clone()).filter(|prefix| !prefix.is_empty()),
        ..Observed::new(T::HOLDER, meta.uid.clone(), meta.version(), workload)
    };
    // One that is too large to be described may still tell whether it runs.
    let observed = match object.or_else(|| serde_json::from_str(json).ok()) {
        Some(object) => object.observe(observed),
        None => Some(observed),
    };
    Ok(Parsed { meta, unread: unread.filter(|_| observed.is_some()), sighting: observed })
}
