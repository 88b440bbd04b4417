//! Which holders are to be judged, and when. None is worked on twice at once.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::{HolderKey, Moment};

#[derive(Debug, Default)]
pub(super) struct Agenda {
    due: BTreeMap<HolderKey, Moment>,
    /// The holders in `due` that are not in `working`.
    order: BTreeSet<(Moment, HolderKey)>,
    working: BTreeSet<HolderKey>,
}

impl Agenda {
    /// An earlier time stands.
    pub fn add(&mut self, key: HolderKey, at: Moment) {
        match self.due.get(&key) {
            Some(due) if *due <= at => return,
            Some(due) => drop(self.order.remove(&(*due, key.clone()))),
            None => {}
        }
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
        self.working.insert(key.clone());
        Some(key)
    }

    pub fn finish(&mut self, key: &HolderKey) {
        self.working.remove(key);
        if let Some(at) = self.due.get(key) {
            self.order.insert((*at, key.clone()));
        }
    }
}
