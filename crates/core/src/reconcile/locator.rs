//! Which entry an object's address belongs to.

use crate::ledger::reservation::is_same_target;
use crate::{Catalog, Choice, HeldValue, HolderKey, Labels, MacOrIp, Observed, Text, Value};

/// Tells which values a holder's objects carry. An object has only addresses and networks: pools say the spaces.
#[derive(Clone, Copy, Debug)]
pub struct Locator<'a> {
    catalog: &'a Catalog,
    namespace: &'a Labels,
    choice: &'a Choice,
}

impl<'a> Locator<'a> {
    /// A VMI and its launcher pods do not have the annotation in which their VM names its pools.
    pub fn new(catalog: &'a Catalog, namespace: &'a Labels, key: &HolderKey, observations: &[&'a Observed]) -> Self {
        let first =
            observations.iter().filter(|object| object.key() == *key).min_by_key(|object| object.kind != key.kind);
        Self { catalog, namespace, choice: first.map_or(&Choice::Any, |object| &object.ip_choice) }
    }

    /// `None` for an address on a network that no pool serves.
    pub fn value(&self, held: &HeldValue) -> Option<Value> {
        match &held.thing {
            MacOrIp::Mac(mac) => Some(Value::mac(*mac)),
            MacOrIp::Ip(ip, link) => self.catalog.locate_for(link, *ip, self.choice, self.namespace),
        }
    }

    /// Whether it is the value that an entry has for `slot`. Where no pool names the network any more, the same address
    /// on the same interface still is, since no edit of a pool may free a value. `None` stands for any slot.
    pub fn is(&self, held: &HeldValue, value: &Value, slot: Option<&Text>) -> bool {
        let same_slot = || slot.is_none_or(|slot| *slot == held.slot);
        match &held.thing {
            MacOrIp::Mac(mac) => value.as_mac() == Some(*mac),
            MacOrIp::Ip(ip, link) => {
                self.catalog.may_be(link, *ip, value)
                    && self.value(held).map_or_else(same_slot, |located| {
                        located == *value || same_slot() && !self.has_left(value, &located)
                    })
            }
        }
    }

    /// Whether the holder names pools of the one value's space and none of the other's, and no pool that is missing.
    fn has_left(&self, from: &Value, to: &Value) -> bool {
        let named = || self.catalog.ips.iter().filter(|pool| self.choice.names(&pool.key.name));
        let names = |value: &Value| named().any(|pool| pool.gives.space == value.space);
        names(to) && !names(from) && named().count() == self.choice.named().len()
    }

    /// The slot and the subnet in which an object carries an entry's value. A seat has neither.
    pub fn find(&self, observed: &Observed, value: &Value, slot: &Text) -> Option<(Text, Text)> {
        self.find_among(observed, observed.carried.iter(), value, slot)
    }

    /// The same, going by only some of what the object carries.
    pub(crate) fn find_among<'b>(
        &self,
        observed: &Observed,
        held: impl Iterator<Item = &'b HeldValue>,
        value: &Value,
        slot: &Text,
    ) -> Option<(Text, Text)> {
        if let Some(domain) = value.space.domain() {
            return observed.placed.as_ref().filter(|placed| placed.zone == *domain).map(|_| Default::default());
        }
        // A launcher pod has names of its own for its VM's interfaces.
        let named = Some(slot).filter(|_| observed.counts_as().is_none());
        let is_for = |held: &HeldValue| !observed.kind.is_reservation() || is_same_target(&held.slot, slot);
        let all = held.filter(|held| self.is(held, value, named) && is_for(held));
        let best = all.min_by_key(|held| (!held.adoptable, held.slot != *slot, held.subnet.is_empty()))?;
        Some((best.slot.clone(), best.subnet.clone()))
    }
}
