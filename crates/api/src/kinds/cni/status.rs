//! What Multus reports that a pod's interfaces have, as the audit reads it.
//!
//! The pod adapter reads the same annotation more leniently, and never adopts from it. The audit has its own reading, so
//! that it can report a status that is unreadable, and so that a mistake in the adapter does not hide from it.

use berth_core::limits::MAX_STORED_VALUES;
use berth_core::{Address, HeldValue, Link, MacOrIp, Network, Text};
use serde::Deserialize;

use super::{MULTUS_DEFAULT, MULTUS_STATUS};
use crate::{Meta, limits};

pub fn read(pod: &Meta) -> serde_json::Result<Vec<HeldValue>> {
    #[derive(Deserialize)]
    struct Status {
        name: Option<String>,
        interface: Option<Text>,
        mac: Option<String>,
        ips: Option<Vec<String>>,
        default: Option<bool>,
    }
    let Some(text) = pod.annotation(MULTUS_STATUS).filter(|text| !text.trim().is_empty()) else {
        return Ok(Vec::new());
    };
    limits::check(text).map_err(serde::de::Error::custom)?;
    let mut wired = Vec::new();
    for Status { name, interface, mac, ips, default } in
        serde_json::from_str::<Option<Vec<Status>>>(text)?.into_iter().flatten()
    {
        let link = match name {
            Some(name) if default != Some(true) || pod.annotation(MULTUS_DEFAULT).is_some() => {
                Link::Network(Network::new(&name, &pod.namespace))
            }
            _ => Link::Primary,
        };
        let ips =
            ips.iter().flatten().filter_map(|text| Some(MacOrIp::Ip(text.parse::<Address>().ok()?.ip, link.clone())));
        let values = mac.and_then(|text| text.parse().ok()).map(MacOrIp::Mac).into_iter().chain(ips);
        wired.extend(values.map(|value| HeldValue::new(&interface.clone().unwrap_or_default(), value)));
    }
    if wired.len() > MAX_STORED_VALUES { Err(serde::de::Error::custom("it has too many values")) } else { Ok(wired) }
}
