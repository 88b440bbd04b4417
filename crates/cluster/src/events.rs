//! Kubernetes Events. They are advice, so none ever waits for the API server, and in a flood most are dropped.
//! Namespaces take turns, so those that are dropped are the flood's own.
//!
//! kube-runtime's recorder makes its caller wait, and has no limit on its rate.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use berth_api::crds::pools;
use berth_api::{Meta, Resource, kinds};
use berth_core::limits::is_within_share;
use berth_core::{Holder, Name, PoolKey, Text, escape};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::{Cluster, FairQueue, Scope};

const QUEUE: usize = 1024;
const PACE: Duration = Duration::from_millis(20);
/// An object gets one Event of a reason and topic in this time.
const QUIET: Duration = Duration::from_secs(60);

/// The object that an Event is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub resource: Resource,
    pub namespace: Text,
    pub name: Text,
    pub uid: Option<Text>,
}

impl Subject {
    pub fn of(resource: Resource, meta: &Meta) -> Self {
        Self { resource, namespace: meta.namespace.clone(), name: meta.name.clone(), uid: Some(meta.uid.clone()) }
    }

    pub fn pool(key: &PoolKey, uid: Option<Text>) -> Self {
        Self { resource: pools::resource(key.kind), namespace: Text::default(), name: key.name.clone(), uid }
    }

    /// `None` for a kind that this version does not know.
    pub fn holder(holder: &Holder) -> Option<Self> {
        let name = match &holder.name {
            Name::Exact(name) => name.clone(),
            Name::Prefix(prefix) => prefix.trim_end_matches(['-', '.']).into(),
        };
        Some(Self {
            resource: kinds::resource_of(&holder.kind)?,
            namespace: holder.namespace.clone(),
            name,
            uid: holder.uid.clone(),
        })
    }
}

struct Note {
    subject: Subject,
    kind: &'static str,
    reason: &'static str,
    message: String,
}

#[derive(Default)]
struct Queue {
    notes: FairQueue<Note>,
    recent: BTreeMap<(Subject, &'static str, String), Instant>,
}

#[derive(Default)]
pub struct Events {
    queue: Mutex<Queue>,
    wake: Notify,
}

impl Events {
    /// `topic` tells apart Events of one reason that are each worth having, such as those about different values.
    pub fn warn(&self, subject: Subject, reason: &'static str, topic: &str, message: String) {
        self.push(Note { subject, kind: "Warning", reason, message }, topic);
    }

    pub fn inform(&self, subject: Subject, reason: &'static str, topic: &str, message: String) {
        self.push(Note { subject, kind: "Normal", reason, message }, topic);
    }

    fn push(&self, note: Note, topic: &str) {
        let (mut queue, now) = (self.queue.lock(), Instant::now());
        let key = (note.subject.clone(), note.reason, topic.to_owned());
        let (queued, all) = queue.notes.count(&note.subject.namespace);
        if !is_within_share(queued, QUEUE - all) || queue.recent.get(&key).is_some_and(|sent| *sent + QUIET > now) {
            return;
        }
        if queue.recent.len() >= 8 * QUEUE {
            queue.recent.retain(|_, sent| *sent + QUIET > now);
        }
        queue.recent.insert(key, now);
        queue.notes.push(&note.subject.namespace.clone(), note);
        self.wake.notify_one();
    }

    pub async fn send(&self, cluster: &Cluster, component: &str) -> Infallible {
        loop {
            let next = self.queue.lock().notes.pop(|_| true);
            let Some((_, Note { subject, kind, reason, message })) = next else {
                self.wake.notified().await;
                continue;
            };
            let Subject { resource, namespace, name, uid } = &subject;
            let version = cluster.version(*resource).await.unwrap_or_else(|_| "v1".into());
            let now = berth_api::now();
            let event = json!({
                "metadata": {"generateName": format!("{}.", name.chars().take(200).collect::<String>().trim_end_matches(['-', '.']))},
                "involvedObject": {
                    "apiVersion": resource.api_version(&version), "kind": resource.kind,
                    "namespace": namespace, "name": name, "uid": uid,
                },
                "type": kind, "reason": reason, "message": escape(&message).chars().take(1024).collect::<String>(),
                "source": {"component": component}, "firstTimestamp": now, "lastTimestamp": now, "count": 1,
            });
            let scope = Scope::within(Resource::EVENT, if namespace.is_empty() { "default" } else { namespace });
            if let Err(error) = cluster.create(scope, &event).await {
                tracing::warn!(reason, %error, "cannot record an Event");
            }
            tokio::time::sleep(PACE).await;
        }
    }
}
