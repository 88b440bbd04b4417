//! The MAC of each interface.

use super::kept::Keeper;
use super::pick_address::Source;
use super::{Planner, place};
use crate::{Allocate, Cause, Choice, Interface, Mac, MacField, MacWant, PoolKind, Refusal, Spelled, Value, quote};

pub(super) fn has(interface: &Interface, mac: Mac) -> bool {
    interface.mac.get().is_some_and(|typed| typed.value == mac)
}

pub(super) fn takes_mac(interface: &Interface) -> bool {
    matches!(interface.mac_want, MacWant::IfAsked | MacWant::Always)
}

impl<'a> Planner<'a> {
    /// Keeps supplied MACs and restores omitted ones.
    pub(super) fn keep_macs(&mut self) -> Result<(), Refusal> {
        let interfaces = &self.new.interfaces;
        for (at, interface) in interfaces.iter().enumerate() {
            let Some(mac) = interface.mac.get() else {
                let restored = self.restored_mac(interface);
                if let Some(mac) = restored.as_ref().filter(|_| self.changes_target()) {
                    self.supply_mac(interface, mac.value).map_err(|refusal| refusal.at(&place(interface)))?;
                }
                self.given(at).mac = restored;
                continue;
            };
            let unchanged = |interface: &Interface| self.before(interface).is_some_and(|before| has(before, mac.value));
            let is_twin = |other: &&Interface| {
                other.slot != interface.slot && has(other, mac.value) && !(unchanged(other) && unchanged(interface))
            };
            if let Some(twin) = interfaces[..at].iter().find(is_twin) {
                let message = format!("{} is also on interface {}; give each its own", mac.value, quote(&twin.slot));
                return Err(Refusal::new(Cause::Malformed, message).at(&place(interface)));
            }
            let was_had = self.old.is_some_and(|old| old.interfaces.iter().any(|before| has(before, mac.value)));
            if !was_had || self.changes_target() {
                self.supply_mac(interface, mac.value).map_err(|refusal| refusal.at(&place(interface)))?;
            }
            self.given(at).mac = Some(mac.clone());
        }
        Ok(())
    }

    /// The MAC that an update has left out, unless it has moved that MAC to another interface or gives it up.
    fn restored_mac(&mut self, interface: &Interface) -> Option<Spelled<Mac>> {
        let before = self.before(interface).filter(|_| interface.mac == MacField::Empty && !interface.is_stated())?;
        let old = before.mac.get().filter(|_| self.restores())?;
        if self.new.interfaces.iter().any(|other| other.slot != interface.slot && has(other, old.value)) {
            return None;
        }
        // A pod's interface keeps its MAC whatever the pod says later.
        let why = match interface.mac_want {
            _ if !self.new.ips_are_record => return Some(old.clone()),
            _ if self.new.choices.mac == Choice::None => format!("{} is none", PoolKind::Mac.annotation()),
            MacWant::Unfit if before.mac_want != MacWant::Unfit => "its binding or network takes no MAC".to_owned(),
            _ => return Some(old.clone()),
        };
        self.warn(format!("{}: {} is given up, since {why}", place(interface), old.value));
        None
    }

    fn supply_mac(&mut self, interface: &Interface, mac: Mac) -> Result<(), Refusal> {
        if !mac.is_assignable() {
            return Err(Refusal::new(
                Cause::Malformed,
                format!("{mac} is multicast or all zeros, so no interface can have it"),
            ));
        }
        let value = Value::mac(mac);
        let source_pool = self.source_pool(&value, &self.catalog.covering(&value).collect::<Vec<_>>())?;
        // The workload's own choice of pools has no say, or it could pick the laxest policy.
        let matches = |pool: &Source<'a>| {
            let on_network = pool.gives.networks.is_empty() || pool.gives.names(&interface.link);
            on_network && self.serves_namespace(pool) && pool.selector.matches(&self.new.labels)
        };
        self.supply(&value, interface, source_pool, source_pool.or_else(|| self.catalog.macs.iter().find(matches)))
    }

    /// Gives the interface the MAC that is kept for it, or a reservation that of its object. False if there is none.
    fn take_kept_mac(&mut self, at: usize) -> Result<bool, Refusal> {
        let interface = &self.new.interfaces[at];
        let of_target =
            || Some((self.value_of_target(interface, |value| value.as_mac().is_some())?.as_mac()?, Keeper::Retention));
        let Some((mac, by)) = self.kept[at].mac().or_else(of_target) else { return Ok(false) };
        let conflict = self.conflict(&Value::mac(mac), interface);
        match conflict.map_or_else(|| self.supply_mac(interface, mac), Err) {
            Ok(()) => self.given(at).mac = Some(Spelled::canonical(mac)),
            Err(refusal) => self.do_without(interface, by, refusal)?,
        }
        Ok(self.given(at).mac.is_some())
    }

    pub(super) fn pick_mac(&mut self, at: usize) -> Result<(), Refusal> {
        let interface = &self.new.interfaces[at];
        let namespace = self.request.namespace;
        // Only an interface that could have had a MAC, and had none, stays without.
        let was_bare = |before: &Interface| takes_mac(before) && before.mac == MacField::Empty;
        let is_new = !self.before(interface).is_some_and(was_bare) || self.newly_names(PoolKind::Mac);
        let wanted = takes_mac(interface) && interface.mac == MacField::Empty && self.given(at).mac.is_none();
        if !(is_new && wanted && self.picks()) {
            return Ok(());
        }
        self.check_named(PoolKind::Mac)?;
        if self.take_kept_mac(at)? {
            return Ok(());
        }
        match self.pick(interface, &self.mac_pools(interface))? {
            Some((value, _)) => self.given(at).mac = value.as_mac().map(Spelled::canonical),
            None if namespace.allocate == Allocate::Required && interface.mac_want == MacWant::Always => {
                let why = "no MacPool matches, and the namespace is labelled berth.dev/allocate=required; add a pool";
                return Err(Refusal::new(Cause::Forbidden, why));
            }
            None => {}
        }
        Ok(())
    }
}
