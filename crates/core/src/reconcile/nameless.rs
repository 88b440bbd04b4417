//! Entries that have only a `generateName`. The objects that they are for confirm them, so here they mostly run out.

use super::{Reason, ReconcileInput, Reconciliation};
use crate::{Entry, Locator, Observed, Origin, State, StoredEntry};

impl<'a> Reconciliation<'a> {
    pub(super) fn nameless(&mut self, line: StoredEntry<'a>) {
        let ReconcileInput { key, catalog, namespace, index, nonce, .. } = self.input;
        let (value, lookup) = (line.value(), self.lookup);
        // The objects of one prefix need not name the same pools.
        let find = |object: &Observed| {
            let locator = Locator::new(catalog, namespace, &object.key(), &[object]);
            locator.find_among(object, lookup.alike(object, value.number), &value, &line.entry.slot)
        };
        let mut unfit = self.unfit.get(&value.space).copied().unwrap_or(0);
        let heir = lookup.carriers(&value).skip(unfit).find_map(|observed| {
            let fits = || observed.nameless_key().as_ref() == Some(key) && !self.has_entry(observed, &value);
            let spot = find(observed).filter(|_| fits());
            unfit += usize::from(spot.is_none());
            Some((observed, spot?))
        });
        if value.space.domain().is_some() {
            self.unfit.insert(value.space.clone(), unfit);
        }
        if let Some((observed, spot)) = heir.filter(|_| self.is_fresh(line)) {
            return self.bind(Reason::Confirm, line, observed, spot);
        }

        // The VM may have been started, and then edited to give the value up, before anyone confirmed it.
        let may_run = value.space.domain().is_none() && lookup.has_guest;
        let awaits_adoption = |work: &Self, guest: &Observed| {
            let keys = [Some(guest.key()), guest.counts_as()];
            guest.runs_under(key)
                && find(guest).is_some()
                && (guest.counts_as().is_none() || work.vouches(guest, line))
                && !index.holding(&value).any(|other| keys.contains(&Some(other.entry.holder.key())))
        };
        if !self.has_run_out(line) || may_run && lookup.carriers(&value).any(|guest| awaits_adoption(self, guest)) {
            return;
        }
        // Its VMI may also be on its way still. One more hold covers that, and the state shows that there has been one.
        let state = State::Pending(Origin::Renewed);
        if !may_run || line.entry.state == state {
            self.remove(line);
        } else {
            let nonce = line.entry.nonce.renewed_by(nonce);
            self.replace(Reason::Note, line, Some(Entry { state, nonce, ..line.entry.clone() }));
        }
    }
}
