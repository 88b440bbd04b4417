//! What the end of an object shows about its entries.

use std::collections::BTreeSet;

use super::Index;
use super::time::Ending;
use crate::{Nonce, Observed};

impl Index {
    /// Notes that an object has been seen to end. `admission` is the one that it says it came from.
    ///
    /// Its value shows only that an entry may have been used, since the object may be a dead namesake. Its nonce shows
    /// that the entry's admission is over, which a read that begins from now on can act on.
    pub fn note_ended(&mut self, object: &Observed, admission: Option<Nonce>) {
        let keys = [Some(object.key()), object.nameless_key()];
        let ids: BTreeSet<_> =
            keys.iter().flatten().flat_map(|key| self.lines_of(key)).map(|line| line.id.clone()).collect();
        let numbers: BTreeSet<_> = object.carried.iter().map(|held| held.thing.number()).collect();
        for id in ids {
            let Some(cached) = self.blocks.get_mut(&id) else { continue };
            for (entry, stamp) in cached.block.entries.iter().zip(&mut cached.first_seen) {
                if Some(entry.nonce) == admission && stamp.ending != Ending::Proven {
                    self.tick += 1;
                    (stamp.ending, stamp.tick) = (Ending::Proven, self.tick);
                } else if entry.holder.is(&object.holder)
                    && entry.holder.kind == object.kind
                    && numbers.contains(&entry.number)
                {
                    stamp.ending = stamp.ending.max(Ending::Seen);
                } else if entry.holder == object.holder && entry.holder.kind == object.kind && !object.opaque {
                    stamp.ending = stamp.ending.max(Ending::GivenUp);
                }
            }
        }
    }
}
