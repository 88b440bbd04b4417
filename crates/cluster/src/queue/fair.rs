//! Turns by namespace, so that a tenant with much to do delays only itself.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use berth_core::Text;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// A queue for each namespace, served in turn.
#[derive(Debug)]
pub struct FairQueue<T> {
    queues: BTreeMap<Text, VecDeque<T>>,
    turns: VecDeque<Text>,
    len: usize,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self { queues: BTreeMap::new(), turns: VecDeque::new(), len: 0 }
    }
}

impl<T> FairQueue<T> {
    /// How many items a namespace has, and how many there are in all.
    pub fn count(&self, namespace: &str) -> (usize, usize) {
        (self.queues.get(namespace).map_or(0, VecDeque::len), self.len)
    }

    pub fn push(&mut self, namespace: &Text, item: T) {
        if !self.queues.contains_key(namespace) {
            self.turns.push_back(namespace.clone());
        }
        self.queues.entry(namespace.clone()).or_default().push_back(item);
        self.len += 1;
    }

    /// The first item of the next namespace that `may` have a turn.
    pub fn pop(&mut self, may: impl Fn(&Text) -> bool) -> Option<(Text, T)> {
        let namespace = self.turns.remove(self.turns.iter().position(may)?)?;
        let queue = self.queues.get_mut(&namespace)?;
        let item = queue.pop_front()?;
        self.len -= 1;
        if queue.is_empty() {
            self.queues.remove(&namespace);
        } else {
            self.turns.push_back(namespace.clone());
        }
        Some((namespace, item))
    }
}

/// Lets each namespace do only so many things at once. The rest wait in order.
#[derive(Debug)]
pub struct NamespaceLimit {
    width: usize,
    semaphores: Mutex<BTreeMap<Text, Arc<Semaphore>>>,
    total: Semaphore,
}

/// One of a namespace's places, or a place in the line for one.
pub struct Permit<'a> {
    semaphores: &'a NamespaceLimit,
    namespace: Text,
    semaphore: Option<Arc<Semaphore>>,
    permit: Option<OwnedSemaphorePermit>,
    of_total: Option<SemaphorePermit<'a>>,
}

impl NamespaceLimit {
    pub fn new(width: usize) -> Self {
        Self { width, semaphores: Mutex::default(), total: Semaphore::new(Semaphore::MAX_PERMITS) }
    }

    /// Also limits all namespaces together.
    pub fn of_total(self, total: usize) -> Self {
        Self { total: Semaphore::new(total), ..self }
    }

    pub async fn enter(&self, namespace: &Text) -> Permit<'_> {
        let new = || Arc::new(Semaphore::new(self.width));
        let semaphore = self.semaphores.lock().entry(namespace.clone()).or_insert_with(new).clone();
        let mut permit = Permit {
            semaphores: self,
            namespace: namespace.clone(),
            semaphore: Some(semaphore.clone()),
            permit: None,
            of_total: None,
        };
        permit.permit = semaphore.acquire_owned().await.ok();
        permit.of_total = self.total.acquire().await.ok();
        permit
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut semaphores = self.semaphores.semaphores.lock();
        (self.semaphore, self.permit) = (None, None);
        if semaphores.get(&self.namespace).is_some_and(|semaphore| Arc::strong_count(semaphore) == 1) {
            semaphores.remove(&self.namespace);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_namespace_with_a_long_queue_delays_another_by_one_item() {
        let mut queue = FairQueue::default();
        for (namespace, item) in [("noisy", 1), ("noisy", 2), ("noisy", 3), ("quiet", 4), ("held", 5)] {
            queue.push(&namespace.into(), item);
        }
        assert_eq!(queue.count("noisy"), (3, 5));
        let served = std::iter::from_fn(|| queue.pop(|namespace| namespace != "held")).map(|(_, item)| item);
        assert_eq!((Vec::from_iter(served), queue.count("noisy")), (vec![1, 4, 2, 3], (0, 1)));
    }

    #[test]
    fn a_namespace_at_its_limit_holds_up_no_other_and_is_forgotten_once_empty() {
        let semaphores = NamespaceLimit::new(2);
        let turns = ["noisy", "noisy", "noisy", "quiet"].map(|name| semaphores.enter(&name.into()).now_or_never());
        assert_eq!(turns.each_ref().map(Option::is_some), [true, true, false, true]);
        drop(turns);
        assert!(semaphores.semaphores.lock().is_empty());
    }

    #[test]
    fn many_namespaces_together_stay_within_the_total() {
        let limit = NamespaceLimit::new(2).of_total(3);
        let turns = ["a", "a", "a", "b", "c"].map(|name| limit.enter(&name.into()).now_or_never());
        assert_eq!(turns.each_ref().map(Option::is_some), [true, true, false, true, false]);
        drop(turns);
        assert!(limit.enter(&"c".into()).now_or_never().is_some());
    }
}
