//! Finds or makes an entry for each value that an object carries without one.

use std::time::Duration;

use super::{Action, Judge, Reason};
use crate::block::BlockId;
use crate::change::Change;
use crate::entry::{Entry, Note, State};
use crate::index::Line;
use crate::plan::all_seats;
use crate::sighting::{Role, Sighting, Thing};
use crate::text::Text;
use crate::value::{Space, Value};

/// An object can be seen before the entries that admitted it. An address is then refused by its Block, but a second
/// seat would not be, so a seat is adopted only after this long.
const SEAT_GRACE: Duration = Duration::from_secs(1);

/// A launcher pod's values and zone are its VM's, so it gets no entry of its own for them.
fn may_adopt(sighting: &Sighting) -> bool {
    !matches!(sighting.role, Role::Launcher(_))
}

impl<'a> Judge<'a> {
    pub(super) fn adopt(&mut self) {
        for sighting in self.objects() {
            for carried in &sighting.carried {
                let value = match &carried.thing {
                    Thing::Mac(mac) => Some(Value::mac(*mac)),
                    Thing::Ip(ip, link) => self.case.catalog.locate(link, *ip, &sighting.ip_choice),
                };
                if self.inherit(sighting, |value| carried.is(value), &carried.slot) {
                    continue;
                }
                let adoptable = carried.adoptable && may_adopt(sighting);
                if let Some(value) = value.filter(|value| adoptable && !self.has_entry(sighting, value)) {
                    self.adopt_address(sighting, value, &carried.slot);
                }
            }
            self.adopt_seat(sighting);
        }
    }

    /// Binds the oldest nameless entry that fits and that the object has no like of. False if there is none.
    fn inherit(&mut self, sighting: &Sighting, fits: impl Fn(&Value) -> bool, slot: &Text) -> bool {
        let Some(key) = sighting.nameless_key() else { return false };
        let open = |line: &Line<'_>| {
            let value = line.value();
            fits(&value) && !self.has_entry(sighting, &value) && !self.case.busy.contains(&(value, line.entry.nonce))
        };
        let Some(line) = self.case.index.lines_of(&key).filter(open).min_by_key(|line| line.stamp.since) else {
            return false;
        };
        // A dead object with the same prefix would give the entry a name under which the real one is never found.
        if self.is_after(line, sighting) {
            self.bind(Reason::Confirm, line, sighting, slot.clone());
        } else {
            self.verdict.look = true;
        }
        true
    }

    fn adopt_address(&mut self, sighting: &Sighting, value: Value, slot: &Text) {
        if self.case.index.get(&BlockId::of(&value)).is_some_and(|(_, block)| !block.has_room()) {
            return;
        }
        self.verdict.unrecorded = true;
        // A stale sighting of a value's last holder must not be reported as a duplicate of the next.
        if self.case.read.is_none() && self.case.index.holding(&value).next().is_some() {
            self.verdict.look = true;
            return;
        }
        let pool = self.case.catalog.covering(&value).next().map(|pool| pool.key.name.clone()).unwrap_or_default();
        self.record(sighting, value, slot.clone(), pool, Text::default());
    }

    fn adopt_seat(&mut self, sighting: &Sighting) {
        let Some(placed) = &sighting.placed else { return };
        let case = self.case;
        let in_zone = |space: &Space| space.domain() == Some(&placed.zone);
        let mut pools = case.catalog.domains_for(&case.key.kind, &placed.labels, case.namespace, &placed.choice);
        pools.retain(|pool| pool.counts(&placed.zone));
        let acted = self.verdict.actions.iter().map(|action| &action.value.space);
        let mut seats = self.lines.iter().map(|line| &line.id.space).chain(acted).filter(|space| in_zone(space));
        // A pool that was full may have spilled into the next, so a seat in any of them will do.
        if seats.any(|space| pools.is_empty() || pools.iter().any(|pool| pool.space(&placed.zone) == *space)) {
            return;
        }
        if self.inherit(sighting, |value| in_zone(&value.space), &Text::default()) {
            return;
        }
        let Some(pool) = pools.first().filter(|_| may_adopt(sighting)) else { return };
        self.verdict.unrecorded = true;
        if case.now < case.changed + SEAT_GRACE {
            return self.wait(case.changed + SEAT_GRACE);
        }
        if let Some(value) = case.index.next_free(&pool.space(&placed.zone), &all_seats(), 0, &|_| false) {
            self.record(sighting, value, Text::default(), Text::default(), placed.group.clone());
        }
    }

    fn record(&mut self, sighting: &Sighting, value: Value, slot: Text, pool: Text, group: Text) {
        let (holder, time, nonce) = (sighting.holder.clone(), self.case.time, self.case.nonce);
        let note = if value.space.domain().is_some() { self.note_of(sighting) } else { Note::None };
        let entry = Entry { number: value.number, state: State::Bound, holder, slot, time, nonce, pool, group, note };
        let change = Change::Adopt { entry: entry.clone(), nameless: sighting.nameless_key() };
        self.verdict.actions.push(Action { reason: Reason::Adopt, value, entry, change, settles: false });
    }
}
