//! The two ways in which an object can have a part in another's values. Adapters state them.

use std::ops::Range;

use crate::{HolderKey, Kind, Observed, Text};

/// Anyone can write an owner reference, so an object's word counts only once that owner has been seen, with that UID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Relation {
    /// Its values are those of its owner's holder, as a launcher pod's are its VM's.
    CountsAs {
        kind: Kind,
        name: Text,
        /// The owner's UID, until the owner has been seen. The object may outlive it.
        unproven: Option<Text>,
    },
    /// It keeps the values of `NAME-N`, for each of these N, while there is no such object. A StatefulSet does.
    KeepsFor(Range<u32>),
    /// The other end of that, with the keeper's UID.
    KeptBy(Text),
}

impl Observed {
    /// The holder that this object says its values belong to.
    pub fn counts_as(&self) -> Option<HolderKey> {
        match self.relation.as_deref() {
            Some(Relation::CountsAs { kind, name, .. }) => {
                Some(HolderKey::new(kind.shared(), &self.holder.namespace, name))
            }
            _ => self.released_counts_as(),
        }
    }

    /// The kind and the UID of the owner that it counts as, if that has yet to be seen.
    pub fn unproven_owner(&self) -> Option<(&Kind, &Text)> {
        match self.relation.as_deref()? {
            Relation::CountsAs { kind, unproven, .. } => Some((kind, unproven.as_ref()?)),
            _ => None,
        }
    }

    /// Whether it counts as another holder, whose object is among `others` or was seen earlier.
    pub fn is_proven(&self, others: &[&Self]) -> bool {
        let Some(key) = self.counts_as() else { return false };
        self.unproven_owner()
            .is_none_or(|owner| others.iter().any(|other| (&other.kind, &other.uid) == owner && other.key() == key))
    }

    pub fn set_proven(&mut self) {
        if let Some(Relation::CountsAs { unproven, .. }) = self.relation.as_deref_mut() {
            *unproven = None;
        }
    }

    /// The ordinals that it keeps values for, if it is a keeper.
    pub fn keeps_for(&self) -> Option<&Range<u32>> {
        match self.relation.as_deref() {
            Some(Relation::KeepsFor(ordinals)) => Some(ordinals),
            _ => self.released_keeps_for(),
        }
    }

    /// Whether its keeper is among `others`, and has its ordinal.
    pub(crate) fn is_kept_by(&self, others: &[&Self]) -> bool {
        let Some((key, ordinal)) = self.key().keeper() else { return false };
        others.iter().any(|keeper| {
            keeper.keeps_for().is_some_and(|ordinals| ordinals.contains(&ordinal))
                && keeper.key() == key
                && !matches!(self.relation.as_deref(), Some(Relation::KeptBy(uid)) if *uid != keeper.uid)
        })
    }
}
