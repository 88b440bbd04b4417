//! The real cluster as the engine's world: consistent reads, and reports of what was done.

use std::sync::Arc;
use std::time::Duration;

use berth_api::kinds::{self, ADAPTERS, Adapter};
use berth_cluster::{ApiError, Scope, Subject};
use berth_core::{
    Action, Catalog, Holder, HolderKey, Kind, Labels, Locator, Observed, Origin, Reason, Space, State, StoredEntry,
    Value,
};
use futures::{StreamExt, stream};

use crate::Term;
use crate::engine::World;

/// Reads under way at once, for the holders of one kind in one namespace.
const READERS: usize = 8;

/// An object with more entries is not worth the short cut for newcomers.
const FEW: usize = 64;

/// The kinds of object that hold values for holders of a kind, in the order to read them in.
fn own_adapters(holder: &Kind) -> impl Iterator<Item = &'static Adapter> {
    ADAPTERS.iter().copied().filter(move |adapter| !adapter.holder.is_keeper() && adapter.holder.shared() == *holder)
}

impl Term<'_> {
    async fn get(&self, adapter: &Adapter, key: &HolderKey) -> Result<Option<Observed>, ApiError> {
        let Some(name) = key.name.exact() else { return Ok(None) };
        let json = self.cluster.get(Scope::within(adapter.resource, &key.namespace), name).await?;
        Ok(json.map(|json| adapter.sight(&json)).transpose()?.and_then(|seen| seen.sighting))
    }

    /// Whether the object is new, and has all that was picked for it. It then only confirms, and nothing else bears on that.
    fn is_newcomer(&self, key: &HolderKey, object: &Observed) -> bool {
        let (catalog, namespace) = (self.catalog(), self.namespace(&key.namespace));
        let locator = Locator::new(&catalog, &namespace, key, &[object]);
        let confirms = |line: &StoredEntry<'_>| {
            line.entry.state == State::Pending(Origin::Picked)
                && locator.find(object, &line.value(), &line.entry.slot).is_some()
        };
        if object.holder.kind.is_keeper() {
            return false;
        }
        self.ledger.read(|index| {
            let lines: Vec<_> = index.lines_of(key).collect();
            (1..=FEW).contains(&lines.len()) && lines.iter().all(confirms)
        })
    }

    /// The objects that the holder's name leads to, and whether they are all that needs to be read.
    async fn named(&self, key: HolderKey) -> Result<(Vec<Observed>, bool), ApiError> {
        let mut observations = Vec::new();
        for adapter in own_adapters(&key.kind) {
            observations.extend(self.get(adapter, &key).await?);
            if matches!(&observations[..], [object] if self.is_newcomer(&key, object)) {
                return Ok((observations, true));
            }
        }
        let owner = |object: &Observed| Some((kinds::of(object.unproven_owner()?.0)?, object.counts_as()?));
        if let Some((adapter, owner)) = observations.iter().find_map(owner) {
            observations.extend(self.get(adapter, &owner).await?);
        }
        let is_kept = observations.iter().any(|object| object.holder.kind.is_keeper())
            || self.ledger.read(|index| index.lines_of(&key).any(|line| line.entry.holder.kind.is_keeper()));
        if let Some((keeper, _)) = key.keeper().filter(|_| is_kept)
            && let Some(adapter) = kinds::of(&keeper.kind)
        {
            observations.extend(self.get(adapter, &keeper).await?);
        }
        Ok((observations, false))
    }

    /// Tells why Berth chose a confirmed seat's domain. At admission there was no object yet to tell it of.
    fn explain(&self, value: &Value, holder: &Holder) {
        let Space::Seat { pool, domain } = &value.space else { return };
        let why = self.engine.observations(&holder.key(), |observations| {
            let mut placed = observations.iter().filter_map(|observed| observed.placed.as_deref());
            placed.find(|placed| placed.zone == *domain && !placed.why.is_empty()).map(|placed| placed.why.to_string())
        });
        if let Some((subject, why)) = Subject::holder(holder).zip(why) {
            self.metrics.domains.placed(pool, domain);
            self.events.inform(subject, "Placed", domain, why);
        }
    }

    /// What no name leads to: the objects of nameless holders, and those that count as a holder.
    async fn unnamed(&self, keys: &[HolderKey]) -> Result<Vec<Observed>, ApiError> {
        let Some(HolderKey { kind, namespace, .. }) = keys.first() else { return Ok(Vec::new()) };
        let scope = |adapter: &'static Adapter| (adapter, Scope::within(adapter.resource, namespace));
        let mut lists = Vec::new();
        if keys.iter().any(|key| key.name.exact().is_none()) {
            lists.extend(own_adapters(kind).map(scope));
        }
        for adapter in ADAPTERS {
            let dependents = adapter.counts_as.filter(|relation| relation.owner.holder.shared() == *kind);
            lists.extend(dependents.map(|relation| (adapter, scope(adapter).1.labelled(relation.label))));
        }
        let (mut observations, mut unreadable) = (Vec::new(), None);
        for (adapter, scope) in lists {
            let wanted = |observed: &Observed| keys.iter().any(|key| observed.also_bears_on(key));
            let each = |json: &str| match adapter.sight(json) {
                Ok(seen) => observations.extend(seen.sighting.filter(wanted)),
                Err(error) => unreadable = Some(error),
            };
            self.cluster.list(&scope, each).await?;
        }
        unreadable.map_or(Ok(observations), |error| Err(error.into()))
    }
}

impl World for Term<'_> {
    fn catalog(&self) -> Arc<Catalog> {
        self.caches.pools().catalog.clone()
    }

    fn namespace(&self, name: &str) -> Labels {
        self.caches.namespace(name).unwrap_or_default()
    }

    fn knows(&self, holder: &Kind) -> bool {
        // It takes their owners to tell which objects count as another holder.
        let mut adapters =
            own_adapters(holder).chain(own_adapters(holder).filter_map(|adapter| Some(adapter.counts_as?.owner)));
        own_adapters(holder).next().is_some() && adapters.all(|adapter| self.sources.has_listed(adapter))
    }

    async fn read(&self, keys: &[HolderKey]) -> Vec<Result<Vec<Observed>, ApiError>> {
        let named: Vec<_> = stream::iter(keys.to_vec()).map(|key| self.named(key)).buffered(READERS).collect().await;
        // Objects that count as a holder come last, as values pass to them last.
        let open = keys.iter().zip(&named).filter(|(_, named)| matches!(named, Ok((_, false))));
        let unnamed = self.unnamed(&Vec::from_iter(open.map(|(key, _)| key.clone()))).await;
        let join = |(key, named): (&HolderKey, Result<(Vec<Observed>, bool), ApiError>)| {
            let bears = |observed: &&Observed| observed.also_bears_on(key);
            Ok(named?
                .0
                .into_iter()
                .chain(unnamed.as_ref().map_err(Clone::clone)?.iter().filter(bears).cloned())
                .collect())
        };
        keys.iter().zip(named).map(join).collect()
    }

    fn done(&self, Action { reason, value, entry, .. }: &Action, after: Duration) {
        let (holder, resource) = (&entry.holder, value.space.resource());
        if let Some(counter) = self.metrics.counter(*reason) {
            counter.with_label_values(&[resource]).inc();
        }
        match reason {
            Reason::Confirm | Reason::Rebind => tracing::debug!(%value, %holder, "confirmed"),
            Reason::Note => {}
            Reason::Adopt => tracing::info!(%value, %holder, "adopted"),
            Reason::Release => tracing::info!(%value, %holder, "released"),
            Reason::RollBack => tracing::info!(%value, %holder, "rolled back"),
        }
        if *reason == Reason::Confirm {
            self.metrics.confirmation_delay.with_label_values::<&str>(&[]).observe(after.as_secs_f64());
            self.explain(value, holder);
        }
        if let Some(subject) = Subject::holder(holder).filter(|_| *reason == Reason::RollBack) {
            let message =
                format!("what it was given at admission was never stored, and is free again, starting with {value}");
            self.events.warn(subject, "RolledBack", "", message);
        }
    }

    fn failed(&self, key: &HolderKey, error: &dyn std::error::Error) {
        self.metrics.errors.inc();
        // In an outage every holder fails, every two seconds.
        let count = self.metrics.errors.get();
        if count < 100 || count.is_multiple_of(100) {
            tracing::warn!(holder = %key, %error, "cannot reconcile; retrying");
        }
    }
}
