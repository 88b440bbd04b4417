//! `retain`: a deleted workload's values pass to a reservation before its entries are released.
//!
//! In such a pool, the note `leaving` on an entry says that there is nothing more to retain: the reservation has been
//! made, or the workload had given the value up. So a reservation that a user deletes is not made again.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Action, Reason, Reconciliation};
use crate::{Change, Entry, KeptFor, Note, Space, StoredEntry, Text, Value};

/// A reservation to make.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retention {
    pub namespace: Text,
    /// The same each time that these values of this object are to be retained.
    pub name: Text,
    pub kept_for: KeptFor,
    /// At most one MAC, and addresses of one space. Each has the pool that retains it.
    pub values: Vec<(Value, Text)>,
    pub time: Duration,
    /// To be stored once the reservation exists, or has been refused for good.
    pub then: Vec<Action>,
}

fn noted(line: StoredEntry<'_>, note: Note) -> Action {
    let entry = Entry { note, ..line.entry.clone() };
    let change = Change::Replace { old: line.entry.clone(), new: Some(entry.clone()) };
    Action { reason: Reason::Note, value: line.value(), entry, change, settles: false, is_orphan: true }
}

impl<'a> Reconciliation<'a> {
    /// Returns the entries that are left to the other rules.
    pub(super) fn retain(&mut self) -> Vec<StoredEntry<'a>> {
        let (key, catalog) = (self.input.key, self.input.catalog);
        let owner = self.objects().find(|object| object.kind == key.kind);
        let (mut rest, mut groups) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for line in self.lines.clone() {
            let (entry, value) = (line.entry, line.value());
            let was_used = entry.is_bound() || line.stamp.was_used();
            match (catalog.retaining(&value, &entry.holder.kind, self.input.namespace).filter(|_| was_used), owner) {
                (Some(_), Some(owner)) if entry.is_bound() => {
                    let has_it = owner.opaque || self.find(owner, &value, &entry.slot).is_some();
                    let note = if has_it { Note::None } else { Note::Leaving };
                    // A namesake's entry is rebound or released. A cache that is behind would note the wrong entry.
                    let is_wrong = note != entry.note && entry.holder == owner.holder;
                    if is_wrong && self.is_fresh(line) {
                        self.act(noted(line, note));
                    } else {
                        self.output.look |= is_wrong;
                        rest.push(line);
                    }
                }
                (Some(_), None) if entry.note == Note::None && line.stamp.was_given_up() => {
                    self.act(noted(line, Note::Leaving))
                }
                (Some((pool, time)), None) if entry.note == Note::None => {
                    groups.entry((entry.slot.clone(), time)).or_default().push((line, pool.key.name.clone()));
                }
                _ => rest.push(line),
            }
        }
        for ((slot, time), mut group) in groups {
            if !group.iter().all(|(line, _)| self.is_fresh(*line)) {
                self.output.look = true;
                continue;
            }
            // An edit or a namesake just before the delete can leave a slot with entries that cannot all be its last.
            group.sort_by_key(|(line, _)| {
                std::cmp::Reverse((line.stamp.was_used(), line.entry.is_bound(), line.entry.time))
            });
            let is_last = |(at, (line, _)): &(usize, &(StoredEntry<'_>, Text))| {
                group[..*at].iter().all(|(later, _)| !replaces(*later, *line))
            };
            let mut values: Vec<_> = group
                .iter()
                .enumerate()
                .filter(is_last)
                .map(|(_, (line, pool))| (line.value(), pool.clone()))
                .collect();
            values.sort();
            let Some(name) = key.name.exact().cloned() else { continue };
            let kept_for = KeptFor { kind: key.kind.clone(), name, slot: Some(slot) };
            let newest = group[0].0.entry;
            let uid = newest.holder.uid.as_ref().map_or_else(|| newest.nonce.to_string(), Text::to_string);
            let shown: String = values.iter().map(|(value, _)| format!(" {value}")).collect();
            self.output.retentions.push(Retention {
                namespace: key.namespace.clone(),
                name: kept_for.retention_name(&format!("{uid} {kept_for}{shown}")),
                kept_for,
                values,
                time,
                then: group.iter().map(|(line, _)| noted(*line, Note::Leaving)).collect(),
            });
        }
        rest
    }
}

/// Whether one interface of one object cannot have had both.
fn replaces(one: StoredEntry<'_>, other: StoredEntry<'_>) -> bool {
    let (space, other_space) = (&one.id.space, &other.id.space);
    match (*space == Space::Mac, *other_space == Space::Mac) {
        (true, true) => true,
        (false, false) => {
            space.name() != other_space.name() || space == other_space && one.entry.holder != other.entry.holder
        }
        _ => false,
    }
}
