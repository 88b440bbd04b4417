//! What a VMI reports of its addresses, and what its VM shows of that.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use berth_core::limits::{MAX_NAME, MAX_WORD};
use berth_core::{Address, IpRange, Link, Mac, Record, Report, Reported, Text, bounded};
use serde::Deserialize;
use serde_json::{Value, json};

use super::vmi::Vmi;
use crate::limits::small;
use crate::meta::Meta;
use crate::names;

/// No more than this many of a guest's texts are read.
const MAX_TEXTS: usize = 1024;
/// A guest has one pod network, with two ranges.
const MAX_HIDDEN: usize = 16;
/// A longer annotation is not as Berth would write it.
const MAX_SHOWN: usize = 32 << 10;
/// What a masquerading guest has, unless its network says otherwise.
pub(super) const MASQUERADE: [&str; 2] = ["10.0.2.2", "fd10:0:2::2"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Text,
    printable_status: Text,
    /// The guest fills these, so one that has the wrong form must not hide the others.
    #[serde(deserialize_with = "small")]
    interfaces: Value,
}

/// `None` unless the VMI is running. One whose node has gone quiet may well be.
pub fn read(json: &str) -> Option<Report> {
    let Object { status } = serde_json::from_str(json)
        .ok()
        .filter(|object: &Object| ["Running", "Unknown"].contains(&&*object.status.phase))?;
    let (meta, vmi, workload) = crate::kinds::read::<Vmi>(json, None).ok()?;
    let networks = vmi
        .iter()
        .flat_map(|vmi| &vmi.spec)
        .flat_map(|spec| spec.networks())
        .filter_map(|network| network.pod.as_ref());
    let hidden = networks.flat_map(|pod| [&pod.v4, &pod.v6]).flatten().map(String::as_str).chain(MASQUERADE);
    let hidden: Vec<IpRange> = hidden.filter_map(|text| text.parse().ok()).take(MAX_HIDDEN).collect();
    // An element without a name is a bridge or a tunnel of the guest's own.
    let named = status.interfaces.as_array().into_iter().flatten().filter_map(|element| {
        Some((element["name"].as_str().filter(|name| (1..=MAX_NAME).contains(&name.len()))?, element))
    });
    let texts = named.clone().flat_map(|(name, element)| {
        let all = element["ipAddresses"].as_array().filter(|all| !all.is_empty());
        all.map_or(std::slice::from_ref(&element["ipAddress"]), Vec::as_slice).iter().map(move |text| (name, text))
    });
    let address = |(name, text): (&str, &Value)| {
        let (ip, unknown) =
            (text.as_str()?.parse::<Address>().ok()?.ip, berth_core::Interface::new(name, Link::Primary));
        let interface = workload.interface(&unknown.slot).unwrap_or(&unknown);
        let assigned: Vec<_> = interface.ips.iter().map(|address| address.value.ip).collect();
        let masqueraded = interface.link == Link::Primary && hidden.iter().any(|range| range.contains(ip));
        Reported::new(ip, &interface.slot, &interface.link, &assigned).filter(|_| !masqueraded)
    };
    let addresses: Box<[Reported]> = texts.take(MAX_TEXTS).filter_map(address).collect();
    let from_agent =
        |element: &Value| element["infoSource"].as_str().is_some_and(|sources| sources.contains("guest-agent"));
    let spoken: BTreeSet<_> = named.filter(|(_, element)| from_agent(element)).map(|(name, _)| name).collect();
    let plugged = vmi.iter().flat_map(|vmi| &vmi.spec).flat_map(|spec| spec.plugged());
    let quiet = plugged.filter_map(|name| {
        let slot = berth_core::Interface::new(name, Link::Primary).slot;
        (!spoken.contains(name) || addresses.iter().all(|reported| reported.slot != slot)).then_some(slot)
    });
    Some(Report { quiet: quiet.collect(), addresses, holder: Vmi::holder(&meta), vmi: meta.uid })
}

/// The MAC that each of a VMI's interfaces has.
pub fn macs(json: &str) -> BTreeMap<Text, Mac> {
    let Object { status } = serde_json::from_str(json).unwrap_or_default();
    let mac = |element: &Value| Some((element["name"].as_str()?.into(), element["mac"].as_str()?.parse().ok()?));
    status.interfaces.as_array().into_iter().flatten().filter_map(mac).collect()
}

/// A VM, as far as its reported addresses go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmAddresses {
    /// Its `printableStatus`.
    pub state: Text,
    /// `None` if it has none of the annotations.
    pub record: Option<Box<Record>>,
    /// The annotations are not as Berth would write that record.
    pub garbled: bool,
}

const KEYS: [&str; 4] =
    [names::ADDRESSES, names::ADDRESSES_FROM, names::ADDRESSES_WAITING, names::ADDRESSES_BY_INTERFACE];

fn texts(Record { addresses, vmi, waiting, slots }: &Record) -> [Option<String>; 4] {
    let some = !addresses.is_empty();
    [
        some.then(|| json!(addresses).to_string()),
        some.then(|| vmi.to_string()),
        waiting.then(|| "true".to_owned()),
        (!slots.is_empty()).then(|| json!(BTreeMap::from_iter(slots.iter().cloned())).to_string()),
    ]
}

impl VmAddresses {
    pub fn read(meta: &Meta, json: &str) -> Self {
        let state =
            bounded(&serde_json::from_str::<Object>(json).unwrap_or_default().status.printable_status, MAX_WORD);
        let stored = KEYS.map(|key| meta.annotation(key));
        let [addresses, vmi, waiting, slots] = stored.map(|text| text.filter(|text| text.len() <= MAX_SHOWN));
        let addresses: Vec<IpAddr> = addresses.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let slots: BTreeMap<_, _> = slots.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let slots = Box::<[_]>::from_iter(slots).into_vec();
        let record = Record { addresses, vmi: vmi.unwrap_or_default().into(), waiting: waiting.is_some(), slots };
        let garbled = texts(&record).each_ref().map(Option::as_deref) != stored;
        Self { state, record: Some(record).filter(|record| *record != Record::default()).map(Box::new), garbled }
    }

    pub fn record(&self) -> &Record {
        static NONE: Record =
            Record { addresses: Vec::new(), vmi: Text::new_static(""), waiting: false, slots: Vec::new() };
        self.record.as_deref().unwrap_or(&NONE)
    }

    pub fn shows(&self, record: &Record) -> bool {
        !self.garbled && self.record() == record
    }
}

/// The merge patch that makes a VM show the record.
pub fn patch(record: &Record) -> Value {
    json!({"metadata": {"annotations": Value::from_iter(KEYS.into_iter().zip(texts(record)))}})
}
