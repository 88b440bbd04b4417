//! Released names and functions that Berth itself no longer uses.

use crate::{Catalog, Cause, Index, Report, Reported, Text, Value};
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
