//! Consistent reads of all that bears on some holders.

use berth_api::kinds::{self, ADAPTERS, Adapter};
use berth_cluster::{ApiError, Scope};
use berth_core::{HolderKey, Kind, Locator, Observed, Origin, State, StoredEntry};
use futures::{StreamExt, stream};

use super::Entries;
use crate::engine::World;

/// Reads under way at once, for the holders of one kind in one namespace.
const READERS: usize = 8;

/// An object with more entries is not worth the short cut of `only_confirms`.
const FEW: usize = 64;

/// The kinds of object that hold values for holders of a kind, in the order to read them in.
pub(super) fn adapters_of(holder: &Kind) -> impl Iterator<Item = &'static Adapter> {
    ADAPTERS.iter().copied().filter(move |adapter| !adapter.holder.is_keeper() && adapter.holder.shared() == *holder)
}

impl Entries<'_> {
    pub(super) async fn read_holders(&self, keys: &[HolderKey]) -> Vec<Result<Vec<Observed>, ApiError>> {
        let named: Vec<_> =
            stream::iter(keys.to_vec()).map(|key| self.read_by_name(key)).buffered(READERS).collect().await;
        // Objects that count as a holder come last, as values pass to them last.
        let open = keys.iter().zip(&named).filter(|(_, named)| matches!(named, Ok((_, false))));
        let listed = self.read_by_list(&Vec::from_iter(open.map(|(key, _)| key.clone()))).await;
        let join = |(key, named): (&HolderKey, Result<(Vec<Observed>, bool), ApiError>)| {
            let bears = |observed: &&Observed| observed.also_bears_on(key);
            Ok(named?
                .0
                .into_iter()
                .chain(listed.as_ref().map_err(Clone::clone)?.iter().filter(bears).cloned())
                .collect())
        };
        keys.iter().zip(named).map(join).collect()
    }

    async fn get(&self, adapter: &Adapter, key: &HolderKey) -> Result<Option<Observed>, ApiError> {
        let Some(name) = key.name.exact() else { return Ok(None) };
        let json = self.cluster.get(Scope::within(adapter.resource, &key.namespace), name).await?;
        Ok(json.map(|json| adapter.parse(&json)).transpose()?.and_then(|seen| seen.sighting))
    }

    /// Whether the object is new, and has all that was picked for it. It then only confirms, and nothing else bears on
    /// that.
    fn only_confirms(&self, key: &HolderKey, object: &Observed) -> bool {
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
    async fn read_by_name(&self, key: HolderKey) -> Result<(Vec<Observed>, bool), ApiError> {
        let mut observations = Vec::new();
        for adapter in adapters_of(&key.kind) {
            observations.extend(self.get(adapter, &key).await?);
            if matches!(&observations[..], [object] if self.only_confirms(&key, object)) {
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

    /// What no name leads to: the objects of nameless holders, and those that count as a holder.
    async fn read_by_list(&self, keys: &[HolderKey]) -> Result<Vec<Observed>, ApiError> {
        let Some(HolderKey { kind, namespace, .. }) = keys.first() else { return Ok(Vec::new()) };
        let scope = |adapter: &'static Adapter| (adapter, Scope::within(adapter.resource, namespace));
        let mut lists = Vec::new();
        if keys.iter().any(|key| key.name.exact().is_none()) {
            lists.extend(adapters_of(kind).map(scope));
        }
        for adapter in ADAPTERS {
            let dependents = adapter.counts_as.filter(|relation| relation.owner.holder.shared() == *kind);
            lists.extend(dependents.map(|relation| (adapter, scope(adapter).1.labelled(relation.label))));
        }
        let (mut observations, mut unreadable) = (Vec::new(), None);
        for (adapter, scope) in lists {
            let wanted = |observed: &Observed| keys.iter().any(|key| observed.also_bears_on(key));
            let each = |json: &str| match adapter.parse(json) {
                Ok(seen) => observations.extend(seen.sighting.filter(wanted)),
                Err(error) => unreadable = Some(error),
            };
            self.cluster.list(&scope, each).await?;
        }
        unreadable.map_or(Ok(observations), |error| Err(error.into()))
    }
}
