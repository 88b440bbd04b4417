//! What a stored object carries. The reconciler keeps these, never the objects.

use std::net::IpAddr;
use std::ops::Range;

use crate::catalog::Catalog;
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
    /// A network plugin chose it. Such a MAC gets an entry only if a pool covers it, since every pod may have one.
    pub assigned: bool,
    /// See [`crate::Interface::subnet`].
    pub subnet: Text,
}

impl Carried {
    pub fn new(slot: &Text, thing: Thing) -> Self {
        Self { slot: slot.clone(), thing, adoptable: true, assigned: false, subnet: Text::default() }
    }
}

/// Tells which values a holder's objects carry. An object has only addresses and networks: pools say the spaces.
#[derive(Clone, Copy, Debug)]
pub struct Locator<'a> {
    catalog: &'a Catalog,
    namespace: &'a Labels,
    choice: &'a Choice,
}

impl<'a> Locator<'a> {
    /// A VMI and its launcher pods do not have the annotation in which their VM names its pools.
    pub fn new(catalog: &'a Catalog, namespace: &'a Labels, key: &HolderKey, sightings: &[&'a Sighting]) -> Self {
        let first = sightings.iter().filter(|own| own.key() == *key).min_by_key(|own| own.kind != key.kind);
        Self { catalog, namespace, choice: first.map_or(&Choice::Any, |own| &own.ip_choice) }
    }

    /// `None` for an address on a network that no pool serves.
    pub fn value(&self, carried: &Carried) -> Option<Value> {
        match &carried.thing {
            Thing::Mac(mac) => Some(Value::mac(*mac)),
            Thing::Ip(ip, link) => self.catalog.locate_for(link, *ip, self.choice, self.namespace),
        }
    }

    /// Whether it is the value that an entry has for `slot`. Where no pool names the network any more, the same address
    /// on the same interface still is, since no edit of a pool may free a value. `None` stands for any slot.
    pub fn is(&self, carried: &Carried, value: &Value, slot: Option<&Text>) -> bool {
        let same_slot = || slot.is_none_or(|slot| *slot == carried.slot);
        match &carried.thing {
            Thing::Mac(mac) => value.as_mac() == Some(*mac),
            Thing::Ip(ip, link) => {
                self.catalog.may_be(link, *ip, value)
                    && self
                        .value(carried)
                        .map_or_else(same_slot, |own| own == *value || same_slot() && !self.has_left(value, &own))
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
    pub fn find(&self, sighting: &Sighting, value: &Value, slot: &Text) -> Option<(Text, Text)> {
        if let Some(domain) = value.space.domain() {
            return sighting.placed.as_ref().filter(|placed| placed.zone == *domain).map(|_| Default::default());
        }
        // A launcher pod has names of its own for its VM's interfaces.
        let named = Some(slot).filter(|_| sighting.guest_key().is_none());
        let all = sighting.carried.iter().filter(|carried| self.is(carried, value, named));
        let best = all.min_by_key(|carried| (!carried.adoptable, carried.slot != *slot, carried.subnet.is_empty()))?;
        Some((best.slot.clone(), best.subnet.clone()))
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
    /// A pod that says it runs the VMI of this name. It keeps that VM's entries for the values that it carries.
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
    /// For a launcher pod, the UID of the VMI that it says it runs, until that VMI has been seen.
    pub unproven: Option<Box<Text>>,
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
            mac.into_iter().chain(ips).map(|thing| Carried {
                subnet: if matches!(thing, Thing::Ip(..)) { interface.subnet.clone() } else { Text::default() },
                assigned: interface.assigned,
                ..Carried::new(&interface.slot, thing)
            })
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
            unproven: None,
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

    /// Whether this is a launcher pod whose VMI has been seen, now or earlier. Anyone can give a pod the labels.
    pub fn is_launcher(&self, others: &[&Self]) -> bool {
        let is_its =
            |uid: &Text, vmi: &Self| vmi.kind == Kind::VMI && vmi.uid == *uid && Some(vmi.key()) == self.guest_key();
        matches!(self.role, Role::Launcher(_))
            && self.unproven.as_deref().is_none_or(|uid| others.iter().any(|other| is_its(uid, other)))
    }

    /// Whether the two differ in anything but their version.
    pub fn differs(&self, other: &Self) -> bool {
        *self != Self { version: self.version, ..other.clone() }
    }
}
