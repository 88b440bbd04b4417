//! Plays KubeVirt's controller: makes a VM's VMI, and that VMI's launcher pods.

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::fixtures::{MULTUS, annotated, labelled, owned_by, plain_pod};
use crate::{Api, Testbed, merge};

/// The Multus annotation that KubeVirt generates for a VMI's launcher pod.
pub fn launcher_networks(vmi: &Value) -> String {
    let list = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let pairs = list(&vmi["spec"]["networks"]).into_iter().zip(list(&vmi["spec"]["domain"]["devices"]["interfaces"]));
    let element = |(network, interface): (Value, Value)| {
        let hash = format!("{:x}", Sha256::digest(network["name"].as_str()?));
        let (name, namespace) = (network["multus"]["networkName"].as_str()?, &vmi["metadata"]["namespace"]);
        Some(
            json!({"name": name, "namespace": namespace, "mac": interface["macAddress"], "interface": format!("pod{hash:.11}")}),
        )
    };
    Value::from_iter(pairs.filter_map(element)).to_string()
}

pub fn launcher(vmi: &Value) -> Value {
    let metadata = json!({"namespace": vmi["metadata"]["namespace"], "annotations": vmi["metadata"]["annotations"]});
    let spec = json!({"nodeSelector": vmi["spec"]["nodeSelector"]});
    let pod = merge(plain_pod("virt-launcher-"), json!({"metadata": metadata, "spec": spec}));
    owned_by(vmi, annotated(labelled(pod, "kubevirt.io", "virt-launcher"), MULTUS, &launcher_networks(vmi)))
}

impl Testbed {
    pub fn kubevirt(&self) -> Api {
        self.api.as_user("system:serviceaccount:kubevirt:kubevirt-controller")
    }

    /// Returns the VMI and its launcher pod.
    pub async fn start_guest(&self, vm: &Value) -> Result<(Value, Value)> {
        let (own, template) = (&vm["metadata"], &vm["spec"]["template"]);
        let vmi = json!({
            "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "spec": template["spec"],
            "metadata": {"name": own["name"], "namespace": own["namespace"], "annotations": template["metadata"]["annotations"]},
        });
        let vmi = self.kubevirt().create(&owned_by(vm, vmi)).await?;
        self.kubevirt().create(&launcher(&vmi)).await.map(|pod| (vmi, pod))
    }
}
