//! Compares one holder's entries with what its objects carry.
//!
//! A cache is enough to confirm or adopt, since a mistake there only keeps a value a little longer. Freeing takes a
//! consistent read that began after the entry was last seen to change, and after its hold had ended.

mod adopt;
mod counts_as;
mod keeps_for;
pub(crate) mod locator;
mod lookup;
mod nameless;
pub(crate) mod observed;
pub(crate) mod relation;
pub(crate) mod retain;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use self::lookup::Lookup;
use crate::{
    BlockId, Catalog, Change, Entry, HolderKey, Index, Labels, Locator, Nonce, Note, Observed, Origin, ReadStart,
    Retention, Space, State, StoredEntry, Text, Uptime, Value,
};

/// All that bears on one holder.
#[derive(Clone, Copy, Debug)]
pub struct ReconcileInput<'a> {
    pub key: &'a HolderKey,
    /// Its objects, those that count as it, its keeper, and the owner that one of its objects counts as. For a nameless
    /// holder, all that have its prefix.
    pub sightings: &'a [&'a Observed],
    /// Set if the objects come from a consistent read: when that began.
    pub read: Option<ReadStart>,
    /// When the holder's objects were last seen to change.
    pub changed: Uptime,
    /// The holder has had a guest, or has asked for one.
    pub ran: bool,
    /// An IPAddressClaim of the holder has been given an address.
    pub addressed: bool,
    /// Entries that are being written for another holder, which are best left alone.
    pub busy: &'a BTreeSet<(Value, Nonce)>,
    pub namespace: &'a Labels,
    pub catalog: &'a Catalog,
    pub index: &'a Index,
    pub hold: Duration,
    pub now: Uptime,
    /// For adopted entries.
    pub nonce: Nonce,
    pub time: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// A pending entry's object was stored.
    Confirm,
    /// A bound entry passes to a new object of the same name.
    Rebind,
    Adopt,
    /// A seat gets another [`Note`], an address another slot or subnet, or a nameless entry another hold.
    Note,
    /// A pending entry's object was never stored.
    RollBack,
    Release,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action {
    pub reason: Reason,
    pub value: Value,
    /// The entry as it will be, or as it was if it goes.
    pub entry: Entry,
    pub change: Change,
    /// The entry's admission is proven to be over: see [`Index::settle`].
    pub settles: bool,
    /// No object of the holder exists.
    pub is_orphan: bool,
}

impl Action {
    /// What has become of the value, and why. `None` if it has not changed hands.
    pub fn history(&self) -> Option<(&'static str, &'static str)> {
        Some(match self.reason {
            Reason::Confirm => ("confirmed", "the object was stored"),
            Reason::Rebind => ("confirmed", "a new object of the same name has it"),
            Reason::Adopt => ("adopted", "an object had it without an entry"),
            Reason::Note => return None,
            Reason::RollBack if self.is_orphan => ("rolled back", "the object was never stored"),
            Reason::RollBack => ("rolled back", "the object was not stored with it"),
            Reason::Release if self.is_orphan => ("released", "the holder is gone"),
            Reason::Release => ("released", "the holder no longer has it"),
        })
    }

    pub fn block(&self) -> BlockId {
        BlockId::of(&self.value)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReconcileOutput {
    pub actions: Vec<Action>,
    /// Something turns on a consistent read: make one, and reconcile again.
    pub look: bool,
    /// Reconcile again then, even if nothing changes.
    pub again: Option<Uptime>,
    /// An object carries a value that has no entry yet.
    pub unrecorded: bool,
    /// One such value will have none even after the actions.
    pub adopts_later: bool,
    /// The reservations to make before the holder's entries can be released.
    pub retentions: Vec<Retention>,
}

pub fn reconcile(input: ReconcileInput<'_>) -> ReconcileOutput {
    reconcile_since(input, input.now)
}

/// For a holder that has had [`ReconcileOutput::adopts_later`] since then. Its edits no longer put off an adoption.
pub fn reconcile_since(input: ReconcileInput<'_>, unrecorded_since: Uptime) -> ReconcileOutput {
    let locator = Locator::new(input.catalog, input.namespace, input.key, input.sightings);
    let (lookup, lines) = (&Lookup::new(input.key, input.sightings), input.index.lines_of(input.key).collect());
    let (acted, unfit, output) = Default::default();
    let mut work = Reconciliation { input, unrecorded_since, locator, lines, lookup, acted, unfit, output };
    // Oldest first: of two nameless entries that fit an object, the one left over then has the longer hold.
    work.lines.sort_by_key(|line| (!line.entry.is_bound(), line.stamp.since));
    let named = input.key.name.exact().is_some();
    for line in if named { work.retain() } else { work.lines.clone() } {
        if named { work.named(line) } else { work.nameless(line) }
    }
    if named {
        work.adopt();
    }
    work.output
}

struct Reconciliation<'a> {
    input: ReconcileInput<'a>,
    unrecorded_since: Uptime,
    locator: Locator<'a>,
    lines: Vec<StoredEntry<'a>>,
    lookup: &'a Lookup<'a>,
    /// The holders of the actions so far, with their values.
    acted: BTreeSet<(HolderKey, Value)>,
    /// For a space of seats, how many of the objects in its zone are known to want no nameless one.
    unfit: BTreeMap<Space, usize>,
    output: ReconcileOutput,
}

impl<'a> Reconciliation<'a> {
    fn objects(&self) -> impl Iterator<Item = &'a Observed> + use<'a> {
        self.lookup.objects.iter().copied()
    }

    /// See [`Locator::find`].
    fn find(&self, observed: &Observed, value: &Value, slot: &Text) -> Option<(Text, Text)> {
        self.locator.find_among(observed, self.lookup.alike(observed, value.number), value, slot)
    }

    fn act(&mut self, action: Action) {
        self.acted.insert((action.entry.holder.key(), action.value.clone()));
        self.output.actions.push(action);
    }

    fn named(&mut self, line: StoredEntry<'a>) {
        let value = line.value();
        // An object has one entry for an address, and one seat in a domain. It keeps the lowest, as it is numbers that
        // enforce a capacity.
        let spare = match value.space.domain() {
            Some(_) => self.lines.iter().any(|other| other.id.space == value.space && other.entry < line.entry),
            None => (self.input.index.holding(&value))
                .any(|other| other.entry < line.entry && other.entry.is_like(line.entry)),
        };
        let carries = |observed| Some((observed, self.find(observed, &value, &line.entry.slot)?));
        match self.objects().filter(|_| !spare).find_map(carries) {
            Some((observed, spot)) if line.entry.state == State::Pending(Origin::Picked) => {
                self.confirm_once_read(line, observed, spot);
            }
            Some((observed, spot)) if !line.entry.is_bound() => self.bind(Reason::Confirm, line, observed, spot),
            Some((observed, spot)) if line.entry.holder != self.holder_of(observed, Some(line.entry)) => {
                if self.is_fresh(line) {
                    self.bind(Reason::Rebind, line, observed, spot);
                } else {
                    self.output.look = true;
                }
            }
            Some((observed, spot)) => self.amend(line, self.placed(line, observed, spot)),
            None if !spare
                && !line.entry.is_bound()
                && self.dependents_with(line).any(|dependent| self.lookup.is_proven(dependent)) =>
            {
                self.confirm_for_dependent(line);
            }
            None if !spare && self.is_kept(line, &value) => {
                // The holder's next object comes back to a seat that is kept for it.
                let returns = line.entry.holder.kind.is_keeper();
                self.note(line, if returns { Note::None } else { Note::Leaving });
            }
            None => self.free(line),
        }
    }

    /// Whether the object has an entry for the value, or any seat in its space, or is about to.
    fn has_entry(&self, observed: &Observed, value: &Value) -> bool {
        let (key, index) = (observed.key(), self.input.index);
        if value.space.domain().is_none() {
            let is_current =
                |entry: &Entry| !key.kind.is_reservation() || self.find(observed, value, &entry.slot).is_some();
            return index.holding(value).any(|line| line.entry.holder.key() == key && is_current(line.entry))
                || self.acted.contains(&(key, value.clone()));
        }
        let next = self.acted.range((key.clone(), value.space.value(0))..).next();
        index.lines_of(&key).any(|line| line.id.space == value.space)
            || next.is_some_and(|(holder, other)| other.space == value.space && *holder == key)
    }

    fn is_fresh(&self, line: StoredEntry<'_>) -> bool {
        self.input.read.is_some_and(|start| line.stamp.precedes(start))
    }

    /// Only a read shows that the object existed after the entry was written, and so is no dead namesake. Their versions
    /// are of different resources, and have no order.
    fn confirm_once_read(&mut self, line: StoredEntry<'_>, observed: &Observed, spot: (Text, Text)) {
        if self.is_fresh(line) {
            self.bind(Reason::Confirm, line, observed, spot);
        } else {
            self.output.look = true;
        }
    }

    /// Whether an entry stays although no object of its holder shows the value.
    fn is_kept(&self, line: StoredEntry<'_>, value: &Value) -> bool {
        let runs = |object: &Observed| object.role.is_pod() && Some(&object.uid) == line.entry.holder.uid.as_ref();
        self.dependents_with(line).next().is_some()
            || self.lookup.has_opaque_dependent
            || self.objects().any(|object| object.opaque || line.entry.is_bound() && runs(object))
            || self.is_kept_for_next(line.entry, value)
    }

    fn bind(&mut self, reason: Reason, line: StoredEntry<'_>, observed: &Observed, spot: (Text, Text)) {
        let holder = self.holder_of(observed, Some(line.entry));
        let entry = Entry { state: State::Bound, holder, ..self.placed(line, observed, spot) };
        let change = Change::Replace { old: line.entry.clone(), new: Some(entry.clone()) };
        // Seats are interchangeable, so an object says nothing about which admission a nameless one came from.
        let traceable = line.entry.holder.name.exact().is_some() || line.id.space.domain().is_none();
        let settles = line.entry.state == State::Pending(Origin::Picked) && traceable;
        self.act(Action { reason, value: line.value(), entry, change, settles, is_orphan: false });
    }

    /// The entry, brought up to date with where the object has its value.
    fn placed(&self, line: StoredEntry<'_>, observed: &Observed, (slot, subnet): (Text, Text)) -> Entry {
        let entry = line.entry.clone();
        if line.id.space.domain().is_some() {
            return Entry { note: self.note_of(observed), ..entry };
        }
        // A guest's subnet may be written only on its launcher pod.
        let on_dependents =
            self.dependents_with(line).filter_map(|dependent| self.find(dependent, &line.value(), &slot));
        let mut subnets = [subnet].into_iter().chain(on_dependents.map(|(_, subnet)| subnet));
        let subnet = subnets.find(|subnet| !subnet.is_empty()).unwrap_or(entry.group.clone());
        // No edit moves a pod's value to another interface, nor takes it off its subnet.
        if observed.role.is_pod() && entry.is_bound() && entry.holder.uid == observed.holder.uid {
            return Entry { group: if entry.group.is_empty() { subnet } else { entry.group }, ..entry };
        }
        Entry { slot, group: subnet, ..entry }
    }

    fn note_of(&self, observed: &Observed) -> Note {
        match observed.placed.as_ref().map(|placed| placed.note) {
            Some(Note::Unaddressed) if self.input.addressed => Note::None,
            note => note.unwrap_or_default(),
        }
    }

    fn note(&mut self, line: StoredEntry<'_>, note: Note) {
        if line.id.space.domain().is_some() {
            self.amend(line, Entry { note, ..line.entry.clone() });
        }
    }

    /// Amendments follow the cache alone. If they followed reads too, the two could undo each other without end.
    fn amend(&mut self, line: StoredEntry<'_>, entry: Entry) {
        if line.entry.is_bound() && *line.entry != entry && self.input.read.is_none() {
            self.replace(Reason::Note, line, Some(entry));
        }
    }

    fn free(&mut self, line: StoredEntry<'_>) {
        if self.has_run_out(line) {
            self.remove(line);
        }
    }

    fn remove(&mut self, line: StoredEntry<'_>) {
        let was_stored = line.entry.is_bound() || line.stamp.was_used();
        self.replace(if was_stored { Reason::Release } else { Reason::RollBack }, line, None);
    }

    /// Whether the entry's hold had ended before the read began. If not, the output waits for that, or asks for a read.
    fn has_run_out(&mut self, line: StoredEntry<'_>) -> bool {
        let ReconcileInput { hold, now, read, ran, changed, .. } = self.input;
        let is_over = line.entry.is_bound() && line.stamp.settled || line.stamp.has_ended();
        let admission_over = if is_over { line.stamp.since } else { line.stamp.since + hold };
        // A VMI or a launcher pod may be on its way with what the guest had before, confirmed or not.
        let due = if ran { admission_over.max(changed + hold) } else { admission_over };
        if now < due {
            self.wait(due);
            // Every change of an entry wants a newer read before it is freed, so none is made once the hold is over.
            self.note(line, Note::Leaving);
            return false;
        }
        let is_proven = self.is_fresh(line) && read.is_some_and(|start| start.at >= due);
        self.output.look |= !is_proven;
        is_proven
    }

    fn replace(&mut self, reason: Reason, line: StoredEntry<'_>, new: Option<Entry>) {
        let entry = new.as_ref().unwrap_or(line.entry).clone();
        let change = Change::Replace { old: line.entry.clone(), new };
        self.act(Action {
            reason,
            value: line.value(),
            entry,
            change,
            settles: false,
            is_orphan: self.objects().next().is_none(),
        });
    }

    fn wait(&mut self, until: Uptime) {
        self.output.again = Some(self.output.again.map_or(until, |again| again.min(until)));
    }
}
