//! Dependents: objects that count as another holder, and those that only say so. The comments speak of the usual case,
//! which is a VM's launcher pods.

use super::{Reason, ReconcileInput, Reconciliation};
use crate::{Entry, Holder, Observed, State, StoredEntry};

impl<'a> Reconciliation<'a> {
    /// The pods that say they run this VM and that have the entry's value, without an entry of their own for it.
    pub(super) fn dependents_with(&self, line: StoredEntry<'_>) -> impl Iterator<Item = &'a Observed> {
        let ReconcileInput { key, index, .. } = self.input;
        self.lookup.carriers(&line.value()).filter(move |dependent| {
            let carries =
                || self.find(dependent, &line.value(), &line.entry.slot).is_some() && self.vouches(dependent, line);
            let holds = || index.holding(&line.value()).any(|other| other.entry.holder.is(&dependent.holder));
            dependent.counts_as().as_ref() == Some(key) && carries() && !holds()
        })
    }

    /// Whether a pod that says it runs a VM can keep that VM's entry. One whose VMI has not been seen can only while it
    /// is about to get an entry of its own.
    pub(super) fn vouches(&self, dependent: &Observed, line: StoredEntry<'_>) -> bool {
        let value = Some(line.value());
        self.lookup.is_proven(dependent)
            || self.lookup.alike(dependent, line.entry.number).any(|held| self.adoptable(held) == value)
    }

    /// The VM was edited before its value was confirmed. The pod does not tell which admission that value came from.
    pub(super) fn confirm_for_dependent(&mut self, line: StoredEntry<'_>) {
        let holder = self.objects().next().map_or(&line.entry.holder, |object| &object.holder).clone();
        self.replace(Reason::Confirm, line, Some(Entry { state: State::Bound, holder, ..line.entry.clone() }));
    }

    /// A launcher pod's values and zone are its VM's. A pod whose VMI a read does not find is no launcher.
    pub(super) fn holds_for_itself(&mut self, observed: &Observed) -> bool {
        if observed.counts_as().is_none() {
            return true;
        }
        let is_proven = self.lookup.is_proven(observed);
        if !is_proven && self.input.read.is_none() {
            (self.output.look, self.output.unrecorded, self.output.adopts_later) = (true, true, true);
        }
        !is_proven && self.input.read.is_some()
    }

    /// Gives the VM what only its launcher pod has, such as an address that the network plugin wrote there.
    pub(super) fn adopt_from_dependent(&mut self, dependent: &Observed) {
        let owner = Holder {
            kind: self.input.key.kind.clone(),
            name: self.input.key.name.clone(),
            uid: None,
            ..dependent.holder.clone()
        };
        let owner = self.objects().next().map_or(owner, |object| object.holder.clone());
        for held in &dependent.carried {
            let Some(value) = self.adoptable(held) else { continue };
            // A pod that was admitted as an ordinary one has entries of its own.
            let keys = [Some(self.input.key.clone()), Some(dependent.key()), dependent.nameless_key()];
            let is_recorded =
                self.input.index.holding(&value).any(|line| keys.contains(&Some(line.entry.holder.key())));
            if !is_recorded && !self.acted.contains(&(self.input.key.clone(), value.clone())) {
                self.adopt_address(&owner, value, held, dependent.nameless_key().or(Some(dependent.key())));
            }
        }
    }
}
