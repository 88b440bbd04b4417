//! Entries that have only a `generateName`. The objects that they are for confirm them, so here they mostly run out.

use super::{Case, Judge, Reason};
use crate::{Entry, Line, Locator, Origin, Sighting, State};

impl<'a> Judge<'a> {
    pub(super) fn nameless(&mut self, line: Line<'a>) {
        let Case { key, catalog, namespace, index, nonce, .. } = self.case;
        let (value, evidence) = (line.value(), self.evidence);
        // The objects of one prefix need not name the same pools.
        let find = |own: &Sighting| {
            let locator = Locator::new(catalog, namespace, &own.key(), &[own]);
            locator.find_among(own, evidence.alike(own, value.number), &value, &line.entry.slot)
        };
        let mut unfit = self.unfit.get(&value.space).copied().unwrap_or(0);
        let heir = evidence.carriers(&value).skip(unfit).find_map(|sighting| {
            let fits = || sighting.nameless_key().as_ref() == Some(key) && !self.has_entry(sighting, &value);
            let spot = find(sighting).filter(|_| fits());
            unfit += usize::from(spot.is_none());
            Some((sighting, spot?))
        });
        if value.space.domain().is_some() {
            self.unfit.insert(value.space.clone(), unfit);
        }
        if let Some((sighting, spot)) = heir.filter(|_| self.is_fresh(line)) {
            return self.bind(Reason::Confirm, line, sighting, spot);
        }

        // The VM may have been started, and then edited to give the value up, before anyone confirmed it.
        let may_run = value.space.domain().is_none() && evidence.has_guest;
        let awaits_adoption = |judge: &Self, guest: &Sighting| {
            let keys = [Some(guest.key()), guest.guest_key()];
            guest.runs_under(key)
                && find(guest).is_some()
                && (guest.guest_key().is_none() || judge.vouches(guest, line))
                && !index.holding(&value).any(|other| keys.contains(&Some(other.entry.holder.key())))
        };
        if !self.has_run_out(line) || may_run && evidence.carriers(&value).any(|guest| awaits_adoption(self, guest)) {
            return;
        }
        // Its VMI may also be on its way still. One more hold covers that, and the state shows that there has been one.
        let state = State::Pending(Origin::Renewed);
        if !may_run || line.entry.state == state {
            self.replace(Reason::RollBack, line, None);
        } else {
            let nonce = line.entry.nonce.renewed_by(nonce);
            self.replace(Reason::Note, line, Some(Entry { state, nonce, ..line.entry.clone() }));
        }
    }
}
