//! A Machine that follows a VM: one function for each field that Berth keeps on it.

use berth_core::limits::MAX_NAME;
use berth_core::{Record, Text, bounded, is_dns_subdomain};
use serde_json::{Value, json};

use super::machine::Machine;
use crate::kinds::capi;
use crate::meta::{HostAddress, Meta};
use crate::names;

/// More than Berth ever writes, so a list that is cut here is still seen to differ.
const MAX_ADDRESSES_READ: usize = 128;

/// The fields that Berth keeps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fields {
    addresses: Vec<HostAddress>,
    state: Text,
    waiting: bool,
    provider_id: Text,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkedMachine {
    pub vm: Text,
    pub cluster: Text,
    pub node: Option<Text>,
    /// The API group, kind and name of its infrastructure machine.
    pub infrastructure: [Text; 3],
    pub fields: Fields,
}

impl LinkedMachine {
    /// `None` for a Machine that has not opted in, or is paused or being deleted.
    pub fn read(meta: &Meta, json: &str) -> Option<Self> {
        Self::read_any(meta, json).filter(|machine| !machine.vm.is_empty() && meta.deletion_timestamp.is_none())
    }

    /// Also one that is being deleted, and one that names no VM any longer and still shows a state.
    pub fn read_any(meta: &Meta, json: &str) -> Option<Self> {
        let vm = meta.annotation(names::VM).unwrap_or_default().trim();
        if vm.is_empty() && meta.annotation(names::VM_STATE).is_none() || meta.annotation(capi::PAUSED).is_some() {
            return None;
        }
        let Machine { spec, status, .. } = serde_json::from_str(json).ok()?;
        let reference = spec.infrastructure_ref;
        let group = reference.api_version.split_once('/').map_or(reference.api_group, |(group, _)| group.into());
        let short = |text: &str| bounded(text, 2 * MAX_NAME);
        let address = |host: &HostAddress| HostAddress { r#type: short(&host.r#type), address: short(&host.address) };
        let fields = Fields {
            addresses: status.addresses.iter().take(MAX_ADDRESSES_READ).map(address).collect(),
            state: short(meta.annotation(names::VM_STATE).unwrap_or_default()),
            waiting: meta.annotation(names::ADDRESSES_WAITING).is_some(),
            provider_id: short(&spec.provider_id.unwrap_or_default()),
        };
        let node = status.node_ref.map(|node| short(&node.name));
        let infrastructure = [group, reference.kind, reference.name].map(|text| short(&text));
        Some(Self { vm: short(vm), cluster: short(&spec.cluster_name), node, infrastructure, fields })
    }

    /// `state` is the VM's `printableStatus`, or `None` if there is no such VM.
    pub fn wanted(&self, state: Option<&Text>, record: &Record) -> Fields {
        let running = *record != Record::default();
        Fields {
            addresses: self.addresses(record),
            state: vm_state(state, running),
            waiting: record.waiting,
            provider_id: self.provider_id(running),
        }
    }

    /// For a Machine whose addresses are not Berth's to write. A state that it shows is still kept true.
    pub fn wanted_state(&self, state: Option<&Text>, record: &Record) -> Fields {
        let is_shown = !self.vm.is_empty() && !self.fields.state.is_empty();
        let state = if is_shown { self.wanted(state, record).state } else { Text::default() };
        Fields { state, waiting: false, ..self.fields.clone() }
    }

    fn addresses(&self, record: &Record) -> Vec<HostAddress> {
        let address = |kind: &str, address: Text| HostAddress { r#type: kind.into(), address };
        let name = self.node.as_ref().filter(|name| is_dns_subdomain(name)).unwrap_or(&self.vm);
        let name = Some(address("InternalDNS", name.clone())).filter(|_| !record.addresses.is_empty());
        record.addresses.iter().map(|ip| address("InternalIP", ip.to_string().into())).chain(name).collect()
    }

    /// A Machine with a provider ID counts as provisioned, so it gets one only once its VM runs.
    fn provider_id(&self, running: bool) -> Text {
        let current = &self.fields.provider_id;
        if current.is_empty() && running { format!("kubevirt://{}", self.vm).into() } else { current.clone() }
    }
}

fn vm_state(state: Option<&Text>, running: bool) -> Text {
    match state {
        None => "Missing".into(),
        Some(state) if state.is_empty() => if running { "Running" } else { "Stopped" }.into(),
        Some(state) => state.clone(),
    }
}

impl Fields {
    /// The merge patches that lead here from `now`: of the Machine, and of its status.
    pub fn patches(&self, now: &Self) -> Vec<Value> {
        let state = Some(&self.state).filter(|state| !state.is_empty());
        let annotations = json!({names::VM_STATE: state, names::ADDRESSES_WAITING: self.waiting.then_some("true")});
        let mut patch = json!({"metadata": {"annotations": annotations}});
        if self.provider_id != now.provider_id {
            patch["spec"] = json!({"providerID": self.provider_id});
        }
        let differs = (&self.state, self.waiting, &self.provider_id) != (&now.state, now.waiting, &now.provider_id);
        // An empty list, as v1beta2 refuses a status with nothing in it.
        let status = json!({"status": {"addresses": self.addresses}});
        differs.then_some(patch).into_iter().chain((self.addresses != now.addresses).then_some(status)).collect()
    }
}
