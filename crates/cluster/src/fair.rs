//! Turns by namespace, so that a tenant with much to do delays only itself.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use berth_core::Text;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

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
}

/// A place in a lane, or in the line for one.
pub struct Permit<'a> {
    semaphores: &'a NamespaceLimit,
    namespace: Text,
    semaphore: Option<Arc<Semaphore>>,
    permit: Option<OwnedSemaphorePermit>,
}

impl NamespaceLimit {
    pub fn new(width: usize) -> Self {
        Self { width, semaphores: Mutex::default() }
    }

    pub async fn enter(&self, namespace: &Text) -> Permit<'_> {
        let new = || Arc::new(Semaphore::new(self.width));
        let semaphore = self.semaphores.lock().entry(namespace.clone()).or_insert_with(new).clone();
        let mut permit =
            Permit { semaphores: self, namespace: namespace.clone(), semaphore: Some(semaphore.clone()), permit: None };
        permit.permit = semaphore.acquire_owned().await.ok();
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

/// The calls of one namespace may take this long in a round, added up. Several run at once, so it is a second or two.
const ROUND_SHARE: Duration = Duration::from_secs(16);

/// One round of a loop over all objects of a kind. What is past a namespace's share waits for the next.
#[derive(Debug, Default)]
pub struct Round(Mutex<BTreeMap<Text, Duration>>);

impl Round {
    /// `None` if the work is put off. Work that waits for nothing costs nothing.
    pub async fn run<T>(&self, namespace: &Text, work: impl Future<Output = T>) -> Option<T> {
        if self.0.lock().get(namespace).is_some_and(|spent| *spent >= ROUND_SHARE) {
            return None;
        }
        let (began, mut work) = (Instant::now(), pin!(work));
        if let Poll::Ready(result) = futures::poll!(&mut work) {
            return Some(result);
        }
        let result = work.await;
        *self.0.lock().entry(namespace.clone()).or_default() += began.elapsed();
        Some(result)
    }

    /// How long the next round can wait, if otherwise it could wait for `limit`.
    pub fn pause(&self, limit: Duration) -> Duration {
        if self.0.lock().values().any(|spent| *spent >= ROUND_SHARE) { Duration::ZERO } else { limit }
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

    #[tokio::test(start_paused = true)]
    async fn a_round_puts_off_only_the_namespace_that_has_had_its_share() {
        let (round, mut done) = (Round::default(), Vec::new());
        assert_eq!(round.pause(ROUND_SHARE), ROUND_SHARE);
        for namespace in ["noisy", "noisy", "noisy", "quiet"] {
            done.push(
                round.run(&namespace.into(), async { tokio::time::sleep(ROUND_SHARE / 2).await }).await.is_some(),
            );
        }
        assert_eq!((done, round.pause(ROUND_SHARE)), (vec![true, true, false, true], Duration::ZERO));
    }

    #[test]
    fn a_full_lane_holds_up_no_other_and_is_forgotten_once_empty() {
        let semaphores = NamespaceLimit::new(2);
        let turns = ["noisy", "noisy", "noisy", "quiet"].map(|name| semaphores.enter(&name.into()).now_or_never());
        assert_eq!(turns.each_ref().map(Option::is_some), [true, true, false, true]);
        drop(turns);
        assert!(semaphores.semaphores.lock().is_empty());
    }
}
