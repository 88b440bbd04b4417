//! What a stored object carries. The reconciler keeps these, never the objects.

use std::net::IpAddr;
use std::ops::Range;

use crate::entry::Note;
use crate::holder::{Holder, HolderKey, Kind, Name};
use crate::index::Version;
use crate::selector::Labels;
use crate::text::Text;
use crate::value::{Mac, Value};
use crate::workload::{Choice, Link, Placement, Workload, Zone};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Thing {
    Mac(Mac),
    Ip(IpAddr, Link),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Carried {
    pub slot: Text,
    pub thing: Thing,
    /// False where the object only reports the value, which keeps an entry but never makes one.
    pub adoptable: bool,
}

impl Carried {
    /// Addresses are compared without their space, which only pools know: no edit of a pool may free a value.
    pub fn is(&self, value: &Value) -> bool {
        match &self.thing {
            Thing::Mac(mac) => value.as_mac() == Some(*mac),
            Thing::Ip(ip, _) => value.as_ip() == Some(*ip),
        }
    }
}

/// How an object relates to its holder's entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// It holds what its spec says.
    Spec,
    /// A VM that runs or is about to, or its VMI. A guest may outlive these objects, so values stay for one more hold.
    Guest,
    /// It holds what it was given until it finishes, whatever it says by then.
    Pod,
    /// A pod that runs the VMI of this name. It keeps that VM's entries for the values that it carries.
    Launcher(Text),
    /// A StatefulSet with these ordinals.
    Set(Range<u32>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// The object's own kind and UID.
    pub kind: Kind,
    pub uid: Text,
    pub version: Version,
    /// Whose the values are. It has the object's name.
    pub holder: Holder,
    pub generate_name: Option<Text>,
    pub role: Role,
    pub carried: Box<[Carried]>,
    pub ip_choice: Choice,
    /// The object has a zone: which, and what says whether a DomainPool counts it.
    pub placed: Option<Box<Placed>>,
    /// Part of the object cannot be read, so it may carry anything.
    pub opaque: bool,
    /// The UIDs of the live migration between namespaces that this VMI is one end of.
    pub migrations: Box<[Text]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed {
    pub zone: Text,
    pub group: Text,
    pub labels: Labels,
    pub choice: Choice,
    pub note: Note,
    /// Why Berth chose the zone. Empty if it did not.
    pub why: Text,
}

impl Sighting {
    pub fn new(kind: Kind, uid: Text, version: Version, workload: Workload) -> Self {
        let Workload { holder, labels, choices, interfaces, placement, flaws, .. } = workload;
        let carried = interfaces.iter().flat_map(|interface| {
            let mac = interface.mac.get().map(|mac| Thing::Mac(mac.value));
            let ips = interface.ips.iter().map(|ip| Thing::Ip(ip.value.ip, interface.link.clone()));
            mac.into_iter().chain(ips).map(|thing| Carried { slot: interface.slot.clone(), thing, adoptable: true })
        });
        let Placement { zone, group, note, .. } = placement;
        let placed =
            |zone: Zone| Placed { zone: zone.name, why: zone.why, group, note, labels, choice: choices.domain };
        Self {
            kind,
            uid,
            version,
            holder,
            generate_name: None,
            role: Role::Spec,
            carried: carried.collect(),
            ip_choice: choices.ip,
            placed: zone.map(placed).map(Box::new),
            opaque: flaws.iter().any(|flaw| flaw.hides_values),
            migrations: Box::default(),
        }
    }

    /// The holder that this object is evidence about.
    pub fn key(&self) -> HolderKey {
        match self.role {
            Role::Set(_) => HolderKey { kind: Kind::STATEFUL_SET, ..self.holder.key() },
            _ => self.holder.key(),
        }
    }

    /// The VM that a launcher pod is evidence about as well.
    pub fn guest_key(&self) -> Option<HolderKey> {
        match &self.role {
            Role::Launcher(name) => Some(HolderKey::new(Kind::VM, &self.holder.namespace, name)),
            _ => None,
        }
    }

    /// The holder that this object's entries had before the API server named it.
    pub fn nameless_key(&self) -> Option<HolderKey> {
        Some(HolderKey { name: Name::Prefix(self.generate_name.clone()?), ..self.key() })
    }

    pub fn carries_any(&self) -> bool {
        !self.carried.is_empty() || self.placed.is_some()
    }

    /// The slot in which the object carries the value. A seat's is empty.
    pub fn slot_of(&self, value: &Value) -> Option<Text> {
        match value.space.domain() {
            Some(domain) => self.placed.as_ref().filter(|placed| placed.zone == *domain).map(|_| Text::default()),
            None => self.carried.iter().find(|carried| carried.is(value)).map(|carried| carried.slot.clone()),
        }
    }

    /// Whether the two differ in anything but their version.
    pub fn differs(&self, other: &Self) -> bool {
        *self != Self { version: self.version, ..other.clone() }
    }
}
