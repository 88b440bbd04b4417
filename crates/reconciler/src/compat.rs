//! Released functions that Berth itself no longer uses.

use berth_core::{HolderKey, Observed};

use crate::engine::Engine;

impl Engine {
    /// Its callers list on a schedule of their own, and nothing else would reopen their closed Blocks.
    pub async fn pass(&self) {
        self.full_pass(async {}).await
    }
    pub fn sightings<R>(&self, key: &HolderKey, reader: impl FnOnce(&[&Observed]) -> R) -> R {
        self.observations(key, reader)
    }
}
