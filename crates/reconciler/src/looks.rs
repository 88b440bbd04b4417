//! When to look at an object: at once when what it should show changes, and then with a back-off until it settles.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::Meta;
use berth_cluster::{ApiError, Backoff, Round};
use berth_core::Text;
use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::Term;

const AT_ONCE: usize = 8;
/// The first pause is 0.8 s.
const START: Backoff = Backoff { failures: 4 };
const AFTER_ERROR: Duration = Duration::from_secs(10);

/// A namespace and a name.
pub(crate) type Key = (Text, Text);

struct Look<T> {
    cause: T,
    next: Option<Instant>,
    /// It was due, and its namespace had had its share.
    put_off: bool,
    backoff: Backoff,
}

pub(crate) struct Looks<T>(BTreeMap<Key, Look<T>>);

impl<T: PartialEq> Looks<T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// The objects that the last call of [`Self::take`] was given.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.keys()
    }

    /// Takes each object with its cause and whether it is unsettled, and looks at those that are due. Forgets the rest.
    /// Returns the time until the next is due.
    pub async fn take(
        &mut self,
        term: &Term<'_>,
        step: &str,
        objects: Vec<(Key, T, bool)>,
        look: impl AsyncFn(&Key) -> Result<(), ApiError>,
    ) -> Duration {
        let (mut before, mut due) = (std::mem::take(&mut self.0), Vec::new());
        for (key, cause, unsettled) in objects {
            match before.remove(&key).filter(|known| known.cause == cause) {
                Some(known) if known.put_off => due.push((key, cause, known.backoff)),
                Some(known) if !unsettled => drop(self.0.insert(key, Look { next: None, backoff: START, ..known })),
                Some(known) if known.next.is_some_and(|next| Instant::now() < next) => drop(self.0.insert(key, known)),
                known => due.push((key, cause, known.map_or(START, |known| known.backoff))),
            }
        }
        let round = Round::default();
        let one = async |(key, cause, mut backoff): (Key, T, Backoff)| {
            let meta = Meta { namespace: key.0.clone(), name: key.1.clone(), ..Meta::default() };
            let Some(result) = round.run(&key.0, look(&key)).await else {
                return (key, Look { cause, next: None, put_off: true, backoff });
            };
            let failed = term.should_retry(step, &meta, result);
            let next = Some(Instant::now() + backoff.next(if failed { AFTER_ERROR } else { term.options.resync }));
            (key, Look { cause, next, put_off: false, backoff })
        };
        self.0.extend(stream::iter(due).map(one).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await);
        let next = self.0.values().filter_map(|look| look.next).min();
        round.pause(next.map_or(term.options.resync, |next| next.saturating_duration_since(Instant::now())))
    }
}
