//! The kind of a holder. Each adapter brings its own, and no decision in this crate asks for one by name.

use std::fmt;

use crate::Text;

/// The stored format has two pairs of words that name the same holder, since two such objects of one name cannot both
/// run. Every version must read them alike, so no adapter can add a pair. Adapters state a [`crate::Relation`].
const COUNTS_AS: (&str, &str) = ("VirtualMachineInstance", "VirtualMachine");
/// An entry with the first word has the name of an object of the second kind, and is kept while there is none.
const KEEPS_FOR: (&str, &str) = ("StatefulSet", "Pod");
/// An entry with this word says in its slot whom it keeps the value for.
const RESERVATION: &str = "AddressReservation";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind(pub(super) Text);

impl Kind {
    pub const RESERVATION: Self = Self::new(RESERVATION);

    pub const fn new(name: &'static str) -> Self {
        Self(Text::new_static(name))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The kind by which a holder is told from others.
    pub fn shared(&self) -> Self {
        let pair = [COUNTS_AS, KEEPS_FOR].into_iter().find(|(word, _)| self.0 == *word);
        pair.map_or_else(|| self.clone(), |(_, shared)| Self::new(shared))
    }

    /// Whether objects of this kind keep values for others.
    pub fn is_keeper(&self) -> bool {
        self.0 == KEEPS_FOR.0
    }

    pub fn is_reservation(&self) -> bool {
        self.0 == RESERVATION
    }

    /// The kind of object that may keep values for one of this kind.
    pub(super) fn keeper(&self) -> Option<Self> {
        (self.0 == KEEPS_FOR.1).then(|| Self::new(KEEPS_FOR.0))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
