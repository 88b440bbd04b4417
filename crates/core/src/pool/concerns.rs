//! What is allowed in a pool, and probably not what was meant. Its warnings and its condition both come from here.

use std::collections::BTreeSet;

use crate::{Addresses, Catalog, Domains, Index, Pool, Space, Text, Values, Why, closest, quote, some_of};

/// The start of a set, and its size.
fn shown(space: &Space, values: &Values) -> Option<String> {
    let range = values.ranges().next()?;
    let (first, last) = (space.show(*range.start()), space.show(*range.end()));
    let more = values.size() - crate::size(range);
    let range = if first == last { first } else { format!("{first}-{last}") };
    Some(if more == 0 { range } else { format!("{range} and {more} more") })
}

/// What one pool picks and another keeps back. A range that is cut out for some workloads is no mistake.
fn overreach(giver: &Pool<Addresses>, keeper: &Pool<Addresses>) -> Option<Why> {
    let (gives, keeps) = (&giver.gives, &keeper.gives);
    let is_narrow = || {
        let is_opt_in = gives.family().is_some() && gives.networks.is_empty() && !keeps.networks.is_empty();
        is_opt_in || gives.domain.is_some() || !giver.namespaces.0.is_empty() || !giver.selector.0.is_empty()
    };
    if keeps.excluded.is_empty()
        || gives.space != keeps.space
        || giver.key == keeper.key
        || is_narrow() && gives.givable.without(&keeps.excluded).is_empty()
    {
        return None;
    }
    let (values, giver, keeper) = (shown(&gives.space, &keeps.excluded.and(&gives.givable))?, &giver.key, &keeper.key);
    let remedy = "an exclusion holds only in its own pool, so put it in both";
    Some(Why::new("GivesExcluded", format!("{giver} gives {values}, which {keeper} excludes; {remedy}")))
}

fn gives_nothing(why: &str) -> Why {
    Why::new("GivesNothing", format!("it can give nothing, since {why}"))
}

impl Addresses {
    /// Why it has no value to give, if it has none.
    pub(crate) fn emptiness(&self) -> Option<&'static str> {
        self.givable.is_empty().then_some(match self.excluded.is_empty() {
            true => "each of its values is a gateway, a router or a DNS server",
            false => "spec.exclude covers all of spec.ranges",
        })
    }
}

impl Pool<Addresses> {
    /// The gravest first.
    pub fn concerns(&self, catalog: &Catalog) -> Vec<Why> {
        let closed = (self.gives.max_per_namespace == Some(0)).then_some("spec.maxPerNamespace is 0");
        let nothing = self.gives.emptiness().or(closed).or(self.contradiction());
        let overreaching = catalog.addresses().filter_map(|other| overreach(self, other));
        nothing.map(gives_nothing).into_iter().chain(overreaching.take(8)).collect()
    }

    /// The other pools that give what this one excludes.
    pub fn overruled_by(&self, catalog: &Catalog) -> Vec<Why> {
        catalog.addresses().filter_map(|other| overreach(other, self)).take(8).collect()
    }

    /// The held values that `before` gave and that no pool gives once this version of it is in the catalog.
    pub fn leaves_outside(&self, before: &Self, catalog: &Catalog, index: &Index) -> Option<Why> {
        let (space, lost) = (&before.gives.space, before.gives.givable.without(&self.gives.givable));
        let others = catalog.addresses().filter(|other| other.gives.space == *space);
        let dropped = others.fold(lost, |rest, other| rest.without(&other.gives.givable));
        let entries = || index.lines_in(space).map(|line| line.entry).filter(|entry| dropped.contains(entry.number));
        let values = shown(space, &entries().map(|entry| entry.number..=entry.number).collect())?;
        let holders = BTreeSet::from_iter(entries().map(|entry| entry.holder.key()));
        Some(Why::holders_outside(&format!("{} ({values})", some_of(&holders))))
    }
}

impl Why {
    pub fn paused() -> Self {
        Self::new("Paused", "it is paused; unset spec.paused")
    }

    pub fn holders_outside(holders: &str) -> Self {
        let remedy = "they keep them; see berth list --outside, and berth renumber";
        Self::new("HoldersOutside", format!("it leaves the values of {holders} outside; {remedy}"))
    }

    /// `None` if a node has the zone, or if there is no node to tell by.
    pub fn unknown_zone(zone: &str, of_nodes: Option<&[Text]>) -> Option<Self> {
        let zones = of_nodes.filter(|zones| zones.iter().all(|other| other != zone))?;
        let advice = match closest(zone, zones.iter().map(Text::as_str)) {
            Some(like) => format!("did you mean {}?", quote(like)),
            None if zones.is_empty() => "label them with topology.kubernetes.io/zone".to_owned(),
            None => format!("they have {}", some_of(zones)),
        };
        Some(Self::new("UnknownZone", format!("no node has the zone {}; {advice}", quote(zone))))
    }
}

impl<T> Pool<T> {
    fn contradiction(&self) -> Option<&'static str> {
        let selector = self.selector.is_impossible().then_some("no labels can match spec.selector");
        selector.or(self.namespaces.is_impossible().then_some("no labels can match spec.namespaceSelector"))
    }
}

impl Pool<Domains> {
    pub fn concerns(&self) -> Vec<Why> {
        let listed = &self.gives.listed;
        let is_closed = !listed.is_empty() && listed.iter().all(|domain| domain.cordoned || domain.capacity == Some(0));
        let nothing = is_closed.then_some("every domain is cordoned or has a capacity of 0").or(self.contradiction());
        Vec::from_iter(nothing.map(gives_nothing))
    }

    /// The domains with workloads that `before` counted, and that this version of the pool does not.
    pub fn leaves_outside(&self, before: &Self, index: &Index) -> Option<Why> {
        let dropped = crate::Usage::by_domain(before, index).into_iter().filter(|(name, _)| !self.counts(name));
        let held = dropped.filter(|(_, usage)| usage.pending + usage.bound > 0);
        let held =
            Vec::from_iter(held.map(|(name, usage)| format!("{} in {}", usage.pending + usage.bound, quote(&name))));
        let why = format!("it leaves workloads outside its domains ({}); they stay there, uncounted", some_of(&held));
        (!held.is_empty()).then(|| Why::new("HoldersOutside", why))
    }
}
