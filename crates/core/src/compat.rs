//! Released names and functions that Berth itself no longer uses, and what reads the released forms of a role.
//! Only tests and the simulation use the kinds.

use crate::{
    Catalog, Cause, Choice, Domains, HolderKey, Index, Kind, Labels, Pool, Report, Reported, Role, Text, Value,
};
pub use crate::{
    FirstSeen as Stamp, HeldValue as Carried, MacOrIp as Thing, Malformed as Flaw, Observed as Sighting,
    ReadStart as Mark, ReconcileInput as Case, ReconcileOutput as Verdict, StoredEntry as Line,
    UnexpectedAddress as Surprise, Uptime as Moment, reconcile as judge,
};

impl Carried {
    /// Compares an address without its space. [`crate::Locator::is`] tells spaces apart.
    pub fn is(&self, value: &Value) -> bool {
        match &self.thing {
            Thing::Mac(mac) => value.as_mac() == Some(*mac),
            Thing::Ip(ip, _) => value.as_ip() == Some(*ip),
        }
    }
}

impl Sighting {
    pub fn guest_key(&self) -> Option<HolderKey> {
        self.counts_as()
    }

    pub(crate) fn released_counts_as(&self) -> Option<HolderKey> {
        let Role::Launcher(name) = &self.role else { return None };
        Some(HolderKey::new(Kind::VM, &self.holder.namespace, name))
    }

    pub(crate) fn released_keeps_for(&self) -> Option<&std::ops::Range<u32>> {
        if let Role::Set(ordinals) = &self.role { Some(ordinals) } else { None }
    }

    /// The first slot that has the value's address, in any space. [`crate::Locator::find`] tells spaces apart.
    pub fn slot_of(&self, value: &Value) -> Option<Text> {
        match value.space.domain() {
            Some(domain) => self.placed.as_ref().filter(|placed| placed.zone == *domain).map(|_| Text::default()),
            None => self.carried.iter().find(|carried| carried.is(value)).map(|carried| carried.slot.clone()),
        }
    }
}

impl Cause {
    pub fn is_passing(self) -> bool {
        self.is_transient()
    }
}

impl Index {
    pub fn mark(&self, now: Moment) -> Mark {
        self.start_read(now)
    }
}

impl Report {
    pub fn own(&self, shared: impl Fn(std::net::IpAddr) -> bool) -> impl Iterator<Item = &Reported> {
        self.own_addresses(shared)
    }

    pub fn surprise(&self, address: &Reported, catalog: &Catalog, index: &Index) -> Option<Surprise> {
        self.unexpected(address, catalog, index)
    }
}

impl Kind {
    pub const VM: Self = Self::new("VirtualMachine");
    pub const VMI: Self = Self::new("VirtualMachineInstance");
    pub const POD: Self = Self::new("Pod");
    pub const MACHINE: Self = Self::new("Machine");
    pub const STATEFUL_SET: Self = Self::new("StatefulSet");
    pub const IP_ADDRESS: Self = Self::new("IPAddress");
}

impl HolderKey {
    pub fn ordinal(&self) -> Option<(Self, u32)> {
        self.keeper()
    }
}

impl Role {
    pub(crate) fn is_pod(&self) -> bool {
        matches!(self, Self::Pod | Self::Launcher(_))
    }
}

impl Catalog {
    /// Places a pod only where it names a pool. [`Catalog::domain_pools`] expects the choice to say so.
    pub fn domains_for(
        &self,
        kind: &Kind,
        labels: &Labels,
        namespace: &Labels,
        choice: &Choice,
    ) -> Vec<&Pool<Domains>> {
        let choice = if *kind == Kind::POD { choice.clone().only_if_named() } else { choice.clone() };
        self.domain_pools(kind, labels, namespace, &choice)
    }
}

impl crate::Usage {
    /// All zero for a pool that is unknown or invalid.
    pub fn of(key: &crate::PoolKey, catalog: &Catalog, index: &crate::Index) -> Self {
        Self::of_all(catalog, index).remove(key).unwrap_or(Self::NONE)
    }
}
