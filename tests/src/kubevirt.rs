//! Plays KubeVirt's controller and Multus, as the interop suite shows the real ones to behave.

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::fixtures::{MULTUS, MULTUS_DEFAULT, NETWORK_STATUS, annotated, attachments, labelled, owned_by, plain_pod};
use crate::{Api, Testbed, merge};

fn list(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

fn named(all: &Value, like: &Value) -> Option<Value> {
    list(all).into_iter().find(|item| item["name"] == like["name"])
}

/// The Multus annotation that KubeVirt generates for a VMI's launcher pod. It is empty without a secondary network.
pub fn launcher_networks(vmi: &Value) -> String {
    let element = |network: Value| {
        let interface = named(&vmi["spec"]["domain"]["devices"]["interfaces"], &network)?;
        let is_plugged = interface["state"] != "absent" && network["multus"]["default"] != true;
        let name = network["multus"]["networkName"].as_str().filter(|_| is_plugged)?;
        let (namespace, name) = name.split_once('/').unwrap_or((vmi["metadata"]["namespace"].as_str()?, name));
        let hash = format!("{:x}", Sha256::digest(network["name"].as_str()?));
        Some(
            json!({"name": name, "namespace": namespace, "mac": interface["macAddress"], "interface": format!("pod{hash:.11}")}),
        )
    };
    let elements: Vec<_> = list(&vmi["spec"]["networks"]).into_iter().filter_map(element).collect();
    if elements.is_empty() { String::new() } else { json!(elements).to_string() }
}

/// It has all of the VMI's annotations. KubeVirt replaces Multus' two only where it has something to put in them.
pub fn launcher(vmi: &Value) -> Value {
    let metadata = json!({"namespace": vmi["metadata"]["namespace"], "annotations": vmi["metadata"]["annotations"]});
    let spec = json!({"nodeSelector": vmi["spec"]["nodeSelector"]});
    let mut pod = merge(plain_pod("virt-launcher-"), json!({"metadata": metadata, "spec": spec}));
    let default = list(&vmi["spec"]["networks"]).into_iter().find(|network| network["multus"]["default"] == true);
    let default = default.and_then(|network| Some(network["multus"]["networkName"].as_str()?.to_owned()));
    for (key, text) in [(MULTUS, launcher_networks(vmi)), (MULTUS_DEFAULT, default.unwrap_or_default())] {
        pod = if text.is_empty() { pod } else { annotated(pod, key, &text) };
    }
    owned_by(vmi, labelled(pod, "kubevirt.io", "virt-launcher"))
}

/// What a VirtualMachineClone creates: the same annotations, and for the first interface this MAC or none.
pub fn clone_of(vm: &Value, name: &str, mac: Option<&str>) -> Value {
    let metadata =
        json!({"name": name, "namespace": vm["metadata"]["namespace"], "annotations": vm["metadata"]["annotations"]});
    let mut clone =
        json!({"apiVersion": vm["apiVersion"], "kind": vm["kind"], "metadata": metadata, "spec": vm["spec"]});
    let interfaces = clone["spec"]["template"]["spec"]["domain"]["devices"]["interfaces"].as_array_mut();
    for (interface, mac) in interfaces.into_iter().flatten().zip([mac].into_iter().chain(std::iter::repeat(None))) {
        interface["macAddress"] = json!(mac);
    }
    annotated(clone, "restore.kubevirt.io/lastRestoreUID", &format!("tmp-restore-{name}"))
}

/// The VMI that KubeVirt makes to start a VM.
pub fn vmi_of(vm: &Value) -> Value {
    let (meta, template) = (&vm["metadata"], &vm["spec"]["template"]);
    let vmi = json!({
        "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "spec": template["spec"],
        "metadata": {"name": meta["name"], "namespace": meta["namespace"], "annotations": template["metadata"]["annotations"]},
    });
    owned_by(vm, vmi)
}

impl Testbed {
    pub fn kubevirt(&self) -> Api {
        self.api.as_user("system:serviceaccount:kubevirt:kubevirt-controller")
    }

    /// Returns the VMI and its launcher pod.
    pub async fn start_guest(&self, vm: &Value) -> Result<(Value, Value)> {
        let vmi = self.kubevirt().create(&vmi_of(vm)).await?;
        self.kubevirt().create(&launcher(&vmi)).await.map(|pod| (vmi, pod))
    }

    /// Plays the guest agent, with each interface's name and its addresses. One without a name is the guest's own.
    pub async fn report(&self, vmi: &Value, interfaces: &[(&str, &str)]) -> Result<Value> {
        let interface = |(name, ips): &(&str, &str)| json!({"name": Some(name).filter(|name| !name.is_empty()), "ipAddresses": Vec::from_iter(ips.split(' '))});
        let interfaces = Value::from_iter(interfaces.iter().map(interface));
        self.api.set_status(vmi, json!({"phase": "Running", "interfaces": interfaces})).await
    }

    /// A launcher pod becomes ready: Multus reports its interfaces, and KubeVirt writes its annotation anew, even empty.
    pub async fn ready_launcher(&self, vmi: &Value, pod: &Value) -> Result<Value> {
        let status = |(at, element): (usize, Value)| {
            let ips =
                list(&element["ips"]).into_iter().filter_map(|ip| Some(ip.as_str()?.split('/').next()?.to_owned()));
            let namespace = element["namespace"].as_str().or(pod["metadata"]["namespace"].as_str()).unwrap_or_default();
            json!({
                "name": format!("{namespace}/{}", element["name"].as_str().unwrap_or_default()), "ips": Vec::from_iter(ips),
                "interface": element["interface"].as_str().map_or(format!("net{}", at + 1), String::from),
                "mac": element["mac"].as_str().unwrap_or_default(),
            })
        };
        let status = Value::from_iter(attachments(pod).into_iter().enumerate().map(status)).to_string();
        self.api.patch(pod, &annotated(json!({}), NETWORK_STATUS, &status)).await?;
        self.kubevirt().patch(pod, &annotated(json!({}), MULTUS, &launcher_networks(vmi))).await
    }

    /// Gives a VMI its VM's new interfaces, their states and its networks' names, but none of its annotations. Returns
    /// the VMI, and the target pod of the migration that follows.
    pub async fn rewire_guest(&self, vm: &Value, vmi: &Value) -> Result<(Value, Value)> {
        let (wanted, mut spec) = (&vm["spec"]["template"]["spec"], vmi["spec"].clone());
        for (path, live) in [("/networks", "multus"), ("/domain/devices/interfaces", "state")] {
            let Some(Value::Array(existing)) = spec.pointer_mut(path) else { continue };
            for new in wanted.pointer(path).map(list).unwrap_or_default() {
                match existing.iter_mut().find(|old| old["name"] == new["name"]) {
                    Some(old) if !new[live].is_null() => old[live] = new[live].clone(),
                    Some(_) => {}
                    None => existing.push(new),
                }
            }
        }
        let vmi = self.kubevirt().patch(vmi, &json!({"spec": spec})).await?;
        self.kubevirt().create(&launcher(&vmi)).await.map(|pod| (vmi, pod))
    }
}
