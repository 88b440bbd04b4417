//! Launcher pods, whose values are their VM's, and pods that only say they are.

use super::{Reason, ReconcileInput, Reconciliation};
use crate::{Entry, Holder, Kind, Observed, State, StoredEntry};

impl<'a> Reconciliation<'a> {
    /// The pods that say they run this VM and that have the entry's value, without an entry of their own for it.
    pub(super) fn launchers_with(&self, line: StoredEntry<'_>) -> impl Iterator<Item = &'a Observed> {
        let ReconcileInput { key, index, .. } = self.input;
        self.lookup.carriers(&line.value()).filter(move |pod| {
            let carries = || self.find(pod, &line.value(), &line.entry.slot).is_some() && self.vouches(pod, line);
            let holds = || index.holding(&line.value()).any(|other| other.entry.holder.is(&pod.holder));
            pod.guest_key().as_ref() == Some(key) && carries() && !holds()
        })
    }

    /// Whether a pod that says it runs a VM can keep that VM's entry. One whose VMI has not been seen can only while it
    /// is about to get an entry of its own.
    pub(super) fn vouches(&self, pod: &Observed, line: StoredEntry<'_>) -> bool {
        let value = Some(line.value());
        self.lookup.is_launcher(pod)
            || self.lookup.alike(pod, line.entry.number).any(|own| self.adoptable(own) == value)
    }

    /// The VM was edited before its value was confirmed. The pod does not tell which admission that value came from.
    pub(super) fn confirm_for_launcher(&mut self, line: StoredEntry<'_>) {
        let holder = self.objects().next().map_or(&line.entry.holder, |own| &own.holder).clone();
        self.replace(Reason::Confirm, line, Some(Entry { state: State::Bound, holder, ..line.entry.clone() }));
    }

    /// A launcher pod's values and zone are its VM's. A pod whose VMI a read does not find is no launcher.
    pub(super) fn holds_for_itself(&mut self, observed: &Observed) -> bool {
        if observed.guest_key().is_none() {
            return true;
        }
        let is_launcher = self.lookup.is_launcher(observed);
        if !is_launcher && self.input.read.is_none() {
            (self.output.look, self.output.unrecorded, self.output.adopts_later) = (true, true, true);
        }
        !is_launcher && self.input.read.is_some()
    }

    /// Gives the VM what only its launcher pod has, such as an address that the network plugin wrote there.
    pub(super) fn adopt_from_launcher(&mut self, pod: &Observed) {
        let vm = Holder { kind: Kind::VM, name: self.input.key.name.clone(), uid: None, ..pod.holder.clone() };
        let vm = self.objects().next().map_or(vm, |own| own.holder.clone());
        for carried in &pod.carried {
            let Some(value) = self.adoptable(carried) else { continue };
            // A pod that was admitted as an ordinary one has entries of its own.
            let keys = [Some(self.input.key.clone()), Some(pod.key()), pod.nameless_key()];
            let held = self.input.index.holding(&value).any(|line| keys.contains(&Some(line.entry.holder.key())));
            if !held && !self.acted.contains(&(self.input.key.clone(), value.clone())) {
                self.adopt_address(&vm, value, carried, pod.nameless_key().or(Some(pod.key())));
            }
        }
    }
}
