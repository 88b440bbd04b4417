//! Launcher pods, whose values are their VM's, and pods that only say they are.

use super::{Case, Judge, Reason};
use crate::{Entry, Holder, Kind, Line, Sighting, State};

impl<'a> Judge<'a> {
    /// The pods that say they run this VM and that have the entry's value, without an entry of their own for it.
    pub(super) fn launchers_with(&self, line: Line<'_>) -> impl Iterator<Item = &'a Sighting> {
        let Case { key, index, .. } = self.case;
        self.evidence.carriers(&line.value()).filter(move |pod| {
            let carries = || self.find(pod, &line.value(), &line.entry.slot).is_some() && self.vouches(pod, line);
            let holds = || index.holding(&line.value()).any(|other| other.entry.holder.is(&pod.holder));
            pod.guest_key().as_ref() == Some(key) && carries() && !holds()
        })
    }

    /// Whether a pod that says it runs a VM can keep that VM's entry. One whose VMI has not been seen can only while it
    /// is about to get an entry of its own.
    pub(super) fn vouches(&self, pod: &Sighting, line: Line<'_>) -> bool {
        let value = Some(line.value());
        self.evidence.is_launcher(pod)
            || self.evidence.alike(pod, line.entry.number).any(|own| self.adoptable(own) == value)
    }

    /// The VM was edited before its value was confirmed. The pod does not tell which admission that value came from.
    pub(super) fn confirm_for_launcher(&mut self, line: Line<'_>) {
        let holder = self.objects().next().map_or(&line.entry.holder, |own| &own.holder).clone();
        self.replace(Reason::Confirm, line, Some(Entry { state: State::Bound, holder, ..line.entry.clone() }));
    }

    /// A launcher pod's values and zone are its VM's. A pod whose VMI a read does not find is no launcher.
    pub(super) fn holds_for_itself(&mut self, sighting: &Sighting) -> bool {
        if sighting.guest_key().is_none() {
            return true;
        }
        let is_launcher = self.evidence.is_launcher(sighting);
        if !is_launcher && self.case.read.is_none() {
            (self.verdict.look, self.verdict.unrecorded, self.verdict.adopts_later) = (true, true, true);
        }
        !is_launcher && self.case.read.is_some()
    }

    /// Gives the VM what only its launcher pod has, such as an address that the network plugin wrote there.
    pub(super) fn adopt_from_launcher(&mut self, pod: &Sighting) {
        let vm = Holder { kind: Kind::VM, name: self.case.key.name.clone(), uid: None, ..pod.holder.clone() };
        let vm = self.objects().next().map_or(vm, |own| own.holder.clone());
        for carried in &pod.carried {
            let Some(value) = self.adoptable(carried) else { continue };
            // A pod that was admitted as an ordinary one has entries of its own.
            let keys = [Some(self.case.key.clone()), Some(pod.key()), pod.nameless_key()];
            let held = self.case.index.holding(&value).any(|line| keys.contains(&Some(line.entry.holder.key())));
            if !held && !self.acted.contains(&(self.case.key.clone(), value.clone())) {
                self.adopt_address(&vm, value, carried, pod.nameless_key().or(Some(pod.key())));
            }
        }
    }
}
