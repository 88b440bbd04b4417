//! A map of some objects, each reduced to what its reader needs.

use std::collections::BTreeMap;
use std::convert::Infallible;

use berth_api::{Head, Meta};
use berth_core::Text;
use tokio::sync::watch;

use crate::client::{Cluster, Scope};
use crate::watch::{Event, follow};

#[derive(Debug)]
pub struct Mirrored<T> {
    /// By namespace and name.
    pub items: BTreeMap<(Text, Text), T>,
    /// The first list has ended.
    pub synced: bool,
}

impl<T> Mirrored<T> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        self.items.get(&(namespace.into(), name.into()))
    }
}

#[derive(Debug)]
pub struct Mirror<T>(watch::Sender<Mirrored<T>>);

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self(watch::Sender::new(Mirrored { items: BTreeMap::new(), synced: false }))
    }
}

impl<T: PartialEq> Mirror<T> {
    /// Hold the result only briefly, and never across an await.
    pub fn now(&self) -> watch::Ref<'_, Mirrored<T>> {
        self.0.borrow()
    }

    /// Wakes when what was kept of an object changes, not at each event.
    pub fn changes(&self) -> watch::Receiver<Mirrored<T>> {
        self.0.subscribe()
    }

    pub async fn synced(&self) {
        let _ = self.changes().wait_for(|state| state.synced).await;
    }

    /// Keeps the map current. An object for which `read` has no value is left out.
    pub async fn follow(&self, cluster: &Cluster, scope: Scope, read: impl Fn(&Meta, &str) -> Option<T>) -> Infallible {
        let read = |json: &str| {
            let meta = serde_json::from_str::<Head>(json).ok()?.metadata;
            let item = read(&meta, json);
            Some(((meta.namespace, meta.name), item))
        };
        let mut listed = BTreeMap::new();
        follow(cluster, &scope, |event| {
            self.0.send_if_modified(|state| match event.read(read) {
                Some(Event::ListBegins) => {
                    listed.clear();
                    false
                }
                Some(Event::Listed((key, item))) => {
                    listed.extend(item.map(|item| (key, item)));
                    false
                }
                Some(Event::ListEnds(_)) => {
                    *state = Mirrored { items: std::mem::take(&mut listed), synced: true };
                    true
                }
                Some(Event::Applied((key, Some(item)))) => {
                    let changed = state.items.get(&key) != Some(&item);
                    state.items.insert(key, item);
                    changed
                }
                Some(Event::Applied((key, None)) | Event::Deleted((key, _))) => state.items.remove(&key).is_some(),
                None => false,
            });
        })
        .await
    }
}
