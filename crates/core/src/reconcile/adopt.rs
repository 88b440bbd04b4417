//! Finds or makes an entry for each value that an object carries without one.

use std::time::Duration;

use super::{Action, Judge, Reason};
use crate::{
    BlockId, Carried, Change, Entry, Holder, HolderKey, Line, Note, Origin, Sighting, Space, State, Text, Value,
    all_seats,
};

/// An object can be seen before the entries that admitted it. An address is then refused by its Block, but a second
/// seat would not be, so a seat is adopted only after this long.
const SEAT_GRACE: Duration = Duration::from_secs(1);

impl<'a> Judge<'a> {
    pub(super) fn adopt(&mut self) {
        let (locator, sightings, index) = (self.locator, self.case.sightings, self.case.index);
        for sighting in self.objects() {
            let key = sighting.nameless_key();
            let mut nameless: Vec<_> = key.iter().flat_map(|key| index.lines_of(key)).collect();
            nameless.sort_by_key(|line| line.entry.number);
            for carried in &sighting.carried {
                let number = carried.thing.number();
                let alike = nameless[nameless.partition_point(|line| line.entry.number < number)..].iter().copied();
                let alike = alike.take_while(|line| line.entry.number == number);
                let fitting = alike.filter(|line| locator.is(carried, &line.value(), Some(&line.entry.slot)));
                if self.inherit(sighting, fitting, (carried.slot.clone(), carried.subnet.clone())) {
                    continue;
                }
                let value = self.adoptable(carried).filter(|value| !self.has_entry(sighting, value));
                if let Some(value) = value.filter(|_| self.holds_for_itself(sighting)) {
                    self.adopt_address(&self.holder_of(sighting, None), value, carried, sighting.nameless_key());
                }
            }
            self.adopt_seat(sighting, &nameless);
        }
        let is_own =
            |pod: &&&Sighting| pod.guest_key().as_ref() == Some(self.case.key) && self.evidence.is_launcher(pod);
        for pod in sightings.iter().filter(is_own).collect::<Vec<_>>() {
            self.adopt_from_launcher(pod);
        }
    }

    pub(super) fn adoptable(&self, carried: &Carried) -> Option<Value> {
        let wanted = |value: &Value| !carried.assigned || self.case.catalog.covering(value).next().is_some();
        carried.adoptable.then(|| self.locator.value(carried))?.filter(wanted)
    }

    /// Binds the oldest of these nameless entries that the object has no like of. False if there is none.
    fn inherit(&mut self, sighting: &Sighting, lines: impl Iterator<Item = Line<'a>>, spot: (Text, Text)) -> bool {
        let open = |line: &Line<'_>| {
            let value = line.value();
            !self.has_entry(sighting, &value) && !self.case.busy.contains(&(value, line.entry.nonce))
        };
        let Some(line) = lines.filter(open).min_by_key(|line| line.stamp.since) else {
            return false;
        };
        // A dead object with the same prefix would give the entry a name under which the real one is never found.
        self.confirm_once_read(line, sighting, spot);
        true
    }

    /// `awaited` is the holder whose entry for the value, if it has one by now, makes this one needless.
    pub(super) fn adopt_address(
        &mut self,
        holder: &Holder,
        value: Value,
        carried: &Carried,
        awaited: Option<HolderKey>,
    ) {
        if self.case.index.get(&BlockId::of(&value)).is_some_and(|(_, block)| !block.has_room_for(value.number)) {
            return;
        }
        // A stale sighting of a value's last holder must not be reported as a duplicate of the next.
        let (index, read) = (self.case.index, self.case.read);
        if index.holding(&value).any(|line| !self.is_fresh(line)) {
            // An entry that was renewed during the read keeps the value taken for a hold, so no pass need wait for this
            // one. Its holder could renew it during every read.
            let is_renewed = |line: Line<'_>| {
                matches!(line.entry.state, State::Bound | State::Pending(Origin::Renewed))
                    && !line.stamp.settled
                    && read.is_some_and(|mark| line.stamp.since > mark.at)
            };
            let is_safe = index.holding(&value).any(is_renewed);
            self.verdict.look = true;
            self.verdict.unrecorded |= !is_safe;
            self.verdict.adopts_later |= !is_safe;
            return;
        }
        self.verdict.unrecorded = true;
        let pool = self.case.catalog.covering(&value).next().map(|pool| pool.key.name.clone()).unwrap_or_default();
        let (slot, group) = (carried.slot.clone(), carried.subnet.clone());
        let entry = Entry { slot, pool, group, ..self.entry(holder, &value) };
        self.record(value, entry, awaited);
    }

    fn adopt_seat(&mut self, sighting: &Sighting, nameless: &[Line<'a>]) {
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
        if self.inherit(sighting, nameless.iter().copied().filter(|line| in_zone(&line.id.space)), Default::default()) {
            return;
        }
        let Some(pool) = pools.first().filter(|_| self.holds_for_itself(sighting)) else { return };
        self.verdict.unrecorded = true;
        let due = case.changed.min(self.unrecorded_since) + SEAT_GRACE;
        if case.now < due {
            self.verdict.adopts_later = true;
            return self.wait(due);
        }
        if let Some(value) = case.index.next_free(&pool.space(&placed.zone), &all_seats(), 0, &|_| false) {
            let (group, note) = (placed.group.clone(), self.note_of(sighting));
            let entry = Entry { group, note, ..self.entry(&self.holder_of(sighting, None), &value) };
            self.record(value, entry, sighting.nameless_key());
        }
    }

    fn entry(&self, holder: &Holder, value: &Value) -> Entry {
        let (holder, time, nonce, [slot, pool, group]) =
            (holder.clone(), self.case.time, self.case.nonce, Default::default());
        Entry { number: value.number, state: State::Bound, holder, slot, time, nonce, pool, group, note: Note::None }
    }

    fn record(&mut self, value: Value, entry: Entry, nameless: Option<HolderKey>) {
        let change = match self.case.index.holding(&value).next() {
            Some(_) => Change::Adopt { entry: entry.clone(), nameless },
            None => Change::AdoptUnheld(entry.clone()),
        };
        self.act(Action { reason: Reason::Adopt, value, entry, change, settles: false });
    }
}
