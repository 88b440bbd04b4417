//! Objects to create, and ways to read back what Berth gave them. All are in the namespace `default`.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::merge;

pub const MULTUS: &str = "k8s.v1.cni.cncf.io/networks";
pub const MULTUS_DEFAULT: &str = "v1.multus-cni.io/default-network";
pub const NETWORK_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";
pub const ZONE: &str = "topology.kubernetes.io/zone";

pub fn pool(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "berth.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// An object of one of the kinds that the testbed knows.
pub fn object(kind: &str, name: &str, spec: Value) -> Result<Value> {
    let crate::api::Kind { group, version, kind, .. } = crate::api::kind(kind)?;
    Ok(json!({"apiVersion": format!("{group}/{version}"), "kind": kind, "metadata": metadata(name), "spec": spec}))
}

pub fn mac_pool(name: &str, range: &str) -> Value {
    pool("MacPool", name, json!({"ranges": [range]}))
}

/// The pool `default`, of this many MACs.
pub fn macs(count: u16) -> Value {
    mac_pool("default", &format!("{}-{}", mac(0), mac(count - 1)))
}

/// The nth MAC of [`macs`].
pub fn mac(nth: u16) -> String {
    format!("02:b7:00:00:{:02x}:{:02x}", nth >> 8, nth & 0xff)
}

/// A pool for the network `blue` in every namespace.
pub fn ip_pool(name: &str, range: &str, more: Value) -> Value {
    pool("IpPool", name, merge(json!({"ranges": [range], "networks": ["*/blue"]}), more))
}

/// The pool `blue`, of 192.0.2.0/24.
pub fn blue_pool() -> Value {
    ip_pool("blue", "192.0.2.0/24", json!({}))
}

pub fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

/// A guest's spec with an interface for each name: `default` is masquerade, and the others are on the network `blue`.
pub fn guest(interfaces: &[&str]) -> Value {
    let interface = |name: &&str| {
        if *name == "default" { json!({"name": name, "masquerade": {}}) } else { json!({"name": name, "bridge": {}}) }
    };
    let network = |name: &&str| {
        if *name == "default" {
            json!({"name": name, "pod": {}})
        } else {
            json!({"name": name, "multus": {"networkName": "blue"}})
        }
    };
    json!({
        "domain": {"devices": {"interfaces": Value::from_iter(interfaces.iter().map(interface))}, "memory": {"guest": "128Mi"}},
        "networks": Value::from_iter(interfaces.iter().map(network)),
    })
}

/// Metadata in `default`. A name that ends in a dash is a `generateName`.
pub fn metadata(name: &str) -> Value {
    json!({if name.ends_with('-') { "generateName" } else { "name" }: name, "namespace": "default"})
}

pub fn quota(name: &str, hard: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata(name), "spec": {"hard": hard}})
}

/// A stopped VM.
pub fn vm(name: &str, interfaces: &[&str]) -> Value {
    json!({
        "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": metadata(name),
        "spec": {"runStrategy": "Halted", "template": {"spec": guest(interfaces)}},
    })
}

/// A VM with one interface, `n1`, that has this MAC.
pub fn vm_with_mac(name: &str, mac: &str) -> Value {
    let mut vm = vm(name, &["n1"]);
    vm["spec"]["template"]["spec"]["domain"]["devices"]["interfaces"][0]["macAddress"] = mac.into();
    vm
}

/// A VM with one interface, `n1`, that asks for this address.
pub fn vm_with_ip(name: &str, ip: &str) -> Value {
    annotated(vm(name, &["n1"]), "berth.dev/request-ips", &json!({"n1": ip}).to_string())
}

/// A VM with this many interfaces on the network `blue`.
pub fn wide_vm(name: &str, interfaces: usize) -> Value {
    let names: Vec<_> = (0..interfaces).map(|nth| format!("n{nth}")).collect();
    vm(name, &Vec::from_iter(names.iter().map(String::as_str)))
}

pub fn reservation(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "berth.dev/v1", "kind": "AddressReservation", "metadata": metadata(name), "spec": spec})
}

pub fn plain_pod(name: &str) -> Value {
    let spec = json!({"containers": [{"name": "main", "image": "none"}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata(name), "spec": spec})
}

/// A pod with this Multus annotation.
pub fn pod(name: &str, networks: &str) -> Value {
    annotated(plain_pod(name), MULTUS, networks)
}

pub fn within(namespace: &str, object: Value) -> Value {
    merge(object, json!({"metadata": {"namespace": namespace}}))
}

pub fn annotated(object: Value, key: &str, value: &str) -> Value {
    merge(object, json!({"metadata": {"annotations": {key: value}}}))
}

/// A VM, or a patch of one, with this annotation on its template.
pub fn templated(vm: Value, key: &str, value: &str) -> Value {
    merge(vm, json!({"spec": {"template": annotated(json!({}), key, value)}}))
}

pub fn labelled(object: Value, key: &str, value: &str) -> Value {
    merge(object, json!({"metadata": {"labels": {key: value}}}))
}

/// An object that passes Berth and is then refused by the API server's own validation.
pub fn doomed(object: Value) -> Value {
    labelled(object, "doomed", "not a label value")
}

pub fn owned_by(owner: &Value, object: Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let reference =
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
    merge(object, json!({"metadata": {"ownerReferences": [reference]}}))
}

/// The items of a list. A missing list is an error, so that a loop of checks cannot pass by never running.
pub fn items(list: &Value) -> Result<&[Value]> {
    list.as_array().map(Vec::as_slice).with_context(|| format!("{list} is not a list"))
}

/// For a played component, which takes a missing list as its real one would.
pub fn items_or_empty(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is not a string"))
}

fn strings<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    values.into_iter().filter_map(Value::as_str).map(String::from).collect()
}

fn annotation(metadata: &Value, key: &str) -> Value {
    metadata["annotations"][key].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The part of an object that has the guest or the containers: a VM's template, else the object.
fn template(object: &Value) -> &Value {
    if object["kind"] == "VirtualMachine" { &object["spec"]["template"] } else { object }
}

/// A pod's Multus annotation.
pub fn attachments(pod: &Value) -> Vec<Value> {
    annotation(&pod["metadata"], MULTUS).as_array().cloned().unwrap_or_default()
}

/// The MACs of a VM, a VMI, a pod or a reservation, in the order of its interfaces.
pub fn macs_of(object: &Value) -> Vec<String> {
    match template(object)["spec"]["domain"]["devices"]["interfaces"].as_array() {
        Some(interfaces) => strings(interfaces.iter().map(|interface| &interface["macAddress"])),
        None if object["kind"] == "AddressReservation" => strings([&object["spec"]["mac"]]),
        None => strings(attachments(object).iter().map(|attachment| &attachment["mac"])),
    }
}

/// The addresses of a VM, a VMI or a pod, with their prefix lengths, or those of a reservation.
pub fn ips_of(object: &Value) -> Vec<String> {
    let lists: Vec<Value> = match object["kind"] == "Pod" {
        _ if object["kind"] == "AddressReservation" => vec![object["spec"]["ips"].clone()],
        true => attachments(object).iter().map(|attachment| attachment["ips"].clone()).collect(),
        false => annotation(&template(object)["metadata"], "berth.dev/ips")
            .as_object()
            .into_iter()
            .flat_map(|map| map.values().cloned())
            .collect(),
    };
    strings(lists.iter().filter_map(Value::as_array).flatten())
}

pub fn zone_of(object: &Value) -> Option<String> {
    template(object)["spec"]["nodeSelector"][ZONE]
        .as_str()
        .or(object["spec"]["failureDomain"].as_str())
        .map(String::from)
}

/// All that some objects hold, as the ledger writes it.
pub fn values_of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let bare = |ip: String| ip.split('/').next().unwrap_or_default().to_owned();
    let values =
        |object| macs_of(object).into_iter().chain(ips_of(object).into_iter().map(bare)).chain(zone_of(object));
    objects.into_iter().flat_map(values).collect()
}

/// A Cluster API Cluster of a version, `v1beta1` or `v1beta2`.
pub fn cluster(version: &str, name: &str) -> Value {
    json!({"apiVersion": format!("cluster.x-k8s.io/{version}"), "kind": "Cluster", "metadata": metadata(name), "spec": {"paused": false}})
}

pub fn claim(name: &str, pool: &str) -> Value {
    let spec = json!({"poolRef": {"apiGroup": "berth.dev", "kind": "IpPool", "name": pool}});
    json!({"apiVersion": "ipam.cluster.x-k8s.io/v1beta2", "kind": "IPAddressClaim", "metadata": metadata(name), "spec": spec})
}

/// A CloudStackMachine with these networks.
pub fn cloud_stack(name: &str, networks: Value) -> Value {
    let spec = json!({"offering": {"name": "small"}, "template": {"name": "linux"}, "networks": networks});
    json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta3", "kind": "CloudStackMachine", "metadata": metadata(name), "spec": spec})
}

/// A NeonVM with an interface on the overlay network.
pub fn neon_vm(name: &str) -> Value {
    let one = json!({"min": 1, "max": 1, "use": 1});
    let spec = json!({"guest": {"cpus": one, "memorySlots": one}, "extraNetwork": {"enable": true}});
    json!({"apiVersion": "vm.neon.tech/v1", "kind": "VirtualMachine", "metadata": metadata(name), "spec": spec})
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn node(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
}

/// A Ready node. No controller runs here that would take its not-ready taint away.
pub fn ready_node(name: &str, zone: &str) -> Value {
    merge(labelled(node(name), ZONE, zone), json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}))
}

/// A claim for a volume, with more in its spec.
pub fn volume_claim(name: &str, more: Value) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata(name), "spec": merge(spec, more)})
}

pub fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// The time now, as an object has it.
pub fn timestamp() -> Value {
    json!(berth_api::now())
}
