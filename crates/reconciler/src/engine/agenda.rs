//! Which holders are to be judged, and when. None is worked on twice at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_core::{HolderKey, Moment};

#[derive(Debug, Default)]
pub(super) struct Agenda {
    /// A full pass has every holder here, so the two share their keys.
    due: BTreeMap<Arc<HolderKey>, Moment>,
    /// The holders in `due` that are not in `working`.
    order: BTreeSet<(Moment, Arc<HolderKey>)>,
    working: BTreeSet<HolderKey>,
}

impl Agenda {
    /// An earlier time stands.
    pub fn add(&mut self, key: HolderKey, at: Moment) {
        let key = match self.due.get_key_value(&key) {
            Some((_, due)) if *due <= at => return,
            Some((key, due)) => {
                self.order.remove(&(*due, key.clone()));
                key.clone()
            }
            None => Arc::new(key),
        };
        if !self.working.contains(&key) {
            self.order.insert((at, key.clone()));
        }
        self.due.insert(key, at);
    }

    pub fn next(&self) -> Option<Moment> {
        self.order.first().map(|(at, _)| *at)
    }

    pub fn working(&self) -> usize {
        self.working.len()
    }

    pub fn start(&mut self, now: Moment) -> Option<HolderKey> {
        self.next().filter(|at| *at <= now)?;
        let (_, key) = self.order.pop_first()?;
        self.due.remove(&key);
        self.working.insert((*key).clone());
        Some(Arc::unwrap_or_clone(key))
    }

    pub fn finish(&mut self, key: &HolderKey) {
        self.working.remove(key);
        if let Some((key, at)) = self.due.get_key_value(key) {
            self.order.insert((*at, key.clone()));
        }
    }
}
