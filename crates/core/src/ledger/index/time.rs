//! When things were seen, in an order that needs no two clocks to agree.

use std::ops::Add;
use std::time::Duration;

/// An object's `resourceVersion`. Only two of one resource can be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

/// Milliseconds on this process's monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uptime(pub u64);

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// The point in the index's history at which a read began. It tells which entries that read is evidence about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadStart {
    pub at: Uptime,
    pub(super) tick: u64,
}

/// What this process has observed about one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FirstSeen {
    /// When the entry's nonce was first seen. The hold runs from here.
    pub since: Uptime,
    /// The version of the Block in which it was first seen.
    pub version: Version,
    /// The admission with this nonce is known to be over, so the entry need not wait out the hold.
    pub settled: bool,
    pub(super) tick: u64,
    pub(super) ending: Ending,
}

/// See [`super::Index::note_ended`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    None,
    GivenUp,
    Seen,
    Proven,
}

impl FirstSeen {
    /// Whether an object of its holder had the value when it ended.
    pub(crate) fn was_used(&self) -> bool {
        self.ending >= Ending::Seen
    }

    /// Whether its holder ended without the value.
    pub(crate) fn was_given_up(&self) -> bool {
        self.ending == Ending::GivenUp
    }

    /// Whether the very object that its admission was for has ended.
    pub(crate) fn has_ended(&self) -> bool {
        self.ending == Ending::Proven
    }
    /// Whether the entry was already as it is now when the read began.
    pub fn precedes(&self, start: ReadStart) -> bool {
        self.tick <= start.tick
    }
}
