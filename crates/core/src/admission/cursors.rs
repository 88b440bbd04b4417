//! Where in each pool this replica picks next.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use sha2::{Digest, Sha256};

use crate::{BLOCK_SIZE, BlockId, Index, Nonce, Space, Text, Value, Values};

const MAX_CURSORS: usize = 4096;

/// A cursor starts at a random Block with room, which keeps replicas apart, and only moves on. Each is kept as the
/// stretch from its start to its last pick.
#[derive(Clone, Debug, Default)]
pub struct Cursors(BTreeMap<(Space, Text), RangeInclusive<u128>>);

impl Cursors {
    pub(super) fn pick(
        &mut self,
        index: &Index,
        (space, pool): (&Space, &Text),
        within: &Values,
        nonce: Nonce,
        skip: &impl Fn(&Value) -> bool,
    ) -> Option<Value> {
        let key = (space.clone(), pool.clone());
        if let Some(stretch) = self.0.get_mut(&key)
            && let Some(value) =
                stretch.end().checked_add(1).and_then(|from| index.next_free(space, within, from, skip))
        {
            *stretch = *stretch.start()..=value.number;
            return Some(value);
        }
        // At the end of the pool it starts anew. If all replicas went back to the first free value, they would meet
        // there.
        let random = Sha256::digest(nonce.0.to_be_bytes()).iter().fold(0, |sum, &byte| sum << 8 | u128::from(byte));
        let free = index.free(space, within);
        let from = free.nth(random.checked_rem(free.size())?)?;
        let value = index
            .next_free(space, within, from - from % BLOCK_SIZE, skip)
            .or_else(|| index.next_free(space, within, 0, skip))?;
        // A tenant can name any zone, and losing a cursor costs nothing.
        if self.0.len() >= MAX_CURSORS {
            self.0.clear();
        }
        self.0.insert(key, value.number..=value.number);
        Some(value)
    }

    /// Starts anew if it has picked in this Block, where another replica is picking too. That holds also once it has
    /// moved on: where Blocks have few free values, it would otherwise trail the other replica and lose every race.
    pub fn leave(&mut self, id: &BlockId) {
        self.0.retain(|(space, _), stretch| {
            *space != id.space || *stretch.end() < id.first || id.numbers().end() < stretch.start()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_race_ends_the_stretch_that_it_was_in_and_no_other() {
        let (index, pool, mut within) = (Index::default(), Text::from("pool"), Values::default());
        (0..1000).for_each(|nth| within.insert(nth * BLOCK_SIZE..=nth * BLOCK_SIZE));
        let pick = |cursors: &mut Cursors, nonce| {
            cursors.pick(&index, (&Space::Mac, &pool), &within, Nonce(nonce), &|_| false).unwrap()
        };
        let mut cursors = Cursors::default();
        let [lost, also_lost, _] = [1, 2, 3].map(|nonce| pick(&mut cursors, nonce));
        assert_eq!(also_lost.number, lost.number + BLOCK_SIZE);

        cursors.leave(&BlockId::of(&lost));
        let anew = pick(&mut cursors, 4);
        assert_eq!(anew, pick(&mut Cursors::default(), 4));
        cursors.leave(&BlockId::of(&also_lost));
        assert_eq!(pick(&mut cursors, 5).number, anew.number + BLOCK_SIZE);
    }
}
