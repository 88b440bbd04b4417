//! Where each of Berth's annotations and labels belongs, and warnings of those that are misspelt or misplaced.

use berth_core::{PoolKind, closest, quote};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Adapter;
use super::capi::MACHINE;
use super::kubevirt::{VM, VMI};
use super::pod::POD;
use crate::meta::{Map, loose_map};
use crate::names;

const PREFIX: &str = "berth.dev/";
const MAX_WARNINGS: usize = 16;

/// What some metadata is for. A pod's template counts as a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Site {
    Vm,
    VmTemplate,
    Vmi,
    Pod,
    /// Cluster API gives a Machine and its provider's machine the same annotations.
    Machine,
    Reservation,
    Namespace,
    Other,
}

impl Site {
    fn name(self) -> &'static str {
        match self {
            Self::Vm => "a VM",
            Self::VmTemplate => "a VM's template",
            Self::Vmi => "a VMI",
            Self::Pod => "a pod",
            Self::Machine => "a Machine",
            Self::Reservation => "an AddressReservation",
            Self::Namespace => "a namespace",
            Self::Other => "",
        }
    }
}

/// The path of each part of an object that has metadata.
fn sites(kind: &str) -> &'static [(&'static str, Site)] {
    const OWN: (&str, Site) = ("", Site::Other);
    match kind {
        "VirtualMachine" => &[("", Site::Vm), ("spec.template.", Site::VmTemplate)],
        "VirtualMachineInstance" => &[("", Site::Vmi)],
        "VirtualMachineInstanceReplicaSet" => &[OWN, ("spec.template.", Site::Vmi)],
        "VirtualMachinePool" => &[
            OWN,
            ("spec.virtualMachineTemplate.", Site::Vm),
            ("spec.virtualMachineTemplate.spec.template.", Site::VmTemplate),
        ],
        "Pod" => &[("", Site::Pod)],
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "Job" => &[OWN, ("spec.template.", Site::Pod)],
        "CronJob" => &[OWN, ("spec.jobTemplate.spec.template.", Site::Pod)],
        "Machine" | "CloudStackMachine" => &[("", Site::Machine)],
        "MachineDeployment" | "MachineSet" => &[OWN, ("spec.template.", Site::Machine)],
        "AddressReservation" => &[("", Site::Reservation)],
        "Namespace" => &[("", Site::Namespace)],
        _ => &[OWN],
    }
}

/// For a kind that makes workloads: the path of its template as a JSON pointer, and the kind that it makes.
pub fn template_of(kind: &str) -> Option<(String, &'static Adapter)> {
    let (path, made) = match sites(kind) {
        [(_, Site::Other), (path, Site::Pod), ..] => (path, &POD),
        [(_, Site::Other), (path, Site::Vm), ..] => (path, &VM),
        [(_, Site::Other), (path, Site::Vmi), ..] => (path, &VMI),
        [(_, Site::Other), (path, Site::Machine), ..] => (path, &MACHINE),
        _ => return None,
    };
    Some((format!("/{}", path.trim_end_matches('.').replace('.', "/")), made))
}

/// The keys that users set, and where each has an effect. On a namespace they are labels, elsewhere annotations.
const REQUESTS: [(&str, &[Site]); 11] = [
    (PoolKind::Mac.annotation(), &[Site::Vm, Site::Vmi, Site::Pod, Site::Reservation]),
    (PoolKind::Ip.annotation(), &[Site::Vm, Site::Vmi, Site::Pod, Site::Reservation, Site::Machine]),
    (PoolKind::Domain.annotation(), &[Site::Vm, Site::Vmi, Site::Pod, Site::Machine]),
    (names::REQUEST_IPS, &[Site::Vm, Site::Vmi]),
    (names::IPS, &[Site::VmTemplate, Site::Vmi]),
    (names::CLOUD_INIT, &[Site::VmTemplate, Site::Vmi]),
    (names::RENUMBER, &[Site::Vm]),
    (names::ADOPT, &[Site::Vm]),
    (names::VM, &[Site::Machine]),
    (names::ALLOCATE, &[Site::Namespace]),
    (names::POD_MACS, &[Site::Namespace]),
];

/// The keys that Berth writes. Controllers and backups copy them anywhere, to no harm.
const WRITTEN: [&str; 14] = [
    names::ADMISSION,
    names::RETAINED,
    names::NETWORK_DATA,
    names::PLACED,
    names::PLACED_BECAUSE,
    names::MOVABLE,
    names::ADDRESSES,
    names::ADDRESSES_FROM,
    names::ADDRESSES_WAITING,
    names::ADDRESSES_BY_INTERFACE,
    names::SEAL,
    names::VM_STATE,
    names::DECLARED_IN,
    names::EXPLAIN,
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    #[serde(deserialize_with = "loose_map")]
    labels: Option<Map>,
    #[serde(deserialize_with = "loose_map")]
    annotations: Option<Map>,
}

impl Keys {
    fn at(json: &str, path: &str) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Step<'a> {
            #[serde(borrow)]
            metadata: Option<&'a RawValue>,
            spec: Option<&'a RawValue>,
            template: Option<&'a RawValue>,
            job_template: Option<&'a RawValue>,
            virtual_machine_template: Option<&'a RawValue>,
        }
        let found = path.split('.').try_fold(json, |json, field| {
            let step: Step<'_> = serde_json::from_str(json).ok()?;
            let next = match field {
                "spec" => step.spec,
                "template" => step.template,
                "jobTemplate" => step.job_template,
                "virtualMachineTemplate" => step.virtual_machine_template,
                _ => step.metadata,
            };
            next.map(RawValue::get)
        });
        serde_json::from_str(found?).ok()
    }

    fn map(&self, of_labels: bool) -> Option<&Map> {
        if of_labels { self.labels.as_ref() } else { self.annotations.as_ref() }
    }
}

fn field(path: &str, of_labels: bool) -> String {
    format!("{path}metadata.{}", if of_labels { "labels" } else { "annotations" })
}

/// For a key that is not one of Berth's, and looks as if it was meant to be.
fn misspelt(key: &str) -> Option<String> {
    let (prefix, name) = key.split_once('/')?;
    let known = || REQUESTS.iter().map(|(key, _)| &key[PREFIX.len()..]);
    let like = match prefix {
        "berth.dev" => closest(name, known()).or_else(|| known().find(|known| name.len() > 3 && known.contains(name))),
        _ if prefix.starts_with("berth") || closest(prefix, ["berth.dev"]).is_some() => {
            Some(known().find(|known| *known == name)?)
        }
        _ => return None,
    };
    let advice = like.map_or("it has no effect".to_owned(), |like| format!("did you mean {PREFIX}{like}?"));
    Some(format!("Berth does not know {}; {advice}", quote(key)))
}

/// An object as it is being created or edited.
pub struct Applied<'a> {
    pub kind: &'a str,
    pub json: &'a str,
    pub stored: Option<&'a str>,
    /// Why Berth will not act on it at all.
    pub unseen: Option<&'a str>,
}

impl Applied<'_> {
    /// One for each key that the request brings or changes, and that will not do what it says.
    pub fn warnings(&self) -> Vec<String> {
        let read = |&(path, site)| (path, site, Keys::at(self.json, path).unwrap_or_default());
        let all = Vec::from_iter(sites(self.kind).iter().map(read));
        let mut warnings = Vec::new();
        for (path, site, keys) in &all {
            let before = self.stored.and_then(|json| Keys::at(json, path)).unwrap_or_default();
            for is_label in [true, false] {
                let is_new = |(key, value): &(&String, &String)| {
                    !WRITTEN.contains(&key.as_str())
                        && before.map(is_label).and_then(|map| map.get(*key)) != Some(value)
                };
                let new = keys.map(is_label).into_iter().flatten().filter(is_new);
                let faults = new.filter_map(|(key, value)| self.fault(&all, (*site, is_label), key, value));
                warnings.extend(faults.take(MAX_WARNINGS).map(|text| format!("{}: {text}", field(path, is_label))));
            }
        }
        warnings
    }

    fn fault(&self, all: &[(&str, Site, Keys)], here: (Site, bool), key: &str, value: &str) -> Option<String> {
        let Some((_, homes)) = REQUESTS.iter().find(|(known, _)| *known == key) else { return misspelt(key) };
        let is_label = homes.contains(&Site::Namespace);
        if homes.contains(&here.0) && here.1 == is_label {
            let why = match (key, value) {
                (names::ALLOCATE, "disabled" | "required" | "enabled") | (names::POD_MACS, "allocate") => return None,
                (names::ALLOCATE, _) => "its value must be disabled or required",
                (names::POD_MACS, _) => "its value must be allocate",
                (names::RENUMBER | names::ADOPT, _) if self.stored.is_none() => "it is only for a VM that exists",
                (names::IPS | names::VM, _) => return None,
                _ if value.trim().eq_ignore_ascii_case("none") => return None,
                _ => self.unseen?,
            };
            return Some(format!("{key} has no effect, since {why}"));
        }
        let advice = match all.iter().find(|(_, site, _)| homes.contains(site)) {
            Some((.., keys)) if keys.map(is_label).and_then(|map| map.get(key)).is_some_and(|found| found == value) => {
                return None;
            }
            _ if key == names::IPS && here.0 == Site::Vm => {
                format!("to ask for an address, use {}", names::REQUEST_IPS)
            }
            Some((path, ..)) => format!("put it in {}", field(path, is_label)),
            None => {
                let homes = Vec::from_iter(homes.iter().map(|site| site.name())).join(" or ");
                format!("it is {} of {homes}", if is_label { "a label" } else { "an annotation" })
            }
        };
        Some(format!("{key} has no effect here; {advice}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// An object with one key, at a path such as `spec.template.metadata.labels`.
    fn with(path: &str, key: &str, value: &str) -> String {
        path.rsplit('.').fold(json!({key: value}), |inner, field| json!({field: inner})).to_string()
    }

    #[test]
    fn a_key_that_will_not_do_what_it_says_is_warned_of_with_its_fix() {
        const OWN: &str = "metadata.annotations";
        const TEMPLATE: &str = "spec.template.metadata.annotations";
        for (kind, path, key, value, expected) in [
            ("VirtualMachine", OWN, "berth.dev/request-ip", "", "did you mean berth.dev/request-ips?"),
            ("VirtualMachine", OWN, "berth.dev/ippool", "", "did you mean berth.dev/ip-pool?"),
            ("VirtualMachine", OWN, "berth.dev/IP_pool", "", "did you mean berth.dev/ip-pool?"),
            ("VirtualMachine", OWN, "berth.io/mac-pool", "", "did you mean berth.dev/mac-pool?"),
            ("VirtualMachine", OWN, "breth.dev/mac-pool", "", "did you mean berth.dev/mac-pool?"),
            ("VirtualMachine", OWN, "berth.dev/colour", "", r#""berth.dev/colour"; it has no effect"#),
            ("VirtualMachine", OWN, "berth.dev/ips", "", "use berth.dev/request-ips"),
            ("VirtualMachine", OWN, "berth.dev/cloud-init", "true", "put it in spec.template.metadata.annotations"),
            ("VirtualMachine", OWN, "berth.dev/renumber", "{}", "only for a VM that exists"),
            ("VirtualMachine", OWN, "berth.dev/allocate", "disabled", "it is a label of a namespace"),
            ("VirtualMachine", TEMPLATE, "berth.dev/ip-pool", "none", "put it in metadata.annotations"),
            ("VirtualMachine", "metadata.labels", "berth.dev/ip-pool", "a", "put it in metadata.annotations"),
            ("Pod", OWN, "berth.dev/request-ips", "{}", "it is an annotation of a VM or a VMI"),
            ("Deployment", OWN, "berth.dev/ip-pool", "a", "put it in spec.template.metadata.annotations"),
            ("CronJob", OWN, "berth.dev/ip-pool", "a", "put it in spec.jobTemplate.spec.template.metadata.annotations"),
            ("Machine", OWN, "berth.dev/mac-pool", "a", "of a VM or a VMI or a pod or an AddressReservation"),
            ("Namespace", OWN, "berth.dev/allocate", "disabled", "put it in metadata.labels"),
            ("Namespace", "metadata.labels", "berth.dev/allocate", "false", "must be disabled or required"),
            ("Namespace", "metadata.labels", "berth.dev/allocate", "required", ""),
            ("VirtualMachine", OWN, "berth.dev/ip-pool", "a", ""),
            ("VirtualMachine", OWN, "berth.dev/placed", "a", ""),
            ("VirtualMachine", OWN, "berth.example/owner", "a", ""),
            ("VirtualMachine", TEMPLATE, "berth.dev/cloud-init", "true", ""),
            ("StatefulSet", TEMPLATE, "berth.dev/mac-pool", "a", ""),
        ] {
            let json = &with(path, key, value);
            let warnings = Applied { kind, json, stored: None, unseen: None }.warnings();
            let is_right = |warning: &String| warning.starts_with(path) && warning.ends_with(expected);
            assert!(
                warnings.len() == usize::from(!expected.is_empty()) && warnings.iter().all(is_right),
                "{warnings:?}"
            );
            assert_eq!(Applied { kind, json, stored: Some(json), unseen: None }.warnings(), [""; 0], "{key}");
        }
    }
}
