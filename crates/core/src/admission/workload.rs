//! An object being admitted, reduced to what Berth decides on, and what it is to leave admission with.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::limits::{MAX_NAME, MAX_NAMED_POOLS};
use crate::{Address, Catalog, Delivery, Holder, KeptFor, Labels, Mac, NodeNeeds, Note, Text, Why, bounded};

/// A value with the text that its user typed, which is what stays on the object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spelled<T> {
    pub value: T,
    pub text: Text,
}

impl<T: fmt::Display> Spelled<T> {
    pub fn canonical(value: T) -> Self {
        Self { text: value.to_string().into(), value }
    }
}

impl<T: FromStr> FromStr for Spelled<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        Ok(Self { value: text.parse()?, text: text.into() })
    }
}

/// A Multus network.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Network {
    pub namespace: Text,
    pub name: Text,
}

impl Network {
    /// Reads `name` or `namespace/name`.
    pub fn new(reference: &str, default_namespace: &str) -> Self {
        let (namespace, name) = reference.split_once('/').unwrap_or((default_namespace, reference));
        let namespace = Some(namespace.trim()).filter(|namespace| !namespace.is_empty()).unwrap_or(default_namespace);
        Self { namespace: bounded(namespace, MAX_NAME), name: bounded(name.trim(), MAX_NAME) }
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What an interface is attached to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// The cluster's own pod network.
    Primary,
    Network(Network),
    /// The object does not say, so any pool may serve it.
    Unknown,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Primary => f.write_str("the pod network"),
            Self::Network(network) => network.fmt(f),
            Self::Unknown => f.write_str("any network"),
        }
    }
}

/// Why an adapter wants no value for an interface, or has found no interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exemption {
    /// A guest leaves it to KubeVirt to add one.
    Unlisted,
    /// A pod names no Multus network.
    Unattached,
    Unplugged,
    HostNetwork,
    OwnClaim,
    Plugin,
}

/// What the definition of an interface's network means for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Wiring {
    /// Nothing, or it has not been looked up.
    #[default]
    Plain,
    /// There is none. This network has one, and a name like it.
    Missing(Option<Box<Network>>),
    /// Its plugin fails for an interface that brings no address.
    NeedsAddress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MacWant {
    Never,
    /// Its binding or its network breaks on a MAC. An interface that becomes so does not get its old one back.
    Unfit,
    /// Only from a pool that names the network, or where the workload or its namespace asks.
    IfAsked,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpWant {
    Never,
    /// The object has room for a single IPv4 address, which cannot depend on its zone.
    OneV4,
    EachFamily,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MacField {
    Empty,
    Set(Spelled<Mac>),
    /// Something that is no 48-bit MAC: an InfiniBand address, or text that the workload lists as [`Malformed`].
    Unreadable,
}

impl MacField {
    pub fn get(&self) -> Option<&Spelled<Mac>> {
        if let Self::Set(mac) = self { Some(mac) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub slot: Text,
    pub link: Link,
    pub mac_want: MacWant,
    pub ip_want: IpWant,
    pub mac: MacField,
    pub ips: Vec<Spelled<Address>>,
    /// Addresses asked for in a place of their own, which take the place of `ips` of their family.
    pub requested: Vec<Spelled<Address>>,
    /// Addresses that are stated for it and that nobody else delivers. Those that a pool serves count as requested.
    pub suggested: Vec<Spelled<Address>>,
    /// The annotation that states these values, if it is one that Berth only reads. Such values are checked and
    /// recorded, and never changed or restored. An interface is listed again for each such annotation.
    pub stated_in: Text,
    /// The network plugin chose the values, and wrote them there itself.
    pub assigned: bool,
    /// The subnet that the object says it is on. The same address on two subnets is no duplicate.
    pub subnet: Text,
    /// Its Multus network takes the place of the pod network.
    pub replaces_primary: bool,
    /// It asks to have no address, and gives up any that it has.
    pub refuses_ips: bool,
    /// This update asks for new addresses, from these pools.
    pub renumber: Option<Choice>,
    pub exemption: Option<Exemption>,
    pub wiring: Wiring,
    /// It is picked an address only from a pool with this delivery.
    pub only_by: Option<Delivery>,
}

impl Interface {
    /// An interface that has no values and takes none.
    pub fn new(slot: &str, link: Link) -> Self {
        Self {
            slot: bounded(slot, 63),
            link,
            mac_want: MacWant::Never,
            ip_want: IpWant::Never,
            mac: MacField::Empty,
            ips: Vec::new(),
            requested: Vec::new(),
            suggested: Vec::new(),
            stated_in: Text::default(),
            assigned: false,
            subnet: Text::default(),
            replaces_primary: false,
            refuses_ips: false,
            renumber: None,
            exemption: None,
            wiring: Wiring::Plain,
            only_by: None,
        }
    }

    pub fn is_stated(&self) -> bool {
        !self.stated_in.is_empty()
    }
}

/// A workload's own say in which pools of one kind serve it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Choice {
    #[default]
    Any,
    None,
    Only(Box<[Text]>),
}

impl Choice {
    /// Reads an annotation: a comma list of pools, or `none`. Of too many, one more than are allowed is kept.
    pub fn parse(text: Option<&str>) -> Self {
        let names = text.unwrap_or_default().split(',').map(str::trim).filter(|name| !name.is_empty());
        let names: Box<[Text]> = names.take(MAX_NAMED_POOLS + 1).map(|name| bounded(name, MAX_NAME)).collect();
        match &*names {
            [] => Self::Any,
            [only] if only.eq_ignore_ascii_case("none") => Self::None,
            _ => Self::Only(names),
        }
    }

    /// For a kind of workload that gets nothing from a pool that it does not name.
    pub fn only_if_named(self) -> Self {
        if self == Self::Any { Self::Only(Box::default()) } else { self }
    }

    pub fn named(&self) -> &[Text] {
        if let Self::Only(names) = self { names } else { &[] }
    }

    pub fn names(&self, pool: &str) -> bool {
        self.named().iter().any(|name| name == pool)
    }

    pub fn allows(&self, pool: &str) -> bool {
        *self == Self::Any || self.names(pool)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choices {
    pub mac: Choice,
    pub ip: Choice,
    pub domain: Choice,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Zone {
    pub name: Text,
    /// Berth chose it, so Berth restores it and may lift it.
    pub placed: bool,
    /// Why Berth chose it, and why the other domains lost. Empty if that is not known.
    pub why: Text,
    /// Berth chose it, and the workload has never run.
    pub movable: bool,
}

/// Why a workload cannot go to a domain, however much room that has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    #[error("has no node that it could run on")]
    NoNode,
    #[error("is not where its infrastructure machine says to go")]
    OtherDomain,
    #[error("is not on its infrastructure machine's first network")]
    OtherNetwork,
}

/// Where a guest's instancetype is to be found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Instancetype {
    OfCluster(Text),
    OfNamespace(Text),
    Revision(Text),
    /// KubeVirt names it only after Berth has seen the guest.
    Inferred,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub zone: Option<Zone>,
    /// Whether Berth may choose a zone if there is none: nothing else on the object decides it.
    pub open: bool,
    /// The zone cannot change once the object exists.
    pub fixed: bool,
    /// The controller whose objects are spread evenly. Empty if none.
    pub group: Text,
    /// For a Machine, its Cluster as `namespace/name`. Empty for what runs in this cluster.
    pub cluster: Text,
    /// The domains that that cluster has, once they have been looked up.
    pub offered: Vec<Text>,
    /// The PersistentVolumeClaims that the workload mounts. One that is tied to a place closes the choice.
    pub volumes: Vec<Text>,
    pub note: Note,
    /// The domain that the workload has failed in, and is to leave for a healthy one.
    pub leaves: Option<Text>,
    /// How many others have just left, and will want room before it does.
    pub ahead: u64,
    pub needs: NodeNeeds,
    pub instancetype: Option<Instancetype>,
    /// The name of its provider's object, if that can decide its domain.
    pub infrastructure: Option<Text>,
    /// The rest is looked up. These are the domains that it cannot go to.
    pub unfit: BTreeMap<Text, Unfit>,
    /// Why it must have no zone of Berth's, although nothing on the object says so.
    pub left_alone: Option<Why>,
    /// The zone that it is running in.
    pub runs_in: Option<Text>,
}

/// What an object's own marks say of where it came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lineage {
    #[default]
    Unknown,
    Clone,
    Restore,
}

/// Something on an object that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Malformed {
    pub message: String,
    /// The offending text, or its start and digest. An update that leaves it as it was is not refused for it.
    pub text: String,
    /// Values may be hidden behind it, so the object's silence frees nothing.
    pub hides_values: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub holder: Holder,
    pub labels: Labels,
    pub choices: Choices,
    pub interfaces: Vec<Interface>,
    pub placement: Placement,
    /// Berth wrote the interfaces' `ips`, so on a new object they are a copy of another's.
    pub ips_are_record: bool,
    pub lineage: Lineage,
    /// A guest's own say in whether Berth writes its cloud-init network data.
    pub cloud_init: Option<bool>,
    pub flaws: Vec<Malformed>,
    /// Whom a reservation is for.
    pub kept_for: Option<KeptFor>,
    /// The reservations that are for this workload, once they have been looked up.
    pub reservations: Vec<Self>,
    /// Why it has no interface.
    pub exemption: Option<Exemption>,
    /// Warnings of what it says to no effect.
    pub ignored: Vec<String>,
}

impl Workload {
    pub fn new(holder: Holder) -> Self {
        Self {
            holder,
            labels: Labels::default(),
            choices: Choices::default(),
            interfaces: Vec::new(),
            placement: Placement::default(),
            ips_are_record: false,
            lineage: Lineage::Unknown,
            cloud_init: None,
            flaws: Vec::new(),
            kept_for: None,
            reservations: Vec::new(),
            exemption: None,
            ignored: Vec::new(),
        }
    }

    /// The workload without its zone and the addresses that belong to it. Planning an update from that to itself
    /// places it elsewhere. `None` if it asked for one of those addresses.
    pub fn uprooted(mut self, catalog: &Catalog) -> Option<Self> {
        self.placement.leaves = Some(self.placement.zone.take()?.name);
        for interface in &mut self.interfaces {
            let pools = catalog.on_link(&interface.link);
            let zoned = |address: &Spelled<Address>| {
                let mut covering = pools.iter().filter(|pool| pool.gives.covers_ip(address.value.ip)).peekable();
                covering.peek().is_some() && covering.all(|pool| pool.gives.domain.is_some())
            };
            if interface.requested.iter().any(zoned) || interface.is_stated() && interface.ips.iter().any(zoned) {
                return None;
            }
            if !interface.ips.iter().any(zoned) {
                interface.ip_want = IpWant::Never;
            }
            interface.ips.retain(|address| !zoned(address));
        }
        Some(self)
    }

    /// How many MACs and addresses it has or asks for, each as often as it is stated.
    pub fn count_values(&self) -> usize {
        let count = |interface: &Interface| {
            usize::from(interface.mac.get().is_some()) + interface.ips.len().max(interface.requested.len())
        };
        self.interfaces.iter().map(count).sum()
    }

    pub fn interface(&self, slot: &str) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.slot == slot && !interface.is_stated())
    }
}

/// The namespace label `berth.dev/allocate`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Allocate {
    #[default]
    Enabled,
    Disabled,
    Required,
}

/// A namespace's say in whether one kind of workload gets MACs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MacPolicy {
    #[default]
    Neutral,
    Never,
    Asks,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    pub labels: Labels,
    pub allocate: Allocate,
    pub macs: MacPolicy,
}

/// All that one interface leaves admission with, whether picked, supplied or restored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Given {
    pub mac: Option<Spelled<Mac>>,
    pub ips: Vec<Spelled<Address>>,
    /// How newly picked addresses reach the workload.
    pub delivery: Option<Delivery>,
    /// The gateways of newly given addresses whose pools take the default route.
    pub default_route: Vec<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    /// One for each of the workload's interfaces, in their order.
    pub interfaces: Vec<Given>,
    pub zone: Option<Zone>,
}
