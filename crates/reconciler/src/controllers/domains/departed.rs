//! What is remembered of deleted objects. A provider can tell why it deleted a Machine only after the Machine is gone.

use std::collections::BTreeMap;

use berth_api::Meta;
use berth_core::Text;
use berth_core::limits::is_within_share;
use parking_lot::Mutex;

const SECONDS: u64 = 120;
const MAX_KEPT: usize = 4096;

/// By namespace and name, each with when it went.
pub(super) struct Departed<T>(Mutex<BTreeMap<(Text, Text), (T, u64)>>);

impl<T> Default for Departed<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Departed<T> {
    pub fn keep(&self, meta: &Meta, item: T, now: u64) {
        let mut all = self.0.lock();
        let in_namespace =
            all.range((meta.namespace.clone(), Text::default())..).take_while(|(key, _)| key.0 == meta.namespace);
        if is_within_share(in_namespace.count(), MAX_KEPT - all.len()) {
            all.insert((meta.namespace.clone(), meta.name.clone()), (item, now));
        }
    }

    pub fn get(&self, namespace: &Text, name: &Text) -> Option<T> {
        self.0.lock().get(&(namespace.clone(), name.clone())).map(|(item, _)| item.clone())
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().values().map(|(item, _)| item.clone()).collect()
    }

    pub fn expire(&self, now: u64) {
        self.0.lock().retain(|_, (_, went)| now < *went + SECONDS);
    }
}
