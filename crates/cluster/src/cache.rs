//! A map of some objects, each reduced to what its reader needs.
//!
//! kube-runtime's reflector keeps whole objects.

use std::collections::BTreeMap;
use std::convert::Infallible;

use berth_api::{Head, Meta};
use berth_core::Text;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Cluster, Event, Scope, follow};

#[derive(Debug)]
pub struct CacheState<T> {
    /// By namespace and name.
    pub items: BTreeMap<(Text, Text), T>,
    /// The first list has ended.
    pub synced: bool,
}

impl<T> CacheState<T> {
    pub fn within(&self, namespace: &Text) -> impl Iterator<Item = &T> {
        self.items
            .range((namespace.clone(), Text::default())..)
            .take_while(move |((other, _), _)| other == namespace)
            .map(|(_, item)| item)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        self.items.get(&(namespace.into(), name.into()))
    }
}

#[derive(Debug)]
pub struct Cache<T> {
    state: watch::Sender<CacheState<T>>,
    /// What the list under way has brought so far.
    listed: Mutex<BTreeMap<(Text, Text), T>>,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self {
            state: watch::Sender::new(CacheState { items: BTreeMap::new(), synced: false }),
            listed: Mutex::default(),
        }
    }
}

impl<T: PartialEq> Cache<T> {
    /// Hold the result only briefly, and never across an await.
    pub fn now(&self) -> watch::Ref<'_, CacheState<T>> {
        self.state.borrow()
    }

    /// A copy of all that is kept.
    pub fn all(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.now().items.values().cloned().collect()
    }

    /// Wakes when what was kept of an object changes, not at each event.
    pub fn changes(&self) -> watch::Receiver<CacheState<T>> {
        self.state.subscribe()
    }

    pub async fn synced(&self) {
        let _ = self.changes().wait_for(|state| state.synced).await;
    }

    /// Takes in one event. An object for which `read` has no value is left out.
    pub fn observe(&self, event: Event<(&Meta, &str)>, read: impl Fn(&Meta, &str) -> Option<T>) {
        let key = |meta: &Meta| (meta.namespace.clone(), meta.name.clone());
        self.state.send_if_modified(|state| match event {
            Event::ListBegins => {
                self.listed.lock().clear();
                false
            }
            Event::Listed((meta, json)) => {
                self.listed.lock().extend(read(meta, json).map(|item| (key(meta), item)));
                false
            }
            Event::ListEnds(_) => {
                *state = CacheState { items: std::mem::take(&mut self.listed.lock()), synced: true };
                true
            }
            Event::Applied((meta, json)) => match read(meta, json) {
                Some(item) if state.items.get(&key(meta)) == Some(&item) => false,
                Some(item) => {
                    state.items.insert(key(meta), item);
                    true
                }
                None => state.items.remove(&key(meta)).is_some(),
            },
            Event::Deleted((meta, _)) => state.items.remove(&key(meta)).is_some(),
        });
    }

    /// Keeps the map current, with a watch of its own.
    pub async fn follow(&self, cluster: &Cluster, scope: Scope, read: impl Fn(&Meta, &str) -> Option<T>) -> Infallible {
        let sink = |event: Event<&str>| {
            if let Some(event) = event.read(|json| Some((serde_json::from_str::<Head>(json).ok()?.metadata, json))) {
                self.observe(event.view(|(meta, json)| (meta, *json)), &read);
            }
        };
        follow(cluster, &scope, sink).await
    }
}
