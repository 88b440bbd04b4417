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
    listed: Mutex<Listed<T>>,
}

/// What the list under way has brought so far. Most of it is known already, and is not held twice.
#[derive(Debug)]
struct Listed<T> {
    changed: BTreeMap<(Text, Text), T>,
    same: Vec<(Text, Text)>,
}

impl<T> Default for Listed<T> {
    fn default() -> Self {
        Self { changed: BTreeMap::new(), same: Vec::new() }
    }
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
                *self.listed.lock() = Listed::default();
                false
            }
            Event::Listed((meta, json)) => {
                match read(meta, json) {
                    Some(item) if state.items.get(&key(meta)) == Some(&item) => self.listed.lock().same.push(key(meta)),
                    item => self.listed.lock().changed.extend(item.map(|item| (key(meta), item))),
                }
                false
            }
            Event::ListEnds(_) => {
                let Listed { mut changed, mut same } = std::mem::take(&mut *self.listed.lock());
                same.sort_unstable();
                state.items.retain(|key, _| same.binary_search(key).is_ok());
                state.items.append(&mut changed);
                state.synced = true;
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

#[cfg(test)]
mod tests {
    use berth_core::Version;

    use super::*;

    #[test]
    fn a_list_takes_effect_at_its_end_and_keeps_what_is_unchanged() {
        let cache = Cache::default();
        let list = |objects: &[(&str, &str)]| {
            cache.observe(Event::ListBegins, |_, _| None);
            for (name, text) in objects {
                let meta = Meta { name: (*name).into(), ..Meta::default() };
                cache.observe(Event::Listed((&meta, text)), |_, text| (!text.is_empty()).then(|| text.to_owned()));
            }
        };
        list(&[("a", "same"), ("b", "old"), ("c", "goes"), ("d", "is left out later")]);
        cache.observe(Event::ListEnds(Version(1)), |_, _| None);
        list(&[("c", "goes")]);
        list(&[("e", "added"), ("a", "same"), ("b", "new"), ("d", "")]);
        assert_eq!(cache.all(), ["same", "old", "goes", "is left out later"]);
        cache.observe(Event::ListEnds(Version(2)), |_, _| None);
        assert_eq!(cache.all(), ["same", "new", "added"]);
    }
}
