//! The values that a stored object has. The reconciler keeps these, never the objects.

use std::net::IpAddr;
use std::ops::Range;

use crate::{
    Choice, Holder, HolderKey, Kind, Labels, Link, MAX_DOMAIN_LENGTH, Mac, Name, Note, Placement, Relation, Text,
    Version, Workload, Zone, ip_number,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MacOrIp {
    Mac(Mac),
    Ip(IpAddr, Link),
}

impl MacOrIp {
    /// Its number, in whichever space it is.
    pub(crate) fn number(&self) -> u128 {
        match self {
            Self::Mac(mac) => mac.number(),
            Self::Ip(ip, _) => ip_number(*ip),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldValue {
    pub slot: Text,
    pub thing: MacOrIp,
    /// False where the object only reports the value, which keeps an entry but never makes one.
    pub adoptable: bool,
    /// A network plugin chose it. Such a MAC gets an entry only if a pool covers it, since every pod may have one.
    pub assigned: bool,
    /// See [`crate::Interface::subnet`].
    pub subnet: Text,
    /// The prefix length that the object has on the wire, if that is known.
    pub prefix: Option<u8>,
}

impl HeldValue {
    pub fn new(slot: &Text, thing: MacOrIp) -> Self {
        Self { slot: slot.clone(), thing, adoptable: true, assigned: false, subnet: Text::default(), prefix: None }
    }
}

/// For how long an object holds a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// While its spec has the value.
    Spec,
    /// For one more hold after that. It runs or is about to, so an object that is being made from it may have the value.
    Guest,
    /// Until it finishes, whatever its spec says by then.
    Pod,
    /// The released form of [`Relation::CountsAs`], which only `compat` reads.
    #[doc(hidden)]
    Launcher(Text),
    /// The same for [`Relation::KeepsFor`].
    #[doc(hidden)]
    Set(Range<u32>),
}

/// What Berth keeps of one version of a stored object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observed {
    /// The object's own kind and UID.
    pub kind: Kind,
    pub uid: Text,
    pub version: Version,
    /// Whose the values are. It has the object's name.
    pub holder: Holder,
    pub generate_name: Option<Text>,
    pub role: Role,
    pub carried: Box<[HeldValue]>,
    pub ip_choice: Choice,
    /// The object has a zone: which, and what says whether a DomainPool counts it.
    pub placed: Option<Box<Placed>>,
    /// Part of the object cannot be read, so it may carry anything.
    pub opaque: bool,
    /// The UIDs of the live migration between namespaces that this object is one end of.
    pub migrations: Box<[Text]>,
    pub relation: Option<Box<Relation>>,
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

impl Observed {
    pub fn new(kind: Kind, uid: Text, version: Version, workload: Workload) -> Self {
        let Workload { holder, labels, choices, interfaces, placement, flaws, kept_for, .. } = workload;
        let kept_for = kept_for.map(|kept| Text::from(kept.to_string()));
        let carried = interfaces.iter().flat_map(|interface| {
            let mac = interface.mac.get().map(|mac| (MacOrIp::Mac(mac.value), None));
            let ips =
                interface.ips.iter().map(|ip| (MacOrIp::Ip(ip.value.ip, interface.link.clone()), ip.value.prefix));
            mac.into_iter().chain(ips).map(|(thing, prefix)| HeldValue {
                prefix,
                subnet: if matches!(thing, MacOrIp::Ip(..)) { interface.subnet.clone() } else { Text::default() },
                assigned: interface.assigned,
                ..HeldValue::new(kept_for.as_ref().unwrap_or(&interface.slot), thing)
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
            placed: zone.filter(|zone| zone.name.len() <= MAX_DOMAIN_LENGTH).map(placed).map(Box::new),
            opaque: flaws.iter().any(|bad| bad.hides_values),
            migrations: Box::default(),
            relation: None,
        }
    }

    /// The holder that this object is evidence about.
    pub fn key(&self) -> HolderKey {
        if self.kind.is_keeper() {
            HolderKey { kind: self.kind.clone(), ..self.holder.key() }
        } else {
            self.holder.key()
        }
    }

    /// The holder that this object's entries had before the API server named it.
    pub fn nameless_key(&self) -> Option<HolderKey> {
        Some(HolderKey { name: Name::Prefix(self.generate_name.clone()?), ..self.key() })
    }

    /// Whether this is a guest, or counts as one, with a name that the nameless holder `key` could have got.
    pub(crate) fn runs_under(&self, key: &HolderKey) -> bool {
        let guest = if self.role == Role::Guest { Some(self.key()) } else { self.counts_as() };
        guest.is_some_and(|guest| guest.is_named_after(key))
    }

    /// Whether this is evidence about a holder other than its own.
    pub fn also_bears_on(&self, key: &HolderKey) -> bool {
        self.runs_under(key) || [self.nameless_key(), self.counts_as()].iter().flatten().any(|other| other == key)
    }

    /// The same, for an object of which only the metadata is known, and so not whether it is a guest.
    pub fn may_bear_on(&self, key: &HolderKey) -> bool {
        self.also_bears_on(key) || !self.role.is_pod() && self.key().is_named_after(key)
    }

    /// For an object whose own prefix lengths never reach an interface.
    pub fn without_prefixes(mut self) -> Self {
        self.carried.iter_mut().for_each(|held| held.prefix = None);
        self
    }

    pub fn carries_any(&self) -> bool {
        !self.carried.is_empty() || self.placed.is_some()
    }

    /// Whether it is a pod that shows no value and is no other holder's, as most pods are.
    pub fn is_ordinary_pod(&self) -> bool {
        self.role == Role::Pod && !self.carries_any() && !self.opaque && self.counts_as().is_none()
    }

    /// Whether its values are on the wire, and not only in the spec of something that may run.
    pub fn is_running(&self) -> bool {
        self.role.is_pod() || self.role == Role::Guest && self.kind != self.kind.shared()
    }

    /// Whether the two differ in anything but their version.
    pub fn differs(&self, other: &Self) -> bool {
        *self != Self { version: self.version, ..other.clone() }
    }
}
