//! Other projects' CRDs: the real ones where they are at hand, else minimal ones that accept any content.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::wait::eventually;
use crate::{Testbed, api};

pub(crate) const USUAL: &[&str] = &["virtualmachines", "virtualmachineinstances"];

/// The directory of upstream CRDs, each named `GROUP_PLURAL.yaml`.
fn upstream() -> Option<PathBuf> {
    std::env::var_os("BERTH_UPSTREAM_CRDS").map(PathBuf::from)
}

fn definition(name: &str) -> Result<Value> {
    let api::Kind { group, version, plural, kind, .. } = api::kind(name)?;
    let old = if version == "v1beta1" { "v1beta1/" } else { "" };
    let file = upstream().map(|directory| directory.join(format!("{old}{group}_{plural}.yaml")));
    if let Some(Ok(yaml)) = file.map(std::fs::read_to_string) {
        return Ok(serde_saphyr::from_str(&yaml)?);
    }
    // The manual and Berth's messages use these.
    let short_names: &[&str] = match kind {
        "VirtualMachine" => &["vm"],
        "VirtualMachineInstance" => &["vmi"],
        _ => &[],
    };
    Ok(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": if kind.contains("ClusterInstancetype") { "Cluster" } else { "Namespaced" },
            "names": {"kind": kind, "plural": plural, "shortNames": short_names},
            "versions": [{
                "name": version, "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        },
    }))
}

impl Testbed {
    pub fn has_upstream_crds() -> bool {
        upstream().is_some_and(|directory| directory.is_dir())
    }

    pub async fn install_crds(&self, names: &[&str]) -> Result<()> {
        for name in names {
            self.api.create(&definition(name)?).await.with_context(|| format!("the CRD of {name}"))?;
        }
        for name in names {
            let served = async || {
                ensure!(self.api.call("GET", &api::path(name, "")?, None).await?.code == 200, "it is not");
                Ok(())
            };
            eventually(&format!("{name} is served"), served).await?;
        }
        Ok(())
    }
}
