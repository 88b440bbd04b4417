//! Which keys are to be worked on, and when. None is worked on twice at once, and no namespace gets all the workers.
//!
//! kube-runtime's scheduler has neither shares by namespace nor a back-off for each key.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Add;
use std::sync::Arc;
use std::time::Duration;

use berth_core::limits::is_within_share;
use berth_core::{HolderKey, Text};
use tokio::time::Instant;

use crate::Backoff;

pub trait Key: Ord + Clone {
    fn namespace(&self) -> &str {
        ""
    }
}

impl Key for HolderKey {
    fn namespace(&self) -> &str {
        &self.namespace
    }
}

/// A namespace, and what tells things apart in it.
impl<T: Ord + Clone> Key for (Text, T) {
    fn namespace(&self) -> &str {
        &self.0
    }
}

/// Keys that are due at the same time start in their own order. `C` is why a key needs work, and `T` is the clock.
#[derive(Debug)]
pub struct WorkQueue<K, C = (), T = Instant> {
    workers: usize,
    first_backoff: Backoff,
    /// It may have every holder in the cluster, so this and `order` share their keys.
    due: BTreeMap<Arc<K>, T>,
    /// The keys in `due` that are neither `running` nor `parked`.
    order: BTreeSet<(T, Arc<K>)>,
    running: BTreeSet<K>,
    /// How many of those are of each namespace.
    shares: BTreeMap<Text, usize>,
    /// Keys whose time came while their namespace had its share.
    parked: BTreeMap<Text, BTreeSet<(T, Arc<K>)>>,
    backoffs: BTreeMap<K, Backoff>,
    /// Retries that [`Self::sync_all`] found running. They may have missed the change, and run again if they succeed.
    outdated: BTreeMap<K, T>,
    causes: BTreeMap<K, C>,
}

impl<K: Key, C: PartialEq, T: Ord + Copy + Add<Duration, Output = T>> WorkQueue<K, C, T> {
    pub fn new(workers: usize, first_backoff: Backoff) -> Self {
        let (due, order, running, shares, parked, backoffs, outdated, causes) = Default::default();
        Self { workers, first_backoff, due, order, running, shares, parked, backoffs, outdated, causes }
    }

    /// An earlier time stands.
    pub fn add(&mut self, key: K, at: T) {
        let key = match self.due.get_key_value(&key) {
            Some((_, due)) if *due <= at => return,
            Some((key, due)) if self.order.remove(&(*due, key.clone())) || self.running.contains(key) => key.clone(),
            Some(_) => return,
            None => Arc::new(key),
        };
        if !self.running.contains(&key) {
            self.order.insert((at, key.clone()));
        }
        self.due.insert(key, at);
    }

    /// Adds a key after a pause that doubles each time, up to `limit`.
    pub fn back_off(&mut self, key: &K, now: T, limit: Duration) {
        let pause = self.backoffs.entry(key.clone()).or_insert(self.first_backoff).next(limit);
        self.add(key.clone(), now + pause);
    }

    pub fn reset_backoff(&mut self, key: &K) {
        self.backoffs.remove(key);
    }

    pub fn backing_off(&self) -> impl ExactSizeIterator<Item = &K> {
        self.backoffs.keys()
    }

    /// Says which keys need work, and why. One that is new, or has another cause than before, is added afresh.
    pub fn sync(&mut self, wanted: impl IntoIterator<Item = (K, C)>, at: T) {
        let mut before = std::mem::take(&mut self.causes);
        for (key, cause) in wanted {
            if before.remove(&key).as_ref() != Some(&cause) {
                self.reset_backoff(&key);
                self.add(key.clone(), at);
            }
            self.causes.insert(key, cause);
        }
        before.keys().for_each(|key| self.reset_backoff(key));
    }

    /// The same, for when every key is worth another try. Those that are backing off still wait.
    pub fn sync_all(&mut self, wanted: Vec<(K, C)>, at: T) {
        for (key, _) in &wanted {
            if !self.backoffs.contains_key(key) {
                self.add(key.clone(), at);
            } else if self.running.contains(key) {
                self.outdated.insert(key.clone(), at);
            }
        }
        self.sync(wanted, at);
    }

    /// What the last [`Self::sync`] was given. A key that has left may still be started once, and is then not here.
    pub fn causes(&self) -> &BTreeMap<K, C> {
        &self.causes
    }

    /// `None` also while all workers are busy.
    pub fn next(&self) -> Option<T> {
        self.order.first().map(|(at, _)| *at).filter(|_| self.running.len() < self.workers)
    }

    /// A key that is due. It is not given again until it is [`Self::finish`]ed.
    pub fn start(&mut self, now: T) -> Option<K> {
        let key = loop {
            self.next().filter(|at| *at <= now)?;
            let (at, key) = self.order.pop_first()?;
            let share = self.shares.entry(key.namespace().into()).or_default();
            if is_within_share(*share, self.workers - self.running.len()) {
                *share += 1;
                break key;
            }
            self.parked.entry(key.namespace().into()).or_default().insert((at, key));
        };
        self.due.remove(&key);
        self.running.insert((*key).clone());
        Some(Arc::unwrap_or_clone(key))
    }

    pub fn finish(&mut self, key: &K) {
        if let Some(at) = self.outdated.remove(key).filter(|_| !self.backoffs.contains_key(key)) {
            self.add(key.clone(), at);
        }
        self.running.remove(key);
        self.order.extend(self.due.get_key_value(key).map(|(key, at)| (*at, key.clone())));
        if let Some((namespace, share)) = self.shares.remove_entry(key.namespace()).filter(|(_, share)| *share > 1) {
            self.shares.insert(namespace, share - 1);
        }
        if let Some((namespace, mut parked)) = self.parked.remove_entry(key.namespace()) {
            // Two for one, so that the namespace wins back workers that others have left.
            self.order.extend(std::iter::from_fn(|| parked.pop_first()).take(2));
            self.parked.extend((!parked.is_empty()).then_some((namespace, parked)));
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_core::Uptime;

    use super::*;

    const WORKERS: usize = 2048;

    fn queue() -> WorkQueue<(Text, usize), u8, Uptime> {
        WorkQueue::new(WORKERS, Backoff::default())
    }

    fn key(namespace: &str, nth: usize) -> (Text, usize) {
        (namespace.into(), nth)
    }

    #[test]
    fn a_namespace_whose_work_is_stuck_leaves_workers_and_loses_no_key() {
        let mut queue = queue();
        (0..3 * WORKERS).for_each(|nth| queue.add(key("noisy", nth), Uptime(5)));
        queue.add(key("quiet", 0), Uptime(6));
        let mut started = Vec::from_iter(std::iter::from_fn(|| queue.start(Uptime(6))));
        assert_eq!((started.len(), started.last()), (1640, Some(&key("quiet", 0))));
        queue.add(key("noisy", 2 * WORKERS), Uptime(1));
        let mut finished = 0;
        while let Some(key) = started.pop() {
            queue.finish(&key);
            finished += 1;
            started.extend(queue.start(Uptime(6)));
        }
        assert_eq!((finished, queue.due.len(), queue.shares.len()), (3 * WORKERS + 1, 0, 0));
    }

    #[test]
    fn a_namespace_wins_back_the_workers_that_others_have_left_and_keeps_its_order() {
        let mut queue = WorkQueue::<_, (), _>::new(16, Backoff::default());
        (0..12).for_each(|nth| queue.add(key("brief", nth), Uptime(0)));
        (0..100).for_each(|nth| queue.add(key("long", nth), Uptime(1)));
        let (mut waves, mut order) = (Vec::new(), Vec::new());
        for _ in 0..5 {
            let wave = Vec::from_iter(std::iter::from_fn(|| queue.start(Uptime(1))));
            wave.iter().for_each(|key| queue.finish(key));
            let long = Vec::from_iter(wave.into_iter().filter(|key| key.0 == "long").map(|key| key.1));
            waves.push(long.len());
            order.extend(long);
        }
        assert!(waves[0] <= 4 && waves[4] == 13, "{waves:?}");
        assert_eq!(order, Vec::from_iter(0..order.len()));
    }

    #[test]
    fn a_retry_that_a_change_overtakes_runs_again_at_once_only_if_it_succeeds() {
        for (succeeds, next) in [(true, 60), (false, 170)] {
            let (mut queue, web, limit) = (queue(), key("a", 0), Duration::from_secs(1));
            queue.sync_all(vec![(web.clone(), 1)], Uptime(0));
            queue.start(Uptime(0)).unwrap();
            queue.back_off(&web, Uptime(0), limit);
            queue.finish(&web);
            queue.start(Uptime(50)).unwrap();
            queue.sync_all(vec![(web.clone(), 1)], Uptime(60));
            if succeeds {
                queue.reset_backoff(&web)
            } else {
                queue.back_off(&web, Uptime(70), limit)
            }
            queue.finish(&web);
            assert_eq!(queue.next(), Some(Uptime(next)), "{succeeds}");
        }
    }

    #[test]
    fn a_key_that_is_added_while_it_runs_starts_again_once_it_is_finished() {
        let (mut queue, web) = (queue(), key("a", 0));
        queue.add(web.clone(), Uptime(0));
        assert_eq!(queue.start(Uptime(0)), Some(web.clone()));
        [9, 1, 5].into_iter().for_each(|at| queue.add(web.clone(), Uptime(at)));
        assert_eq!(queue.start(Uptime(99)), None);
        queue.finish(&web);
        assert_eq!([0, 1, 99].map(|now| queue.start(Uptime(now)).is_some()), [false, true, false]);
    }

    #[test]
    fn a_back_off_doubles_up_to_its_limit_until_the_cause_changes_or_goes() {
        let (mut queue, web, mut now) = (queue(), key("a", 0), Uptime(0));
        for (cause, pause) in [(Some(1), 0), (Some(1), 50), (Some(1), 100), (Some(1), 150), (Some(2), 0), (Some(2), 50)]
        {
            queue.sync(cause.map(|cause| (web.clone(), cause)), now);
            assert_eq!(queue.next(), Some(Uptime(now.0 + pause)), "{cause:?}");
            now.0 += pause;
            queue.start(now).unwrap();
            queue.back_off(&web, now, Duration::from_millis(150));
            queue.finish(&web);
        }
        assert_eq!(queue.backing_off().len(), 1);
        queue.sync([], now);
        assert_eq!((queue.backing_off().len(), queue.causes().len()), (0, 0));
    }
}
