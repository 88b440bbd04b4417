//! Multus' list of network attachments, in its comma form and its JSON form.

use std::net::IpAddr;

use berth_core::{Address, Interface, Link, Mac, Network, Spelled, Workload};
use serde_json::{Map, Value, json};

use crate::adapter::{read_address, read_mac};

/// One element of the list. It is kept whole, so keys that Berth does not know survive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Attachment(Map<String, Value>);

/// Multus is written in Go, whose JSON decoder takes `IPS` and `ipſ` for `ips`.
fn fold(key: &str) -> String {
    key.to_uppercase().to_lowercase()
}

fn field<'a>(object: &'a Map<String, Value>, name: &str) -> Option<(&'a String, &'a Value)> {
    object.iter().find(|(key, _)| fold(key) == name)
}

pub(crate) fn parse(text: &str) -> Result<Vec<Attachment>, String> {
    if text.contains(['[', '{', '"']) {
        let elements: Vec<Map<String, Value>> =
            serde_json::from_str(text).map_err(|error| format!("is not a JSON list of networks ({error})"))?;
        return elements.into_iter().map(Attachment::checked).collect();
    }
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
    let same =
        [Some(current), stored].into_iter().flatten().find(|text| parse(text).is_ok_and(|own| own == attachments));
    same.map_or_else(
        || Value::from_iter(attachments.iter().map(|one| Value::Object(one.0.clone()))).to_string(),
        str::to_owned,
    )
}

impl Attachment {
    fn checked(element: Map<String, Value>) -> Result<Self, String> {
        let is_list = |value: &Value| value.as_array().is_some_and(|list| list.iter().all(Value::is_string));
        let args = field(&element, "cni-args").and_then(|(_, args)| args.as_object());
        for (object, names) in [
            (Some(&element), &["name", "namespace", "interface", "mac", "ips", "cni-args"][..]),
            (args, &["mac", "ips"]),
        ] {
            for name in names {
                let mut values =
                    object.into_iter().flatten().filter(|(key, _)| fold(key) == *name).map(|(_, value)| value);
                let (fits, form) = match *name {
                    "ips" => (is_list as fn(&Value) -> bool, "a list of strings"),
                    "cni-args" => (Value::is_object as _, "an object"),
                    _ => (Value::is_string as _, "a string"),
                };
                if values.next().is_some_and(|value| !value.is_null() && !fits(value)) || values.next().is_some() {
                    return Err(format!("has an element whose {name:?} is not {form}, given once"));
                }
            }
        }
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

    /// The strings under a key, here and in `cni-args`, where plugins also look for them.
    fn texts(&self, name: &str) -> Vec<&str> {
        let args = field(&self.0, "cni-args").and_then(|(_, args)| args.as_object());
        let values = [Some(&self.0), args].into_iter().flatten().filter_map(|object| field(object, name));
        let lists = values.map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        let texts =
            lists.map(|list| list.iter().filter_map(Value::as_str).filter(|text| !text.is_empty()).collect::<Vec<_>>());
        // Plugins prefer the element's own key, and then ignore the other.
        texts.into_iter().find(|texts| !texts.is_empty()).unwrap_or_default()
    }

    fn set(&mut self, name: &str, value: Value) {
        let key = field(&self.0, name).map_or(name, |(key, _)| key).to_owned();
        self.0.insert(key, value);
    }

    pub fn interface_name(&self) -> Option<&str> {
        self.text("interface")
    }

    pub fn network(&self, default_namespace: &str) -> Network {
        Network::new(self.text("name").unwrap_or_default(), self.text("namespace").unwrap_or(default_namespace))
    }

    /// Whether another allocator gives this attachment its addresses. Multus refuses `ips` beside that.
    pub fn has_own_claim(&self) -> bool {
        self.text("ipam-claim-reference").is_some()
    }

    pub fn read(&self, slot: &str, default_namespace: &str, workload: &mut Workload) -> Interface {
        let mut interface = Interface::new(slot, Link::Network(self.network(default_namespace)));
        interface.mac = read_mac(self.texts("mac").first().copied(), slot, workload);
        interface.ips = self.texts("ips").into_iter().filter_map(|text| read_address(text, slot, workload)).collect();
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

    pub fn default_route(&self) -> Option<&Value> {
        field(&self.0, "default-route").map(|(_, value)| value)
    }

    pub fn route_like(&mut self, other: &Self) {
        if let Some(route) = other.default_route() {
            self.set("default-route", route.clone());
        }
    }

    pub fn route_through(&mut self, gateways: &[IpAddr]) {
        if !gateways.is_empty() {
            self.set("default-route", json!(gateways));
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
    fn what_could_be_read_two_ways_is_refused() {
        for (text, why) in [
            (r#"[{"name":"a","ips":[],"IPs":["192.0.2.1"]}]"#, "\"ips\" is not a list of strings, given once"),
            (r#"[{"name":"a","ips":"192.0.2.1"}]"#, "\"ips\" is not a list"),
            (r#"{"name":"a"}"#, "is not a JSON list"),
            ("a,,b", "without a name"),
            ("a/b/c", "is not a comma list"),
        ] {
            assert!(parse(text).unwrap_err().contains(why), "{text}");
        }
    }
}
