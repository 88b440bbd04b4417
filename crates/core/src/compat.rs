//! Released functions that Berth itself no longer calls.

use crate::{Carried, Sighting, Text, Thing, Value};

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
