//! Values that one object keeps for another, as a StatefulSet does between two pods of one ordinal.

use super::Reconciliation;
use crate::{Entry, Holder, Observed, Value};

impl Reconciliation<'_> {
    /// Whose an object's values are. They are recorded as kept only if the keeper has that ordinal, or once had.
    pub(super) fn holder_of(&self, observed: &Observed, before: Option<&Entry>) -> Holder {
        let holder = observed.holder.clone();
        let was_kept = before.is_some_and(|entry| entry.is_bound() && entry.holder.kind.is_keeper());
        let is_unproven = holder.kind.is_keeper() && !was_kept && !observed.is_kept_by(self.input.sightings);
        if is_unproven { Holder { kind: holder.kind.shared(), ..holder } } else { holder }
    }

    /// Whether the holder has no object, and its keeper has the entry wait for the next.
    pub(super) fn is_kept_for_next(&self, entry: &Entry, value: &Value) -> bool {
        let Some((key, ordinal)) = self.input.key.keeper().filter(|_| entry.holder.kind.is_keeper()) else {
            return false;
        };
        let releases =
            || self.input.catalog.covering(value).next().is_some_and(|pool| pool.gives.release_on_scale_down);
        let keeps = |keeper: &&Observed| {
            keeper.key() == key && keeper.keeps_for().is_some_and(|ordinals| ordinals.contains(&ordinal) || !releases())
        };
        entry.is_bound() && self.objects().next().is_none() && self.input.sightings.iter().any(keeps)
    }
}
