//! Released functions that Berth itself no longer uses.

use berth_core::{HolderKey, Observed};

use crate::engine::Engine;

impl Engine {
    pub fn sightings<R>(&self, key: &HolderKey, reader: impl FnOnce(&[&Observed]) -> R) -> R {
        self.observations(key, reader)
    }
}
