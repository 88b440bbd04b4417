//! Berth's own AddressReservation, which is a workload with one interface that never runs.

use std::time::{Duration, UNIX_EPOCH};

use berth_core::{
    Assignment, Interface, IpWant, KeptFor, Kind, Link, MacField, MacWant, Malformed, Network, Observed, PoolKind,
    Retention, Text, Workload, is_dns_label, is_dns_subdomain, quote,
};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::crds::reservation::{ReservationSpec, ReservationStatus, TargetKind, TargetSpec};
use crate::kinds::kubevirt::VM;
use crate::kinds::pod::POD;
use crate::kinds::{Adapter, Object, read_addresses, read_mac};
use crate::meta::Meta;
use crate::meta::patch::Patch;
use crate::{Resource, names};

pub static RESERVATION: Adapter = Adapter::of::<Reservation>();

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Reservation {
    pub metadata: Meta,
    pub spec: ReservationSpec,
    pub status: ReservationStatus,
}

impl TargetKind {
    pub fn holder(self) -> Kind {
        match self {
            Self::VirtualMachine => VM.holder.clone(),
            Self::Pod => POD.holder.clone(),
        }
    }

    /// `None` for a kind of holder that no reservation can be for.
    pub fn of(holder: &Kind) -> Option<Self> {
        [Self::VirtualMachine, Self::Pod].into_iter().find(|kind| kind.holder() == holder.shared())
    }
}

fn given(text: Option<&String>) -> Option<&str> {
    text.map(|text| text.trim()).filter(|text| !text.is_empty())
}

impl Reservation {
    /// Seconds since 1970. `None` if it never expires, or if that cannot be read.
    pub fn expires(&self) -> Option<u64> {
        let time: Timestamp = given(self.spec.expires.as_ref())?.parse().ok()?;
        Some(time.as_second().try_into().unwrap_or(0))
    }

    /// Whether Berth made it, for a pool's `retain`.
    pub fn is_retained(&self) -> bool {
        self.metadata.label(names::RETAINED) == Some("true")
    }

    /// The object to create for a retention, at this many seconds since 1970.
    pub fn retaining(retention: &Retention, now: u64) -> Value {
        let Retention { namespace, name, kept_for, values, time, .. } = retention;
        let expires = UNIX_EPOCH + Duration::from_secs(now) + *time;
        let target = |kind| TargetSpec {
            kind,
            name: kept_for.name.to_string(),
            interface: kept_for.slot.as_ref().map(Text::to_string),
        };
        let spec = ReservationSpec {
            network: None,
            target: TargetKind::of(&kept_for.kind).map(target),
            ips: values.iter().filter_map(|(value, _)| Some(value.as_ip()?.to_string())).collect(),
            mac: values.iter().find_map(|(value, _)| Some(value.as_mac()?.to_string())),
            description: Some(format!("Retained from the deleted {} {}", kept_for.kind, kept_for.name)),
            expires: Some(humantime::format_rfc3339_seconds(expires).to_string()),
        };
        // An entry does not name its network, so the pools say which space the addresses are in.
        let mut pools: Vec<_> =
            values.iter().filter(|(value, _)| value.as_ip().is_some()).map(|(_, pool)| &**pool).collect();
        pools.dedup();
        let mut object = Self::manifest(namespace, name, &spec, &pools.join(","));
        object["metadata"]["labels"] = json!({names::RETAINED: "true"});
        object
    }

    /// `pools` is the list of IpPools to name, which may be empty.
    pub fn manifest(namespace: &str, name: &str, spec: &ReservationSpec, pools: &str) -> Value {
        let mut metadata = json!({"namespace": namespace, "name": name});
        if !pools.is_empty() {
            metadata["annotations"] = json!({PoolKind::Ip.annotation(): pools});
        }
        json!({"apiVersion": "berth.dev/v1", "kind": Self::RESOURCE.kind, "metadata": metadata, "spec": spec})
    }

    /// Each field that has the wrong form, its text, and the form that it should have.
    fn mistakes(&self, network: Option<&Network>) -> impl Iterator<Item = (&str, &str, &str)> {
        let ReservationSpec { network: reference, target, expires, .. } = &self.spec;
        let is_network = network.is_none_or(|net| is_dns_label(&net.namespace) && is_dns_subdomain(&net.name));
        let name = target.as_ref().map(|target| &*target.name).filter(|name| !is_dns_subdomain(name));
        [
            ("network", given(reference.as_ref()).filter(|_| !is_network), "a network such as blue or default/blue"),
            ("for.name", name, "an object's name, in lower-case letters, digits, - and ."),
            (
                "expires",
                given(expires.as_ref()).filter(|_| self.expires().is_none()),
                "a time such as 2027-01-31T00:00:00Z",
            ),
        ]
        .into_iter()
        .filter_map(|(field, text, form)| Some((field, text?, form)))
    }
}

impl Object for Reservation {
    /// With `crds.install=false`, an upgrade can come before this CRD does.
    const RESOURCE: Resource = Resource::optional("berth.dev", "AddressReservation", "addressreservations");
    const HOLDER: Kind = Kind::RESERVATION;

    fn meta(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    fn describe(&self, workload: &mut Workload) {
        let ReservationSpec { network, target, ips, mac, .. } = &self.spec;
        let network = given(network.as_ref()).map(|text| Network::new(text, &self.metadata.namespace));
        for (field, text, form) in self.mistakes(network.as_ref()) {
            let message = format!("spec.{field}: {} is not {form}", quote(text));
            workload.flaws.push(Malformed { message, text: quote(text), hides_values: false });
        }
        let mut interface = Interface::new("", network.map_or(Link::Unknown, Link::Network));
        (interface.mac, interface.ips) = (read_mac(mac.as_deref(), "", workload), read_addresses(ips, "", workload));
        if interface.mac == MacField::Empty && ips.is_empty() {
            (interface.mac_want, interface.ip_want) = (MacWant::Always, IpWant::EachFamily);
        }
        workload.interfaces.push(interface);
        workload.kept_for = target.as_ref().map(|target| KeptFor {
            kind: target.kind.holder(),
            name: target.name.as_str().into(),
            slot: given(target.interface.as_ref()).map(Text::from),
        });
    }

    fn patch(&self, _: Option<&Self>, assignment: &Assignment, patch: &mut Patch) {
        let Some(values) = assignment.interfaces.first() else { return };
        if let Some(mac) = values.mac.as_ref().filter(|_| given(self.spec.mac.as_ref()).is_none()) {
            patch.set(&["spec"], "mac", mac.text.as_str());
        }
        if self.spec.ips.is_empty() && !values.ips.is_empty() {
            patch.set(&["spec"], "ips", Vec::from_iter(values.ips.iter().map(|address| address.value.ip.to_string())));
        }
    }

    fn observe(&self, observed: Observed) -> Option<Observed> {
        Some(observed.without_prefixes())
    }
}
