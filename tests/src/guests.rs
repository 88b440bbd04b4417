//! Pools that describe their subnets, and guests that are to be told of them.

use serde_json::{Value, json};

use crate::fixtures::{guest, ip_pool, metadata};
use crate::merge;

/// The pool `blue`, with a gateway, DNS, a route and an MTU. It gives only 192.0.2.7 and 192.0.2.8.
pub fn described_pool(more: Value) -> Value {
    let spec = json!({
        "prefix": 24, "gateway": "192.0.2.1", "mtu": 1400, "cloudInit": true,
        "dns": {"servers": ["192.0.2.53"], "search": ["corp.example"]},
        "routes": [{"to": "198.51.100.0/24", "via": "192.0.2.254"}],
    });
    ip_pool("blue", "192.0.2.7-192.0.2.8", merge(spec, more))
}

/// A NetworkAttachmentDefinition, or a patch of one.
pub fn definition(name: &str, config: &Value) -> Value {
    let spec = json!({"config": config.to_string()});
    json!({"apiVersion": "k8s.cni.cncf.io/v1", "kind": "NetworkAttachmentDefinition", "metadata": metadata(name), "spec": spec})
}

/// A network that takes the address that it is given.
pub fn static_network(name: &str) -> Value {
    definition(name, &json!({"type": "bridge", "capabilities": {"ips": true}, "ipam": {"type": "static"}}))
}

/// A VMI without a VM.
pub fn vmi(name: &str, interfaces: &[&str]) -> Value {
    vmi_of_spec(name, &guest(interfaces))
}

pub fn vmi_of_spec(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "metadata": metadata(name), "spec": spec})
}

/// A VM, or a patch of one, with this in its guest's spec.
pub fn with_guest(vm: Value, spec: Value) -> Value {
    merge(vm, json!({"spec": {"template": {"spec": spec}}}))
}

/// The same, with one volume, `init`, which has this cloud-init source.
pub fn with_cloud_init(vm: Value, field: &str, source: Value) -> Value {
    with_guest(vm, json!({"volumes": [{"name": "init", field: source}]}))
}

/// The first inline network data in a VMI's volumes.
pub fn network_data(vmi: &Value) -> Option<&str> {
    let sources = vmi["spec"]["volumes"].as_array()?.iter();
    let mut sources = sources.flat_map(|volume| [&volume["cloudInitNoCloud"], &volume["cloudInitConfigDrive"]]);
    sources.find_map(|source| source["networkData"].as_str())
}

/// A pool's `Deliverable` condition, or null.
pub fn deliverable(pool: &Value) -> &Value {
    let mut conditions = pool["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == "Deliverable").unwrap_or(&Value::Null)
}

/// The `ipam` section that a pool's condition says to paste, as part of a definition's config.
pub fn section_to_paste(pool: &Value) -> Option<Value> {
    let message = deliverable(pool)["message"].as_str()?;
    serde_json::from_str(&format!("{{{}}}", &message[message.find("\"ipam\"")?..])).ok()
}
