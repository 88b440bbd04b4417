//! What a stored object carries. The reconciler keeps these, never the objects.

use std::net::IpAddr;
use std::ops::Range;

use crate::{
    Choice, Holder, HolderKey, Kind, Labels, Link, MAX_DOMAIN_LENGTH, Mac, Name, Note, Placement, Text, Version,
    Workload, Zone, ip_number, kept_of,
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
}

impl HeldValue {
    pub fn new(slot: &Text, thing: MacOrIp) -> Self {
        Self { slot: slot.clone(), thing, adoptable: true, assigned: false, subnet: Text::default() }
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
    /// The UIDs of the live migration between namespaces that this VMI is one end of.
    pub migrations: Box<[Text]>,
    /// The UID of the VMI or the StatefulSet that a pod says it belongs to. A launcher's goes once that VMI has been seen.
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

impl Observed {
    pub fn new(kind: Kind, uid: Text, version: Version, workload: Workload) -> Self {
        let Workload { holder, labels, choices, interfaces, placement, flaws, .. } = workload;
        let carried = interfaces.iter().flat_map(|interface| {
            let mac = interface.mac.get().map(|mac| MacOrIp::Mac(mac.value));
            let ips = interface.ips.iter().map(|ip| MacOrIp::Ip(ip.value.ip, interface.link.clone()));
            mac.into_iter().chain(ips).map(|thing| HeldValue {
                subnet: if matches!(thing, MacOrIp::Ip(..)) { interface.subnet.clone() } else { Text::default() },
                assigned: interface.assigned,
                ..HeldValue::new(&interface.slot, thing)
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

    /// Whether this is a guest, or its launcher pod, with a name that the nameless VM `key` could have got.
    pub(crate) fn runs_under(&self, key: &HolderKey) -> bool {
        let Name::Prefix(prefix) = &key.name else { return false };
        let guest = match &self.role {
            Role::Guest => self.holder.name.exact(),
            Role::Launcher(name) => Some(name),
            _ => None,
        };
        key.kind == Kind::VM
            && key.namespace == self.holder.namespace
            && guest.is_some_and(|name| name.starts_with(kept_of(prefix)))
    }

    /// Whether this is evidence about a holder other than its own.
    pub fn also_bears_on(&self, key: &HolderKey) -> bool {
        self.runs_under(key) || [self.nameless_key(), self.guest_key()].iter().flatten().any(|own| own == key)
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

    /// Whether this pod's StatefulSet is among `others`, and has its ordinal. Anyone can name one as a pod's owner.
    pub(crate) fn is_ordinal(&self, others: &[&Self]) -> bool {
        let Some((key, ordinal)) = self.key().ordinal() else { return false };
        others.iter().any(|set| {
            matches!(&set.role, Role::Set(ordinals) if ordinals.contains(&ordinal))
                && set.key() == key
                && self.unproven.as_deref().is_none_or(|uid| *uid == set.uid)
        })
    }

    /// Whether the two differ in anything but their version.
    pub fn differs(&self, other: &Self) -> bool {
        *self != Self { version: self.version, ..other.clone() }
    }
}
