//! Tells a clone, whose addresses are another VM's, from a restore, whose addresses are its own.

use super::Planner;
use crate::{Entry, Interface, Lineage, Value};

impl Planner<'_> {
    /// Whether the interface of a new object is a copy of another's, and may do without the addresses that came along.
    pub(super) fn is_cloned(&self, interface: &Interface) -> bool {
        if !self.new.ips_are_record || self.old.is_some() || interface.is_stated() {
            return false;
        }
        match (self.new.lineage, interface.mac.get()) {
            (Lineage::Clone, _) => true,
            // Only Berth writes the record, so an interface without one is as its user typed it.
            _ if interface.ips.is_empty() => false,
            (_, None) => true,
            (Lineage::Restore, Some(_)) => false,
            (Lineage::Unknown, Some(mac)) => self.has_source(interface, &Value::mac(mac.value)),
        }
    }

    /// Whether a neighbour of the same kind has one of the addresses on the same interface, with another MAC.
    fn has_source(&self, interface: &Interface, mac: &Value) -> bool {
        let holder = self.new.holder.key();
        let is_source = |entry: &Entry| {
            let key = entry.holder.key();
            (&key.namespace, &key.kind, &entry.slot) == (&holder.namespace, &holder.kind, &interface.slot)
                && entry.rivals(&self.new.holder, &interface.slot, &interface.subnet)
                && entry.nonce != self.request.nonce
                && !self.index.entries_for(mac).any(|other| other.holder.is(&entry.holder))
        };
        let mut values = interface.ips.iter().filter_map(|ip| self.value_of(interface, ip.value.ip));
        values.any(|value| self.index.entries_for(&value).any(is_source))
    }
}
