//! What the watches have shown of each holder's objects.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::{HolderKey, Kind, Observed, Role, Text, Uptime};

/// One object, by where it is recorded and its own kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectKey {
    pub holder: HolderKey,
    pub kind: Kind,
}

impl ObjectKey {
    pub fn new(kind: Kind, namespace: &str, name: &Text) -> Self {
        let holder = if kind.is_keeper() { kind.clone() } else { kind.shared() };
        Self { holder: HolderKey::new(holder, namespace, name), kind }
    }
}

#[derive(Debug)]
struct Known {
    observed: Box<Observed>,
    /// The list that last brought the object, or that was the latest when an event did.
    list: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History {
    pub changed: Uptime,
    pub ran: bool,
}

#[derive(Debug, Default)]
pub(super) struct ObjectCache {
    objects: BTreeMap<ObjectKey, Known>,
    /// Each holder, with the holders of the objects that count as it.
    dependents: BTreeSet<(HolderKey, HolderKey)>,
    /// Only of holders that have run or have a zone, as no other is timed from a change.
    history: BTreeMap<HolderKey, History>,
    lists: BTreeMap<Kind, u32>,
}

/// The least key of any kind for a holder.
fn start(key: &HolderKey) -> ObjectKey {
    ObjectKey { holder: key.clone(), kind: Kind::new("") }
}

impl ObjectCache {
    /// Takes in an object's present state, `None` if it is gone or finished. Returns the holders to reconcile again.
    pub fn put(&mut self, key: ObjectKey, mut new: Option<Observed>, now: Uptime) -> Vec<HolderKey> {
        let list = self.lists.get(&key.kind).copied().unwrap_or(0);
        new.iter_mut().for_each(|new| self.prove(new));
        let old = self.objects.remove(&key).map(|known| known.observed);
        let differs = old.as_deref().zip(new.as_ref()).is_none_or(|(old, new)| old.differs(new));
        let mut affected = Vec::new();
        for (observed, present) in [(old.as_deref(), false), (new.as_ref(), true)] {
            let Some(observed) = observed.filter(|_| differs) else { continue };
            affected.push(key.holder.clone());
            if let Some(owner) = observed.counts_as() {
                let pair = (owner.clone(), key.holder.clone());
                let _ = if present { self.dependents.insert(pair) } else { self.dependents.remove(&pair) };
                if observed.unproven_owner().is_none() {
                    self.history.insert(owner.clone(), History { changed: now, ran: true });
                }
                affected.push(owner);
            }
            let timed = observed.placed.is_some() || observed.role == Role::Guest;
            if timed || self.history.contains_key(&key.holder) {
                let history = self.history.entry(key.holder.clone()).or_default();
                *history = History { changed: now, ran: history.ran || observed.role == Role::Guest };
            }
        }
        let Some(new) = new else { return affected };
        for holder in self.dependents_of(&key.holder).cloned().collect::<Vec<_>>() {
            let objects = self.objects.range_mut(start(&holder)..).take_while(|(other, _)| other.holder == holder);
            let proven = objects.filter(|(_, known)| known.observed.is_proven(&[&new]));
            proven.for_each(|(_, known)| known.observed.set_proven());
        }
        self.objects.insert(key, Known { observed: Box::new(new), list });
        affected
    }

    /// Takes in what a read or a list shows. A guest that the watch has not brought at that version may have had any
    /// value until now, which a VMI or a launcher pod can still be stored with.
    pub fn note_unwatched(&mut self, observed: &Observed, now: Uptime) {
        let is_watched = |cached: &Observed| cached.kind == observed.kind && cached.version == observed.version;
        if observed.role == Role::Guest && !self.of(&observed.key()).any(is_watched) {
            self.history.insert(observed.key(), History { changed: now, ran: true });
        }
    }

    /// Takes in a read of one holder. An object that the watch still shows and the read does not has changed unseen too.
    pub fn note_read(&mut self, key: &HolderKey, read: &[Observed], now: Uptime) {
        read.iter().for_each(|observed| self.note_unwatched(observed, now));
        let is_current =
            |cached: &Observed| read.iter().any(|read| read.kind == cached.kind && read.version == cached.version);
        if self.history(key).ran && !self.of(key).all(is_current) {
            self.history.insert(key.clone(), History { changed: now, ran: true });
        }
    }

    /// Believes that an object counts as its owner if that is there, or was while the object was.
    pub fn prove(&self, dependent: &mut Observed) {
        let Some(holder) = dependent.counts_as() else { return };
        let was_proven = |known: &Observed| {
            known.uid == dependent.uid && known.counts_as().as_ref() == Some(&holder) && known.is_proven(&[])
        };
        if self.of(&dependent.key()).any(was_proven) || dependent.is_proven(&self.of(&holder).collect::<Vec<_>>()) {
            dependent.set_proven();
        }
    }

    fn dependents_of<'a>(&'a self, key: &HolderKey) -> impl Iterator<Item = &'a HolderKey> {
        let first = (key.clone(), HolderKey::new(Kind::new(""), "", ""));
        self.dependents.range(first..).take_while(move |(owner, _)| owner == key).map(|(_, dependent)| dependent)
    }

    pub fn begin_list(&mut self, kind: Kind) {
        *self.lists.entry(kind).or_default() += 1;
    }

    /// The objects of a kind that its latest list did not bring.
    pub fn unlisted(&self, kind: &Kind) -> Vec<ObjectKey> {
        let list = self.lists.get(kind).copied().unwrap_or(0);
        self.objects
            .iter()
            .filter(|(key, known)| key.kind == *kind && known.list != list)
            .map(|(key, _)| key.clone())
            .collect()
    }

    pub fn of<'a>(&'a self, key: &HolderKey) -> impl Iterator<Item = &'a Observed> {
        self.objects
            .range(start(key)..)
            .take_while(move |(object, _)| object.holder == *key)
            .map(|(_, known)| &*known.observed)
    }

    /// A holder's own objects, those that count as it, and its keeper.
    pub fn observations(&self, key: &HolderKey) -> Vec<&Observed> {
        let keeper = key.keeper().map(|(keeper, _)| keeper);
        [key].into_iter().chain(self.dependents_of(key)).chain(&keeper).flat_map(|key| self.of(key)).collect()
    }

    pub fn history(&self, key: &HolderKey) -> History {
        self.history.get(key).copied().unwrap_or_default()
    }

    /// For a holder that has no entries left.
    pub fn forget_if_gone(&mut self, key: &HolderKey) {
        if self.of(key).next().is_none() {
            self.history.remove(key);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Observed> {
        self.objects.values().map(|known| &*known.observed)
    }

    /// The holders that objects have values for.
    pub fn carriers(&self) -> impl Iterator<Item = &HolderKey> {
        let holds = |observed: &Observed| observed.carries_any() && !observed.is_proven(&[]);
        let direct = self.objects.iter().filter(move |(_, known)| holds(&known.observed)).map(|(key, _)| &key.holder);
        direct.chain(self.dependents.iter().map(|(owner, _)| owner))
    }
}

#[cfg(test)]
mod tests {
    use berth_core::{Holder, Name, Relation, Version, Workload};

    use super::*;

    #[test]
    fn a_guest_counts_as_changed_when_a_read_shows_a_version_or_a_delete_that_the_watch_has_not() {
        let holder = Holder { kind: Kind::VM, namespace: "default".into(), name: Name::Exact("web".into()), uid: None };
        let key = ObjectKey { holder: holder.key(), kind: Kind::VM };
        let guest = |version| Observed {
            role: Role::Guest,
            ..Observed::new(Kind::VM, "uid".into(), Version(version), Workload::new(holder.clone()))
        };
        let mut objects = ObjectCache::default();
        objects.put(key.clone(), Some(guest(1)), Uptime(10));
        for (version, now, changed) in [(Some(1), 20, 10), (Some(2), 30, 30), (None, 40, 40)] {
            objects.note_read(&key.holder, version.map(guest).as_slice(), Uptime(now));
            let history = objects.history(&key.holder);
            assert_eq!((history.ran, history.changed), (true, Uptime(changed)));
        }
    }

    fn object(holder: &str, uid: &str, relation: Option<Relation>) -> (ObjectKey, Option<Observed>) {
        let holder: Holder = holder.parse().unwrap();
        let key = ObjectKey::new(holder.kind.clone(), &holder.namespace, holder.name.exact().unwrap());
        let observed = Observed::new(holder.kind.clone(), uid.into(), Version(1), Workload::new(holder));
        (key, Some(Observed { relation: relation.map(Box::new), ..observed }))
    }

    #[test]
    fn a_pod_counts_as_a_vm_from_when_the_very_vmi_that_it_names_has_been_seen() {
        let named = || Some(Relation::CountsAs { kind: Kind::VMI, name: "web".into(), unproven: Some("real".into()) });
        let pod = || object("Pod/a/launcher", "pod", named());
        let vmi = |uid| object("VirtualMachineInstance/a/web", uid, None);
        let gone = (vmi("real").0, None);
        for (case, events, is_proven) in [
            ("the VMI comes first", vec![vmi("real"), pod()], true),
            ("the pod comes first", vec![pod(), vmi("real")], true),
            ("the pod outlives it", vec![vmi("real"), pod(), gone.clone(), pod()], true),
            ("it went before the pod came", vec![vmi("real"), gone, pod()], false),
            ("a namesake", vec![pod(), vmi("other")], false),
            ("another kind with that UID", vec![pod(), object("VirtualMachine/a/web", "real", None)], false),
        ] {
            let mut objects = ObjectCache::default();
            events.into_iter().for_each(|(key, observed)| drop(objects.put(key, observed, Uptime(0))));
            let all = objects.observations(&vmi("").0.holder);
            assert_eq!(
                all.iter().find(|object| object.uid == "pod").map(|pod| pod.is_proven(&[])),
                Some(is_proven),
                "{case}"
            );
        }
    }

    #[test]
    fn a_list_tells_which_objects_of_its_kind_are_gone() {
        let mut objects = ObjectCache::default();
        let [stays, goes, other] =
            ["Pod/a/stays", "Pod/a/goes", "Machine/a/other"].map(|name| object(name, name, None));
        [&stays, &goes, &other]
            .into_iter()
            .cloned()
            .for_each(|(key, observed)| drop(objects.put(key, observed, Uptime(0))));
        objects.begin_list(Kind::POD);
        assert_eq!(objects.put(stays.0, stays.1, Uptime(1)), []);
        assert_eq!((objects.unlisted(&Kind::POD), objects.unlisted(&Kind::MACHINE)), (vec![goes.0], vec![]));
    }
}
