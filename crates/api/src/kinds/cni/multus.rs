//! Multus' list of network attachments, in its comma form and its JSON form.

use std::collections::BTreeSet;
use std::net::IpAddr;

use berth_core::{Address, Family, Interface, Link, MAX_INTERFACES, Mac, MacField, Network, Spelled, Workload};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::kinds::{read_addresses, read_mac};
use crate::limits::{self, at_most};

/// Multus looks for the network that replaces the primary one here, unless told otherwise.
pub(crate) const DEFAULT_NAMESPACE: &str = "kube-system";

/// One element of the list. It is kept whole, so keys that Berth does not know survive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Attachment(Map<String, Value>);

/// Multus is written in Go, whose JSON decoder takes `IPS` and `ipſ` for `ips`.
fn is_named(key: &str, name: &str) -> bool {
    key.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).eq(name.chars())
}

pub(crate) fn field<'a>(object: &'a Map<String, Value>, name: &str) -> Option<(&'a String, &'a Value)> {
    object.iter().find(|(key, _)| is_named(key, name))
}

/// An object's keys and values as they were written. Of a repeated key, Go keeps some of each value.
struct Pairs<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Pairs<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Pairs<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self, M::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

impl Pairs<'_> {
    /// Checks that each of these keys has its form and is there at most once.
    fn check(&self, names: &[&str]) -> Result<(), String> {
        for name in names {
            let mut values = self.0.iter().filter(|(key, _)| is_named(key, name)).map(|(_, value)| value.get());
            let Some(text) = values.next() else { continue };
            let (fits, form) = match *name {
                "ips" => (serde_json::from_str::<Option<Vec<String>>>(text).is_ok(), "a list of strings"),
                "cni-args" => match serde_json::from_str::<Option<Pairs<'_>>>(text) {
                    Ok(Some(args)) => (args.check(&["mac", "ips"]).map(|()| true)?, "an object"),
                    other => (other.is_ok(), "an object"),
                },
                _ => (serde_json::from_str::<Option<String>>(text).is_ok(), "a string"),
            };
            if !fits || values.next().is_some() {
                return Err(format!("has an element whose {name:?} is not {form}, given once"));
            }
        }
        Ok(())
    }
}

pub(crate) fn parse(text: &str) -> Result<Vec<Attachment>, String> {
    limits::check(text)?;
    let at_most = |count| at_most(MAX_INTERFACES, count, "networks").map_err(|why| format!("is too long: {why}"));
    if text.contains(['[', '{', '"']) {
        let unreadable = |error| format!("is not a JSON list of networks ({error})");
        let elements: Vec<Pairs<'_>> = serde_json::from_str(text).map_err(unreadable)?;
        at_most(elements.len())?;
        for element in elements {
            element.check(&["name", "namespace", "interface", "interfacerequest", "mac", "ips", "cni-args"])?;
        }
        let elements: Vec<Map<String, Value>> = serde_json::from_str(text).map_err(unreadable)?;
        return elements.into_iter().map(Attachment::checked).collect();
    }
    at_most(text.split(',').count())?;
    let element = |item: &str| {
        let (reference, interface) = item.split_once('@').unwrap_or((item, ""));
        let (namespace, name) = reference.split_once('/').unwrap_or(("", reference));
        let fields =
            [("name", name), ("namespace", namespace), ("interface", interface)].map(|(key, text)| (key, text.trim()));
        if fields.iter().any(|(_, text)| text.contains(['/', '@', ' '])) {
            return Err("is not a comma list of [namespace/]name[@interface]".to_owned());
        }
        let present = fields.into_iter().filter(|(_, text)| !text.is_empty());
        Attachment::checked(present.map(|(key, text)| (key.to_owned(), text.into())).collect())
    };
    if text.trim().is_empty() { Ok(Vec::new()) } else { text.split(',').map(element).collect() }
}

/// The annotation's new text: `current` or `stored` if either says the same, so that no bytes change needlessly.
pub(crate) fn print(attachments: &[Attachment], current: &str, stored: Option<&str>) -> String {
    let same = [Some(current), stored]
        .into_iter()
        .flatten()
        .find(|text| parse(text).is_ok_and(|parsed| parsed == attachments));
    same.map_or_else(
        || Value::from_iter(attachments.iter().map(|one| Value::Object(one.0.clone()))).to_string(),
        str::to_owned,
    )
}

impl Attachment {
    fn checked(element: Map<String, Value>) -> Result<Self, String> {
        let attachment = Self(element);
        attachment
            .text("name")
            .is_some()
            .then_some(attachment)
            .ok_or_else(|| "has an element without a name".to_owned())
    }

    fn text(&self, name: &str) -> Option<&str> {
        field(&self.0, name)?.1.as_str().filter(|text| !text.is_empty())
    }

    /// The strings under a key: here, and in `cni-args`, where plugins also look for them. Empty lists are left out.
    fn lists(&self, name: &str) -> impl Iterator<Item = Vec<&str>> {
        let args = field(&self.0, "cni-args").and_then(|(_, args)| args.as_object());
        let values = [Some(&self.0), args].into_iter().flatten().filter_map(move |object| field(object, name));
        let lists = values.map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        let texts =
            lists.map(|list| list.iter().filter_map(Value::as_str).filter(|text| !text.is_empty()).collect::<Vec<_>>());
        texts.filter(|texts| !texts.is_empty())
    }

    /// Those that most plugins take.
    fn texts(&self, name: &str) -> Vec<&str> {
        self.lists(name).next().unwrap_or_default()
    }

    fn set(&mut self, name: &str, value: Value) {
        let key = field(&self.0, name).map_or(name, |(key, _)| key).to_owned();
        self.0.insert(key, value);
    }

    pub fn interface_name(&self) -> Option<&str> {
        self.text("interface").or_else(|| self.text("interfacerequest"))
    }

    pub fn network(&self, default_namespace: &str) -> Network {
        Network::new(self.text("name").unwrap_or_default(), self.text("namespace").unwrap_or(default_namespace))
    }

    /// Whether another allocator gives this attachment its addresses. Multus refuses `ips` beside that.
    pub fn has_own_claim(&self) -> bool {
        self.text("ipam-claim-reference").is_some()
    }

    pub fn read(&self, slot: &str, default_namespace: &str, workload: &mut Workload) -> Interface {
        self.read_nth(0, slot, default_namespace, workload)
    }

    /// What `cni-args` has beside the element's own keys. Some plugins take both, and some prefer these.
    pub fn read_shadowed(&self, slot: &str, default_namespace: &str, workload: &mut Workload) -> Interface {
        self.read_nth(1, slot, default_namespace, workload)
    }

    fn read_nth(&self, nth: usize, slot: &str, default_namespace: &str, workload: &mut Workload) -> Interface {
        let mut interface = Interface::new(slot, Link::Network(self.network(default_namespace)));
        let [macs, ips] = ["mac", "ips"].map(|name| self.lists(name).nth(nth).unwrap_or_default());
        interface.mac = match macs.first() {
            Some(text) if is_long_address(text) => MacField::Unreadable,
            text => read_mac(text.copied(), slot, workload),
        };
        interface.ips = read_addresses(&ips, slot, workload);
        interface
    }

    pub fn give_mac(&mut self, mac: &Spelled<Mac>) {
        if self.texts("mac") != [mac.text.as_str()] {
            self.set("mac", mac.text.as_str().into());
        }
    }

    pub fn give_ips(&mut self, ips: &[Spelled<Address>]) {
        let texts: Vec<_> = ips.iter().map(|ip| ip.text.as_str()).collect();
        let readable: Vec<_> = self.texts("ips").into_iter().filter(|text| text.parse::<Address>().is_ok()).collect();
        if !texts.is_empty() && readable != texts {
            self.set("ips", json!(texts));
        }
    }

    fn default_route(&self) -> Option<&Value> {
        field(&self.0, "default-route").map(|(_, value)| value).filter(|value| !value.is_null())
    }

    pub fn gateways(&self) -> Vec<IpAddr> {
        self.default_route().and_then(|list| Vec::deserialize(list).ok()).unwrap_or_default()
    }
}

/// Whether it is an EUI-64 or an InfiniBand address, as Go reads them. Neither can be the same as a MAC.
fn is_long_address(text: &str) -> bool {
    [(":", 2), ("-", 2), (".", 4), (" ", 16), (" ", 40)].into_iter().any(|(separator, width)| {
        let is_group = |group: &str| group.len() == width && group.bytes().all(|byte| byte.is_ascii_hexdigit());
        text.split(separator).all(is_group) && [16, 40].contains(&(text.split(separator).count() * width))
    })
}

/// The families for which a pod has asked for a default route. Multus refuses a second one of either.
pub(crate) struct DefaultRoutes(BTreeSet<Family>);

impl DefaultRoutes {
    pub fn of<'a>(attachments: impl IntoIterator<Item = &'a Attachment>) -> Self {
        let families = |attachment: &Attachment| match attachment.gateways() {
            gateways if gateways.is_empty() => Family::BOTH.to_vec(),
            gateways => gateways.into_iter().map(Family::of).collect(),
        };
        Self(attachments.into_iter().filter(|one| one.default_route().is_some()).flat_map(families).collect())
    }

    /// Routes through each of these gateways whose family has no route yet.
    pub fn give(&mut self, attachment: &mut Attachment, gateways: &[IpAddr]) {
        for &gateway in gateways {
            if self.0.insert(Family::of(gateway)) {
                let existing = attachment.default_route().and_then(Value::as_array).into_iter().flatten().cloned();
                attachment.set("default-route", existing.chain([json!(gateway)]).collect());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_say_the_same() {
        let json = r#"[{"name":"a"},{"name":"b","namespace":"x","interface":"eth7"}]"#;
        assert_eq!(parse(" a, x/b@eth7 "), parse(json));
        assert_eq!(parse(" "), Ok(Vec::new()));
    }

    #[test]
    fn addresses_are_found_wherever_a_plugin_would_find_them() {
        for text in [
            r#"[{"NAME":"a","IPS":["192.0.2.1/24"]}]"#,
            r#"[{"name":"a","ipſ":["192.0.2.1/24"]}]"#,
            r#"[{"name":"a","ips":[],"cni-args":{"ips":["192.0.2.1/24"]}}]"#,
        ] {
            assert_eq!(parse(text).unwrap()[0].texts("ips"), ["192.0.2.1/24"], "{text}");
        }
    }

    #[test]
    fn a_pod_gets_one_default_route_of_each_family_and_its_own_comes_first() {
        let gateways = ["192.0.2.1", "2001:db8::1"].map(|ip| ip.parse().unwrap());
        for (existing, offered, expected) in [
            (json!(null), [&gateways[..], &gateways], json!([gateways, null])),
            (json!(null), [&gateways[..1], &gateways], json!([[gateways[0]], [gateways[1]]])),
            (json!(["10.0.0.1"]), [&gateways, &gateways], json!([[gateways[1]], ["10.0.0.1"]])),
            (json!(["10.0.0.1"]), [&[], &gateways], json!([null, ["10.0.0.1", gateways[1]]])),
            (json!([]), [&gateways, &gateways], json!([null, []])),
        ] {
            let mut attachments =
                parse(&json!([{"name": "a"}, {"name": "b", "default-route": existing}]).to_string()).unwrap();
            let mut routes = DefaultRoutes::of(&attachments);
            attachments.iter_mut().zip(offered).for_each(|(attachment, gateways)| routes.give(attachment, gateways));
            assert_eq!(json!(Vec::from_iter(attachments.iter().map(Attachment::default_route))), expected);
        }
    }

    #[test]
    fn what_could_be_read_two_ways_is_refused() {
        for (text, why) in [
            (r#"[{"name":"a","ips":[],"IPs":["192.0.2.1"]}]"#, "\"ips\" is not a list of strings, given once"),
            (r#"[{"name":"a","ips":"192.0.2.1"}]"#, "\"ips\" is not a list"),
            (r#"{"name":"a"}"#, "is not a JSON list"),
            (r#"[{"name":"a","mac":"02:00:00:00:00:01","mac":null}]"#, "\"mac\" is not a string, given once"),
            (
                r#"[{"name":"a","cni-args":{"ips":["192.0.2.1"]},"cni-args":{}}]"#,
                "\"cni-args\" is not an object, given",
            ),
            (r#"[{"name":"a","cni-args":{"ips":"192.0.2.1"}}]"#, "\"ips\" is not a list"),
            ("a,,b", "without a name"),
            ("a/b/c", "is not a comma list"),
        ] {
            assert!(parse(text).unwrap_err().contains(why), "{text}");
        }
    }
}
