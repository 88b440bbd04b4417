//! Entries of reservations, and whom they let have their value too.
//!
//! A reservation is a holder like any other. Its entry's slot says whom the value is for, so a Block alone decides who
//! may join it, and a version that knows no reservations takes the value for held.
//!
//! An edit that gives a reservation to another object adds a second entry. Neither object can have the value until the
//! entry that turned out to be wrong has been freed.

use std::collections::BTreeMap;
use std::fmt;

use super::kind::Kind;
use crate::{Entry, Holder, HolderKey, Index, Note, Text, digest};

/// How the name starts of a reservation that keeps a deleted workload's values.
const RETAINED: &str = "retained-";

/// The object, in a reservation's own namespace, that it keeps its values for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeptFor {
    pub kind: Kind,
    pub name: Text,
    pub slot: Option<Text>,
}

impl KeptFor {
    pub fn key(&self, namespace: &str) -> HolderKey {
        HolderKey::new(self.kind.shared(), namespace, &self.name)
    }

    /// Reads the slot of a reservation's entry.
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '/');
        Some(Self { kind: Kind(parts.next()?.into()), name: parts.next()?.into(), slot: parts.next().map(Text::from) })
    }

    /// A name for the reservation that retains values for this object. `which` tells it from any other.
    pub(crate) fn retention_name(&self, which: &str) -> Text {
        let name = self.name[..self.name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        format!("{RETAINED}{name}-{}", digest(which)).into()
    }
}

/// As an entry's slot has it: `KIND/NAME` or `KIND/NAME/INTERFACE`.
impl fmt::Display for KeptFor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)?;
        self.slot.iter().try_for_each(|slot| write!(f, "/{slot}"))
    }
}

/// Whether two slots of a reservation are for the same object, on whichever interface.
pub(crate) fn is_same_target(one: &str, other: &str) -> bool {
    one.split('/').take(2).eq(other.split('/').take(2))
}

impl Holder {
    /// Whether it is a reservation that a pool's `retain` has made.
    pub fn is_retention(&self) -> bool {
        self.kind.is_reservation() && self.name.exact().is_some_and(|name| name.starts_with(RETAINED))
    }
}

impl Entry {
    /// Whether two entries of one value say the same thing, so that one is enough.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.holder.is(&other.holder) && (!self.holder.kind.is_reservation() || is_same_target(&self.slot, &other.slot))
    }

    /// Whom a reservation's entry is for. `None` if that is its whole namespace, and for any other entry.
    pub fn kept_for(&self) -> Option<KeptFor> {
        self.holder.kind.is_reservation().then(|| KeptFor::parse(&self.slot))?
    }

    /// Whether another holder may have the value too, in this slot, because one of the two only keeps it.
    pub(crate) fn admits(&self, holder: &Holder, slot: &str) -> bool {
        let target = |slot: &str| KeptFor::parse(slot).map(|kept| kept.key(&holder.namespace));
        let is_for = |slot: &str, holder: &Holder| slot.is_empty() || target(slot) == Some(holder.key());
        match (self.holder.kind.is_reservation(), holder.kind.is_reservation()) {
            (false, false) => false,
            _ if self.holder.namespace != holder.namespace => false,
            (true, false) => is_for(&self.slot, holder),
            (false, true) => is_for(slot, &self.holder),
            // A value is retained whether or not it is also reserved, since a prune may delete that reservation too.
            (true, true) => {
                (self.holder.is_retention() || holder.is_retention())
                    && (self.slot.is_empty() || slot.is_empty() || is_same_target(&self.slot, slot))
            }
        }
    }
}

/// A holder that has some of a reservation's values, and is welcome to them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Use {
    pub holder: Holder,
    pub has_all: bool,
}

impl Index {
    pub fn uses_of(&self, reservation: &HolderKey) -> Vec<Use> {
        let (mut counts, mut all) = (BTreeMap::<&Holder, usize>::new(), 0);
        for reserved in self.lines_of(reservation) {
            let others = self.holding(&reserved.value()).map(|line| line.entry);
            let users = others
                .filter(|other| other.is_bound() && other.note == Note::None && !other.holder.kind.is_reservation());
            for user in users.filter(|user| reserved.entry.admits(&user.holder, &user.slot)) {
                *counts.entry(&user.holder).or_default() += 1;
            }
            all += 1;
        }
        counts.into_iter().map(|(holder, count)| Use { holder: holder.clone(), has_all: count == all }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Space;

    #[test]
    fn a_reservation_shares_its_value_only_with_whom_it_is_for() {
        let entry = |text: &str| {
            let text = text.replace("R/", "AddressReservation/").replace("VM/", "VirtualMachine/");
            let (holder, slot) = text.split_once(' ').unwrap();
            Entry::parse(&format!("02:00:00:00:00:01 bound {holder} - {slot} 2026-01-01T00:00:00Z 1"), &Space::Mac)
        };
        for (one, other, shares) in [
            ("R/a/r VM/db/n1", "VM/a/db n2", true),
            ("R/a/r VM/db", "VirtualMachineInstance/a/db n1", true),
            ("R/a/r Pod/db-0", "StatefulSet/a/db-0 net1", true),
            ("R/a/r VM/db", "VM/a/web n1", false),
            ("R/a/r VM/db", "VM/a/db* n1", false),
            ("R/a/r VM/db", "Pod/a/db net1", false),
            ("R/a/r VM/db", "VM/b/db n1", false),
            ("R/a/r -", "Pod/a/any-* net1", true),
            ("R/a/r -", "Pod/b/any net1", false),
            ("R/a/r garbled", "Pod/a/any net1", false),
            ("R/a/r VM/db", "R/a/other VM/db", false),
            ("R/a/r -", "R/a/other VM/db", false),
            ("R/a/r VM/db", "R/a/retained-db-1 VM/db/n1", true),
            ("R/a/r -", "R/a/retained-db-1 VM/db/n1", true),
            ("R/a/r VM/web", "R/a/retained-db-1 VM/db/n1", false),
            ("VM/a/web -", "VM/a/db -", false),
        ] {
            let (first, second) = (entry(one).unwrap(), entry(other).unwrap());
            let both_ways = [first.admits(&second.holder, &second.slot), second.admits(&first.holder, &first.slot)];
            assert_eq!(both_ways, [shares; 2], "{one} and {other}");
        }
    }
}
