//! Which holders are to be judged, and when. None is worked on twice at once, and no namespace has all the places.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use berth_core::limits::is_within_share;
use berth_core::{HolderKey, Text, Uptime};

/// How many holders are worked on at once.
const WORKING: usize = 2048;

#[derive(Debug, Default)]
pub(super) struct Agenda {
    /// A full pass has every holder here, so the two share their keys.
    due: BTreeMap<Arc<HolderKey>, Uptime>,
    /// The holders in `due` that are neither in `working` nor `parked`.
    order: BTreeSet<(Uptime, Arc<HolderKey>)>,
    working: BTreeSet<HolderKey>,
    /// How many of those are of each namespace.
    shares: BTreeMap<Text, usize>,
    /// Holders whose time came while their namespace had its share.
    parked: BTreeMap<Text, VecDeque<Arc<HolderKey>>>,
}

impl Agenda {
    /// An earlier time stands.
    pub fn add(&mut self, key: HolderKey, at: Uptime) {
        let key = match self.due.get_key_value(&key) {
            Some((_, due)) if *due <= at => return,
            Some((key, due)) if self.order.remove(&(*due, key.clone())) || self.working.contains(key) => key.clone(),
            Some(_) => return,
            None => Arc::new(key),
        };
        if !self.working.contains(&key) {
            self.order.insert((at, key.clone()));
        }
        self.due.insert(key, at);
    }

    /// `None` also while all places are taken.
    pub fn next(&self) -> Option<Uptime> {
        self.order.first().map(|(at, _)| *at).filter(|_| self.working.len() < WORKING)
    }

    pub fn start(&mut self, now: Uptime) -> Option<HolderKey> {
        let key = loop {
            self.next().filter(|at| *at <= now)?;
            let (_, key) = self.order.pop_first()?;
            let own = self.shares.entry(key.namespace.clone()).or_default();
            if is_within_share(*own, WORKING - self.working.len()) {
                *own += 1;
                break key;
            }
            self.parked.entry(key.namespace.clone()).or_default().push_back(key);
        };
        self.due.remove(&key);
        self.working.insert((*key).clone());
        Some(Arc::unwrap_or_clone(key))
    }

    pub fn finish(&mut self, key: &HolderKey) {
        self.working.remove(key);
        if let Some(own) = self.shares.remove(&key.namespace).filter(|own| *own > 1) {
            self.shares.insert(key.namespace.clone(), own - 1);
        }
        let parked = self.parked.get_mut(&key.namespace).and_then(VecDeque::pop_front);
        if parked.is_none() {
            self.parked.remove(&key.namespace);
        }
        for (key, at) in
            [Some(key), parked.as_deref()].into_iter().flatten().filter_map(|key| self.due.get_key_value(key))
        {
            self.order.insert((*at, key.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_core::Kind;

    use super::*;

    #[test]
    fn a_namespace_whose_work_is_stuck_leaves_places_and_loses_no_holder() {
        let (mut agenda, key) =
            (Agenda::default(), |namespace, nth| HolderKey::new(Kind::POD, namespace, &format!("p{nth}")));
        (0..3 * WORKING).for_each(|nth| agenda.add(key("noisy", nth), Uptime(5)));
        agenda.add(key("quiet", 0), Uptime(6));
        let mut started = Vec::from_iter(std::iter::from_fn(|| agenda.start(Uptime(6))));
        assert_eq!((started.len(), started.last()), (1640, Some(&key("quiet", 0))));
        agenda.add(key("noisy", 999), Uptime(1));
        let mut finished = 0;
        while let Some(key) = started.pop() {
            agenda.finish(&key);
            finished += 1;
            started.extend(agenda.start(Uptime(6)));
        }
        assert_eq!((finished, agenda.due.len(), agenda.shares.len()), (3 * WORKING + 1, 0, 0));
    }
}
