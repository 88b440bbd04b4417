//! Finds or makes an entry for each value that an object carries without one.

use std::time::Duration;

use super::{Action, Reason, Reconciliation};
use crate::{
    BlockId, Change, Entry, HeldValue, Holder, HolderKey, Note, Observed, Origin, Space, State, StoredEntry, Text,
    Value, all_seats,
};

/// An object can be seen before the entries that admitted it. An address is then refused by its Block, but a second
/// seat would not be, so a seat is adopted only after this long.
const SEAT_GRACE: Duration = Duration::from_secs(1);

impl<'a> Reconciliation<'a> {
    pub(super) fn adopt(&mut self) {
        let (locator, observations, index) = (self.locator, self.input.sightings, self.input.index);
        for observed in self.objects() {
            let key = observed.nameless_key();
            let mut nameless: Vec<_> = key.iter().flat_map(|key| index.lines_of(key)).collect();
            nameless.sort_by_key(|line| line.entry.number);
            for held in &observed.carried {
                let number = held.thing.number();
                let alike = nameless[nameless.partition_point(|line| line.entry.number < number)..].iter().copied();
                let alike = alike.take_while(|line| line.entry.number == number);
                let fitting = alike.filter(|line| locator.is(held, &line.value(), Some(&line.entry.slot)));
                if self.inherit(observed, fitting, (held.slot.clone(), held.subnet.clone())) {
                    continue;
                }
                let value = self.adoptable(held).filter(|value| !self.has_entry(observed, value));
                if let Some(value) = value.filter(|_| self.holds_for_itself(observed)) {
                    self.adopt_address(&self.holder_of(observed, None), value, held, observed.nameless_key());
                }
            }
            self.adopt_seat(observed, &nameless);
        }
        let is_dependent = |dependent: &&&Observed| {
            dependent.counts_as().as_ref() == Some(self.input.key) && self.lookup.is_proven(dependent)
        };
        for dependent in observations.iter().filter(is_dependent).collect::<Vec<_>>() {
            self.adopt_from_dependent(dependent);
        }
    }

    pub(super) fn adoptable(&self, held: &HeldValue) -> Option<Value> {
        let wanted = |value: &Value| !held.assigned || self.input.catalog.covering(value).next().is_some();
        held.adoptable.then(|| self.locator.value(held))?.filter(wanted)
    }

    /// Binds the oldest of these nameless entries that the object has no like of. False if there is none.
    fn inherit(
        &mut self,
        observed: &Observed,
        lines: impl Iterator<Item = StoredEntry<'a>>,
        spot: (Text, Text),
    ) -> bool {
        let open = |line: &StoredEntry<'_>| {
            let value = line.value();
            !self.has_entry(observed, &value) && !self.input.busy.contains(&(value, line.entry.nonce))
        };
        let Some(line) = lines.filter(open).min_by_key(|line| line.stamp.since) else {
            return false;
        };
        // A dead object with the same prefix would give the entry a name under which the real one is never found.
        self.confirm_once_read(line, observed, spot);
        true
    }

    /// `awaited` is the holder whose entry for the value, if it has one by now, makes this one needless.
    pub(super) fn adopt_address(
        &mut self,
        holder: &Holder,
        value: Value,
        held: &HeldValue,
        awaited: Option<HolderKey>,
    ) {
        if self.input.index.get(&BlockId::of(&value)).is_some_and(|(_, block)| !block.has_room_for(value.number)) {
            return;
        }
        // A stale copy of a value's last holder must not be reported as a duplicate of the next.
        let (index, read) = (self.input.index, self.input.read);
        if index.holding(&value).any(|line| !self.is_fresh(line)) {
            // An entry that was renewed during the read keeps the value taken for a hold, so no pass need wait for this
            // one. Its holder could renew it during every read.
            let is_renewed = |line: StoredEntry<'_>| {
                matches!(line.entry.state, State::Bound | State::Pending(Origin::Renewed))
                    && !line.stamp.settled
                    && read.is_some_and(|start| line.stamp.since > start.at)
            };
            let is_safe = index.holding(&value).any(is_renewed);
            self.output.look = true;
            self.output.unrecorded |= !is_safe;
            self.output.adopts_later |= !is_safe;
            return;
        }
        self.output.unrecorded = true;
        let pool = self.input.catalog.covering(&value).next().map(|pool| pool.key.name.clone()).unwrap_or_default();
        let (slot, group) = (held.slot.clone(), held.subnet.clone());
        let entry = Entry { slot, pool, group, ..self.entry(holder, &value) };
        self.record(value, entry, awaited);
    }

    fn adopt_seat(&mut self, observed: &Observed, nameless: &[StoredEntry<'a>]) {
        let Some(placed) = &observed.placed else { return };
        let input = self.input;
        let in_zone = |space: &Space| space.domain() == Some(&placed.zone);
        let mut pools = input.catalog.domain_pools(&input.key.kind, &placed.labels, input.namespace, &placed.choice);
        pools.retain(|pool| pool.counts(&placed.zone));
        let acted = self.output.actions.iter().map(|action| &action.value.space);
        let mut seats = self.lines.iter().map(|line| &line.id.space).chain(acted).filter(|space| in_zone(space));
        // A pool that was full may have spilled into the next, so a seat in any of them will do.
        if seats.any(|space| pools.is_empty() || pools.iter().any(|pool| pool.space(&placed.zone) == *space)) {
            return;
        }
        if self.inherit(observed, nameless.iter().copied().filter(|line| in_zone(&line.id.space)), Default::default()) {
            return;
        }
        let Some(pool) = pools.first().filter(|_| self.holds_for_itself(observed)) else { return };
        self.output.unrecorded = true;
        let due = input.changed.min(self.unrecorded_since) + SEAT_GRACE;
        if input.now < due {
            self.output.adopts_later = true;
            return self.wait(due);
        }
        if let Some(value) = input.index.next_free(&pool.space(&placed.zone), &all_seats(), 0, &|_| false) {
            let (group, note) = (placed.group.clone(), self.note_of(observed));
            let entry = Entry { group, note, ..self.entry(&self.holder_of(observed, None), &value) };
            self.record(value, entry, observed.nameless_key());
        }
    }

    fn entry(&self, holder: &Holder, value: &Value) -> Entry {
        let (holder, time, nonce, [slot, pool, group]) =
            (holder.clone(), self.input.time, self.input.nonce, Default::default());
        Entry { number: value.number, state: State::Bound, holder, slot, time, nonce, pool, group, note: Note::None }
    }

    fn record(&mut self, value: Value, entry: Entry, nameless: Option<HolderKey>) {
        let change = match self.input.index.holding(&value).next() {
            Some(_) => Change::Adopt { entry: entry.clone(), nameless },
            None => Change::AdoptUnheld(entry.clone()),
        };
        self.act(Action { reason: Reason::Adopt, value, entry, change, settles: false, is_orphan: false });
    }
}
