//! How full a pool is.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Addresses, Catalog, Domains, Index, Pool, PoolKey, StoredEntry, Text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// How many values the pool can give. `None` if there is no limit.
    pub size: Option<u128>,
    /// How many it can still pick, so neither held, `requestOnly`, in a damaged Block nor in a cordoned domain.
    pub free: Option<u128>,
    pub pending: u64,
    pub bound: u64,
    /// Held values that came from the pool, and that it could not give now.
    pub outside: u64,
}

impl Usage {
    fn count(&mut self, bound: bool) {
        *(if bound { &mut self.bound } else { &mut self.pending }) += 1;
    }

    /// That of a pool that is unknown or invalid.
    pub const NONE: Self = Self { size: Some(0), free: Some(0), pending: 0, bound: 0, outside: 0 };

    /// That of each usable pool.
    pub fn of_all(catalog: &Catalog, index: &Index) -> BTreeMap<PoolKey, Self> {
        let addresses = catalog.addresses().map(|pool| (pool.key.clone(), Self::inside(pool, index)));
        let domains = catalog.domains.iter().map(|pool| (pool.key.clone(), Self::of_domains(pool, index)));
        let mut all = BTreeMap::from_iter(addresses.chain(domains));
        for (key, _) in BTreeSet::from_iter(catalog.left_outside(index).map(|(key, line)| (key, line.entry.number))) {
            all.entry(key.clone()).or_default().outside += 1;
        }
        all
    }

    /// That of one pool, but for `outside`. It reads only the Blocks between the pool's ends.
    pub(crate) fn inside(pool: &Pool<Addresses>, index: &Index) -> Self {
        let Addresses { space, givable, pickable, .. } = &pool.gives;
        let mut usage = Self { size: Some(givable.size()), ..Self::default() };
        let (mut lines, mut picked) = (index.lines_around(space, &givable.span()).peekable(), 0);
        while let Some(StoredEntry { entry, .. }) = lines.next() {
            let mut bound = entry.is_bound();
            while let Some(twin) = lines.next_if(|next| next.entry.number == entry.number) {
                bound |= twin.entry.is_bound();
            }
            if givable.contains(entry.number) {
                usage.count(bound);
                picked += u128::from(pickable.contains(entry.number));
            }
        }
        let unusable: u128 = index.unusable(space, pickable).map(|(_, count)| count).sum();
        Self { free: Some(pickable.size() - picked - unusable), ..usage }
    }

    /// How many values of each pool a namespace holds, as its quota counts them.
    pub fn of_namespace(namespace: &str, catalog: &Catalog, index: &Index) -> BTreeMap<PoolKey, usize> {
        let mut held = BTreeMap::from_iter(catalog.addresses().map(|pool| (pool.key.clone(), 0)));
        for value in BTreeSet::from_iter(index.lines_within(namespace).map(|line| line.value())) {
            catalog.covering(&value).for_each(|pool| *held.entry(pool.key.clone()).or_default() += 1);
        }
        held
    }

    /// What keeps a pool from picking values that nobody is known to hold.
    pub fn damage(pool: &Pool<Addresses>, index: &Index) -> Option<String> {
        let unusable: Vec<_> = index.unusable(&pool.gives.space, &pool.gives.pickable).collect();
        let (first, count) = (unusable.first()?.0.name(), unusable.iter().map(|(_, count)| count).sum::<u128>());
        let more = if unusable.len() > 1 { format!(" and {} more", unusable.len() - 1) } else { String::new() };
        Some(format!("{count} values count as taken, since Berth cannot read or extend the Block {first}{more}"))
    }

    /// The usage of each domain that the pool lists or has seats in.
    pub fn by_domain(pool: &Pool<Domains>, index: &Index) -> Vec<(Text, Self)> {
        let mut names: Vec<&Text> = pool.gives.listed.iter().map(|domain| &domain.name).collect();
        let mut known: BTreeSet<_> = names.iter().copied().collect();
        let seated =
            index.blocks().filter_map(|(id, ..)| id.space.domain().filter(|name| id.space == pool.space(name)));
        names.extend(seated.filter(|name| known.insert(name)));
        let of = |name: &Text| {
            let mut usage = Self::default();
            index.lines_in(&pool.space(name)).for_each(|line| usage.count(line.entry.is_bound()));
            let held = usage.pending + usage.bound;
            if !pool.counts(name) {
                return Self { size: Some(0), free: Some(0), outside: held, ..Self::default() };
            }
            let size = pool.capacity(name).map(u128::from);
            let cordoned = pool.gives.listed.iter().any(|domain| domain.name == *name && domain.cordoned);
            let free = if cordoned { Some(0) } else { size.map(|size| size.saturating_sub(held.into())) };
            Self { size, free, ..usage }
        };
        names.into_iter().map(|name| (name.clone(), of(name))).collect()
    }

    fn of_domains(pool: &Pool<Domains>, index: &Index) -> Self {
        let sum = |a: Option<u128>, b: Option<u128>| Some(a? + b?);
        let limited = Some(0).filter(|_| !pool.gives.listed.is_empty());
        let start = Self { size: limited, free: limited, ..Self::default() };
        Self::by_domain(pool, index).into_iter().fold(start, |all, (_, one)| Self {
            size: sum(all.size, one.size),
            free: sum(all.free, one.free),
            pending: all.pending + one.pending,
            bound: all.bound + one.bound,
            outside: all.outside + one.outside,
        })
    }
}

impl Catalog {
    /// The entries that came from a pool which could not give their values now, each with that pool.
    pub(super) fn left_outside<'a>(&'a self, index: &'a Index) -> impl Iterator<Item = (&'a PoolKey, StoredEntry<'a>)> {
        let pools = BTreeMap::from_iter(self.addresses().map(|pool| ((&pool.key.name, &pool.gives.space), pool)));
        // Neighbours mostly came from one pool.
        let mut last = None;
        index.lines().filter_map(move |line| {
            let origin = (&line.entry.pool, &line.id.space);
            last.take_if(|(known, _)| *known != origin);
            let pool = last.get_or_insert_with(|| (origin, pools.get(&origin).copied())).1?;
            (!pool.gives.givable.contains(line.entry.number)).then_some((&pool.key, line))
        })
    }
}
