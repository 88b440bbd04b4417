//! The one list of annotations through which a pod can state a MAC or an address. KubeVirt copies a guest's annotations
//! to its launcher pods, so a guest can use each of them too. Admission, the reconciler and the chart all read this
//! list.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use berth_core::limits::MAX_NAME;
use berth_core::{
    Address, Exemption, Interface, IpWant, Link, MAX_INTERFACES, MacField, MacWant, Network, Spelled, Text, Workload,
    bounded, is_dns_subdomain, quote,
};
use serde_json::Value;

use crate::kinds::cni::multus::{self, Attachment};
use crate::kinds::kubevirt::spec::read_by_slot;
use crate::kinds::{cni, kubevirt, note_unreadable, read_addresses, read_mac};
use crate::limits::{self, at_most};
use crate::meta::Map;

/// The interface on the cluster's own network.
pub(crate) const PRIMARY: &str = "eth0";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// Multus' list of networks.
    Attachments,
    JsonList,
    CommaList,
    Mac,
    /// Addresses of which the plugin takes one, or the name of a pool of its own.
    Candidates,
    /// The name of an object of the plugin's, which has the values.
    Reference,
    /// No value, but the subnet that the addresses beside it are on.
    Subnet,
    /// OVN-Kubernetes' values by network.
    ByNetwork,
    /// Addresses by the name of a guest's interface.
    BySlot,
}

/// A key that starts with `*` is Kube-OVN's. It has a provider in place of the star, and may end in `.INTERFACE`.
const PLACES: [(&str, Form); 12] = [
    (cni::MULTUS, Form::Attachments),
    (cni::MULTUS_DEFAULT, Form::Attachments),
    (cni::CALICO, Form::JsonList),
    ("cni.projectcalico.org/ipAddrsNoIpam", Form::JsonList),
    ("cni.projectcalico.org/hwAddr", Form::Mac),
    ("*.kubernetes.io/ip_address", Form::CommaList),
    ("*.kubernetes.io/mac_address", Form::Mac),
    ("*.kubernetes.io/ip_pool", Form::Candidates),
    ("*.kubernetes.io/logical_switch", Form::Subnet),
    ("ovn.kubernetes.io/vip", Form::Reference),
    ("k8s.ovn.org/pod-networks", Form::ByNetwork),
    (kubevirt::ADDRESSES, Form::BySlot),
];

pub fn keys() -> impl Iterator<Item = &'static str> {
    PLACES.into_iter().map(|(key, _)| key)
}

/// A CEL expression for whether `k` is such a key. A regular expression would use up an object's budget of CEL too soon.
fn predicate(wanted: impl Fn(Form) -> bool) -> String {
    let test = |key: &str| {
        key.strip_prefix('*').map_or_else(|| format!("k == '{key}'"), |part| format!("k.contains('{part}')"))
    };
    let tests: Vec<_> = PLACES.into_iter().filter(|(_, form)| wanted(*form)).map(|(key, _)| test(key)).collect();
    format!("({})", tests.join(" || "))
}

/// For the chart: the keys that bear on a guest's values.
pub fn of_guests() -> String {
    predicate(|_| true)
}

/// For the chart: the keys in which a pod states values to a network plugin other than Multus.
pub fn of_plugins() -> String {
    predicate(|form| !matches!(form, Form::Attachments | Form::Subnet | Form::Reference | Form::BySlot))
}

/// An annotation's key, taken apart.
struct Key<'a> {
    form: Form,
    /// Kube-OVN's name for a network: `ovn`, or `NAME.NAMESPACE[.ovn[.INTERFACE]]`. Empty for other plugins.
    provider: &'a str,
    /// `None` for the primary network.
    network: Option<Network>,
    interface: Option<&'a str>,
}

impl<'a> Key<'a> {
    fn parse(key: &'a str) -> Option<Self> {
        PLACES.into_iter().find_map(|(known, form)| {
            let primary = Self { form, provider: "", network: None, interface: None };
            let Some(middle) = known.strip_prefix('*') else { return (known == key).then_some(primary) };
            let (provider, rest) = key.split_once(middle)?;
            let interface = if rest.is_empty() { None } else { Some(rest.strip_prefix('.')?) };
            if provider == "ovn" {
                return Some(Self { provider, ..primary });
            }
            // A network's name can have dots, and a namespace can be called ovn.
            let split = provider.strip_suffix(".ovn").map(|rest| (rest, None));
            let split = split.or_else(|| provider.rsplit_once(".ovn.").map(|(rest, name)| (rest, Some(name))));
            let (rest, named) = split.filter(|(rest, _)| rest.contains('.')).unwrap_or((provider, None));
            let (name, namespace) = rest.rsplit_once('.')?;
            Some(Self { form, provider, network: Some(Network::new(name, namespace)), interface: interface.or(named) })
        })
    }
}

/// The interface that Multus makes for an element of one of its annotations.
pub(crate) fn slot(key: &str, at: usize, attachment: &Attachment) -> String {
    match attachment.interface_name() {
        _ if key == cni::MULTUS_DEFAULT => PRIMARY.to_owned(),
        Some(name) => name.to_owned(),
        None => format!("net{}", at + 1),
    }
}

/// A workload's own interfaces on each network, by their names and by those that a launcher pod has for them.
type Slots = BTreeMap<Link, Vec<(Text, String)>>;

fn slots(workload: &Workload) -> Slots {
    let mut slots = Slots::new();
    for interface in workload.interfaces.iter().filter(|interface| !interface.is_stated()) {
        slots
            .entry(interface.link.clone())
            .or_default()
            .push((interface.slot.clone(), kubevirt::launcher::hashed(&interface.slot)));
    }
    slots
}

/// The annotations of a pod, or of a guest.
pub(crate) struct Places<'a> {
    pub annotations: Option<&'a Map>,
    pub namespace: &'a str,
    /// A guest's interface on the primary network, or [`PRIMARY`].
    pub primary: &'a str,
    pub is_guest: bool,
}

impl Places<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.annotations?.get(key).map(|text| text.trim()).filter(|text| !text.is_empty())
    }

    fn subnet(&self, provider: &str) -> Text {
        let name = self.get(&format!("{provider}.kubernetes.io/logical_switch"));
        name.filter(|name| is_dns_subdomain(name)).unwrap_or_default().into()
    }

    /// The elements of a Multus annotation, each with its slot and the namespace that its network is looked for in.
    pub fn attachments(&self, key: &str, workload: &mut Workload) -> Vec<(Attachment, String, &str)> {
        let text = self.get(key).unwrap_or_default();
        let attachments = or_note_unreadable(multus::parse(text), key, text, workload);
        let place = |(at, attachment): (usize, Attachment)| match key == cni::MULTUS_DEFAULT {
            true => (attachment, self.primary.to_owned(), multus::DEFAULT_NAMESPACE),
            false => (attachment.clone(), slot(key, at, &attachment), self.namespace),
        };
        attachments.into_iter().enumerate().map(place).collect()
    }

    /// A pod's primary interface, with the addresses in the two annotations that Berth delivers by.
    pub fn read_primary(&self, workload: &mut Workload) -> Interface {
        let mut interface = Interface::new(self.primary, Link::Primary);
        for (key, form) in [(cni::CALICO, Form::JsonList), (cni::KUBE_OVN, Form::CommaList)] {
            let ips = self.addresses(key, form, self.primary, workload);
            let new: Vec<_> = ips
                .into_iter()
                .filter(|new| interface.ips.iter().all(|known| known.value.ip != new.value.ip))
                .collect();
            interface.ips.extend(new);
        }
        if self.get(cni::CALICO).is_none() {
            interface.subnet = self.subnet("ovn");
        }
        interface
    }

    fn addresses(&self, key: &str, form: Form, slot: &str, workload: &mut Workload) -> Vec<Spelled<Address>> {
        let Some(text) = self.get(key) else { return Vec::new() };
        let texts = limits::check(text).and_then(|()| match form {
            Form::JsonList => {
                serde_json::from_str(text).map_err(|error| format!("is not a JSON list of addresses ({error})"))
            }
            _ => Ok(text.split(',').map(str::trim).filter(|text| !text.is_empty()).map(String::from).collect()),
        });
        let texts: Vec<String> = or_note_unreadable(texts, key, text, workload);
        read_addresses(&texts, slot, workload)
    }

    /// Adds what the annotations state to a workload that has its own interfaces, apart from the keys in `skipped`.
    pub fn read(&self, skipped: &[&str], workload: &mut Workload) {
        let by_link = OnceCell::new();
        let keys = self.annotations.into_iter().flat_map(Map::keys).filter(|key| self.get(key).is_some());
        for (name, key) in keys.filter_map(|name| Some((name.as_str(), Key::parse(name)?))) {
            match key.form {
                _ if skipped.contains(&name) => {}
                Form::Attachments => self.read_attachments(name, workload),
                Form::ByNetwork => self.read_by_network(name, by_link.get_or_init(|| slots(workload)), workload),
                Form::BySlot => self.read_by_slot(name, workload),
                Form::Subnet => {}
                _ => self.read_for_plugin(name, &key, by_link.get_or_init(|| slots(workload)), workload),
            }
        }
        // Kube-OVN also takes addresses from Multus' annotation.
        for interface in workload.interfaces.iter_mut().filter(|interface| interface.subnet.is_empty()) {
            if let Link::Network(Network { namespace, name }) = &interface.link {
                interface.subnet = self.subnet(&format!("{name}.{namespace}.ovn"));
            }
        }
    }

    fn read_attachments(&self, key: &str, workload: &mut Workload) {
        for (attachment, slot, namespace) in self.attachments(key, workload) {
            let stated = attachment.read(&slot, namespace, workload);
            state(key, stated, workload);
            state_shadowed(&attachment, &slot, namespace, workload);
        }
    }

    /// The interface that a plugin's annotation is for: the `nth` on its network, unless it names one.
    fn interface(&self, network: Option<Network>, name: Option<&str>, nth: usize, by_link: &Slots) -> Interface {
        let Some(network) = network else { return Interface::new(self.primary, Link::Primary) };
        let (fallback, link) = (network.to_string(), Link::Network(network));
        let slots = by_link.get(&link).map_or(&[][..], Vec::as_slice);
        let found = match name {
            Some(name) => slots.iter().find(|(slot, hashed)| name == slot || name == hashed),
            None => slots.get(nth),
        };
        Interface::new(found.map_or(name.unwrap_or(&fallback), |(slot, _)| slot), link)
    }

    fn read_for_plugin(&self, name: &str, key: &Key<'_>, by_link: &Slots, workload: &mut Workload) {
        let mut stated = self.interface(key.network.clone(), key.interface, 0, by_link);
        let (slot, text) = (stated.slot.clone(), self.get(name).unwrap_or_default());
        match key.form {
            Form::Mac => stated.mac = read_mac(Some(text), &slot, workload),
            // Of several candidates, the plugin writes the one that it takes into ip_address.
            Form::Candidates => {
                let ips: Result<Vec<Spelled<Address>>, _> = text.split(',').take(3).map(str::parse).collect();
                let is_one = |ips: &Vec<Spelled<Address>>| match &ips[..] {
                    [one, other] => one.value.family() != other.value.family(),
                    ips => ips.len() == 1,
                };
                stated.ips = ips.ok().filter(is_one).unwrap_or_default();
            }
            Form::Reference => {}
            form => stated.ips = self.addresses(name, form, &slot, workload),
        }
        if !key.provider.is_empty() {
            stated.subnet = self.subnet(key.provider);
            let allocated = self.get(&format!("{}.kubernetes.io/allocated", key.provider));
            stated.assigned = !self.is_guest && allocated == Some("true");
        }
        defer(&stated, key.form == Form::Mac, workload);
        state(name, stated, workload);
    }

    fn read_by_network(&self, key: &str, by_link: &Slots, workload: &mut Workload) {
        let text = self.get(key).unwrap_or_default();
        let networks = limits::check(text).and_then(|()| {
            let networks: BTreeMap<String, serde_json::Map<String, Value>> =
                serde_json::from_str(text).map_err(|error| format!("is not a JSON object of networks ({error})"))?;
            at_most(MAX_INTERFACES, networks.len(), "networks").map_err(|why| format!("is too long: {why}"))?;
            Ok(networks)
        });
        for (name, fields) in &or_note_unreadable(networks, key, text, workload) {
            let (network, nth) = match name.split('/').collect::<Vec<_>>()[..] {
                [namespace, name] => (Some(Network::new(name, namespace)), 0),
                [namespace, name, nth] => (Some(Network::new(name, namespace)), nth.parse().unwrap_or(0)),
                _ => (None, 0),
            };
            let mut stated = Interface { assigned: !self.is_guest, ..self.interface(network, None, nth, by_link) };
            let field = |name| multus::field(fields, name).map(|(_, value)| value);
            let ips = field("ip_addresses").and_then(Value::as_array).filter(|list| !list.is_empty());
            let texts = ips.map_or_else(|| Vec::from_iter(field("ip_address")), |list| list.iter().collect());
            let texts = texts.into_iter().filter_map(Value::as_str).filter(|text| !text.is_empty());
            stated.ips = read_addresses(&Vec::from_iter(texts), &stated.slot, workload);
            stated.mac = read_mac(field("mac_address").and_then(Value::as_str), &stated.slot, workload);
            [false, true].into_iter().for_each(|mac| defer(&stated, mac, workload));
            state(&format!("{key} {}", quote(name)), stated, workload);
        }
    }

    /// Nobody delivers these on a Multus network, so there Berth does.
    fn read_by_slot(&self, key: &str, workload: &mut Workload) {
        let declared = workload.interfaces.iter().enumerate().rev().filter(|(_, one)| !one.is_stated());
        let slots: BTreeMap<_, _> = declared.map(|(at, one)| (one.slot.clone(), at)).collect();
        for (slot, texts) in read_by_slot(key, self.get(key).filter(|_| self.is_guest), workload) {
            let ips = read_addresses(&texts, &slot, workload);
            let slot = Interface::new(&slot, Link::Primary).slot;
            let Some(declared) = slots.get(&slot).map(|at| &mut workload.interfaces[*at]) else { continue };
            if declared.ip_want != IpWant::Never {
                declared.suggested = ips.clone();
            }
            let stated = Interface { ips, ..Interface::new(&slot, declared.link.clone()) };
            state(key, stated, workload);
        }
    }
}

/// What was read of an annotation, or else nothing, with the text noted as malformed.
fn or_note_unreadable<T: Default>(read: Result<T, String>, key: &str, text: &str, workload: &mut Workload) -> T {
    read.map_err(|why| note_unreadable(workload, format!("{} {why}", bounded(key, MAX_NAME)), text)).unwrap_or_default()
}

fn state(key: &str, interface: Interface, workload: &mut Workload) {
    if interface.mac.get().is_some() || !interface.ips.is_empty() {
        workload.interfaces.push(Interface { stated_in: bounded(key, MAX_NAME), ..interface });
    }
}

pub(crate) fn state_shadowed(attachment: &Attachment, slot: &str, namespace: &str, workload: &mut Workload) {
    let shadowed = attachment.read_shadowed(slot, namespace, workload);
    state("cni-args", shadowed, workload);
}

/// Leaves an interface's MAC, or else its addresses, to the plugin. What Berth gave would override or contradict them.
fn defer(stated: &Interface, mac: bool, workload: &mut Workload) {
    for interface in workload
        .interfaces
        .iter_mut()
        .filter(|interface| interface.slot == stated.slot && interface.link == stated.link)
    {
        if !mac {
            (interface.ip_want, interface.exemption) = (IpWant::Never, interface.exemption.or(Some(Exemption::Plugin)));
        } else if interface.link != Link::Primary && stated.mac != MacField::Empty {
            // On the primary network the annotation is for the launcher pod, and a guest has a MAC of its own.
            (interface.mac_want, interface.exemption) =
                (MacWant::Never, interface.exemption.or(Some(Exemption::Plugin)));
        }
    }
}
