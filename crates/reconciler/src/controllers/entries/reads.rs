//! Consistent reads of all that bears on some holders.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::kinds::{self, ADAPTERS, Adapter};
use berth_cluster::{ApiError, Scope};
use berth_core::{HolderKey, Kind, Locator, Observed, Origin, State, StoredEntry};
use futures::{StreamExt, TryStreamExt, stream};

use super::Entries;
use crate::engine::World;

/// Reads under way at once, for the holders of one kind in one namespace.
const READERS: usize = 8;

/// An object with more entries is not worth the short cut of `only_confirms`.
const FEW: usize = 64;
/// From this many new objects on, it costs less to ask how far the watch must get than to read each.
const MANY: usize = 4;
/// The watch gets that far only with one more event, which may not come. A new entry's confirmation would wait about
/// this long for its Block anyway.
const CATCH_UP: Duration = Duration::from_millis(200);

/// The kinds of object that hold values for holders of a kind, in the order to read them in.
pub(super) fn adapters_of(holder: &Kind) -> impl Iterator<Item = &'static Adapter> {
    ADAPTERS.iter().copied().filter(move |adapter| !adapter.holder.is_keeper() && adapter.holder.shared() == *holder)
}

impl Entries<'_> {
    pub(super) async fn read_holders(&self, keys: &[HolderKey]) -> Vec<Result<Vec<Observed>, ApiError>> {
        let mut watched = self.read_from_watch(keys).await.unwrap_or_default();
        let read = async |(key, object): (HolderKey, Option<Observed>)| match object {
            Some(object) => Ok((vec![object], true)),
            None => self.read_by_name(key).await,
        };
        let all = Vec::from_iter(keys.iter().map(|key| (key.clone(), watched.remove(key))));
        let named: Vec<_> = stream::iter(all).map(read).buffered(READERS).collect().await;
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

    /// A holder's object of one kind, as the watch has it.
    fn cached(&self, adapter: &Adapter, key: &HolderKey) -> Option<Observed> {
        let is_it = |object: &&&Observed| object.kind == adapter.holder && object.key() == *key;
        self.engine.observations(key, |all| all.iter().find(is_it).map(|object| (*object).clone()))
    }

    /// The objects that only confirm. Once the watch has reached the version that was the latest at some time, it is as
    /// good as a read made then.
    async fn read_from_watch(&self, keys: &[HolderKey]) -> Option<BTreeMap<HolderKey, Observed>> {
        let adapter = adapters_of(&keys.first()?.kind).next()?;
        let confirming = || {
            let cached = keys.iter().filter_map(|key| Some((key.clone(), self.cached(adapter, key)?)));
            cached.filter(|(key, object)| self.only_confirms(key, object))
        };
        confirming().nth(MANY - 1)?;
        let before = self.listings.reached(adapter)?;
        // A watch that is ahead of the present is from before a restore of etcd.
        let present =
            self.cluster.present_version(&adapter.resource.into()).await.ok().filter(|present| *present >= before)?;
        tokio::time::timeout(CATCH_UP, self.listings.await_version(adapter, present)).await.ok()?;
        Some(confirming().collect())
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
            let nameless =
                object.nameless_key().filter(|_| object.counts_as().is_none() && object.carried.len() <= FEW);
            let values = object.carried.iter().filter(|_| nameless.is_some()).filter_map(|held| locator.value(held));
            let given = values.flat_map(|value| index.holding(&value));
            let given = given.filter(|line| nameless.as_ref() == Some(&line.entry.holder.key()));
            let lines: Vec<_> = index.lines_of(key).chain(given).collect();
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
        let scope = |adapter: &Adapter| Scope::within(adapter.resource, namespace).without(adapter.finished);
        let mut observations = Vec::new();
        if keys.iter().any(|key| key.name.exact().is_none()) {
            for adapter in adapters_of(kind) {
                observations.extend(self.search(adapter, scope(adapter), keys).await?);
            }
        }
        for adapter in ADAPTERS {
            if let Some(relation) = adapter.counts_as.filter(|relation| relation.owner.holder.shared() == *kind) {
                observations.extend(self.search(adapter, scope(adapter).labelled(relation.label), keys).await?);
            }
        }
        Ok(observations)
    }

    /// The objects that may bear on these holders. Only metadata is listed. Where that is not enough, the object comes
    /// from the watch if that has the same version, and is read otherwise.
    async fn search(&self, adapter: &Adapter, scope: Scope, keys: &[HolderKey]) -> Result<Vec<Observed>, ApiError> {
        let (mut heads, mut unreadable) = (Vec::new(), None);
        let each = |json: &str| match adapter.parse(json) {
            Ok(seen) => heads.extend(seen.sighting.filter(|head| keys.iter().any(|key| head.may_bear_on(key)))),
            Err(error) => unreadable = Some(error),
        };
        self.cluster.list(&scope.metadata_only(), each).await?;
        unreadable.map_or(Ok(()), Err)?;
        let has_seat = |key: &HolderKey| {
            keys.contains(key)
                && self.ledger.read(|index| index.lines_of(key).any(|line| line.id.space.domain().is_some()))
        };
        let read = async |head: Observed| {
            if adapter.is_in_metadata && ![head.counts_as(), head.nameless_key()].iter().flatten().any(has_seat) {
                return Ok(head);
            }
            // The watch may have left out the zone of an object that counts as another.
            let is_whole = |cached: &Observed| {
                cached.counts_as().is_none() && (&cached.uid, cached.version) == (&head.uid, head.version)
            };
            match self.cached(adapter, &head.key()).filter(is_whole) {
                Some(cached) => Ok(cached),
                None => Ok(self.get(adapter, &head.key()).await?.unwrap_or(head)),
            }
        };
        stream::iter(heads).map(read).buffered(READERS).try_collect().await
    }
}
