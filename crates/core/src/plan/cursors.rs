//! Where in each pool this replica picks next.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::block::{BLOCK_SIZE, BlockId};
use crate::entry::Nonce;
use crate::index::Index;
use crate::range::Values;
use crate::text::Text;
use crate::value::{Space, Value};

/// A cursor starts at a random Block with room, which keeps replicas apart, and only moves on, which rests a freed value.
#[derive(Clone, Debug, Default)]
pub struct Cursors(BTreeMap<(Space, Text), u128>);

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
        let onward = self.0.get(&key).and_then(|from| index.next_free(space, within, *from, skip));
        // At the end of the pool it starts anew. If all replicas went back to the first free value, they would meet there.
        let value = onward.or_else(|| {
            let random = Sha256::digest(nonce.0.to_be_bytes()).iter().fold(0, |sum, &byte| sum << 8 | u128::from(byte));
            let free = index.free(space, within);
            let from = free.nth(random.checked_rem(free.size())?)?;
            index
                .next_free(space, within, from - from % BLOCK_SIZE, skip)
                .or_else(|| index.next_free(space, within, 0, skip))
        })?;
        self.0.insert(key, value.number.wrapping_add(1));
        Some(value)
    }

    /// Leaves a Block in which another replica is picking.
    pub fn leave(&mut self, id: &BlockId) {
        self.0.retain(|(space, _), next| *space != id.space || !id.numbers().contains(&next.wrapping_sub(1)));
    }
}
