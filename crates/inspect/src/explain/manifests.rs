//! The workloads in a file of manifests.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth_api::kinds::keys::template_of;
use berth_api::kinds::{self, Adapter, kubevirt, pod};
use berth_core::quote;
use serde_json::{Value, json};

use crate::{input, output};

const MAX_BYTES: u64 = 8 << 20;
const MAX_WORKLOADS: usize = 256;

pub struct Manifest {
    pub adapter: &'static Adapter,
    pub version: String,
    pub object: Value,
    /// As the output names it.
    pub title: String,
}

/// The workload that an object is, or that it makes.
fn workload(mut object: Value) -> Result<Option<Manifest>> {
    let field = |pointer| object.pointer(pointer).and_then(Value::as_str).map(String::from);
    let (api_version, kind) =
        field("/apiVersion").zip(field("/kind")).context("an object has no apiVersion or no kind")?;
    let name = field("/metadata/name").or(field("/metadata/generateName"));
    let title = format!("{kind} {}", quote(&name.clone().with_context(|| format!("a {} has no name", quote(&kind)))?));
    if let Some((pointer, made)) = template_of(&kind) {
        let adapter = [&pod::POD, &kubevirt::VM, &kubevirt::VMI].into_iter().find(|own| own.resource.kind == made);
        let (adapter, template) =
            adapter.zip(object.pointer(&pointer)).with_context(|| format!("{title} has no template"))?;
        let own = &template["metadata"];
        let metadata = json!({
            "generateName": format!("{}-", name.unwrap_or_default()), "namespace": object["metadata"]["namespace"],
            "labels": own["labels"], "annotations": own["annotations"],
        });
        let api_version = adapter.resource.api_version("v1");
        let object = json!({"apiVersion": api_version, "kind": made, "metadata": metadata, "spec": template["spec"]});
        return Ok(Some(Manifest {
            adapter,
            version: "v1".to_owned(),
            object,
            title: format!("Each {made} of {title}"),
        }));
    }
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    let Some(adapter) = kinds::find(group, &kind).filter(|adapter| super::can_explain(adapter)) else {
        let stored =
            if group == "berth.dev" || group == "k8s.cni.cncf.io" { "; only what the cluster has counts" } else { "" };
        output::note(&format!("Note: {title} is no workload{stored}."));
        return Ok(None);
    };
    // The output of kubectl get is a manifest too.
    for field in ["resourceVersion", "uid", "managedFields"] {
        object["metadata"].as_object_mut().map(|metadata| metadata.remove(field));
    }
    Ok(Some(Manifest { adapter, version: version.to_owned(), object, title }))
}

pub fn read(file: &Path) -> Result<Vec<Manifest>> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(&input::text(&input::read(file, MAX_BYTES)?)?)?;
    let objects = documents.into_iter().filter(|document| !document.is_null()).flat_map(|document| {
        match document["kind"].as_str().filter(|kind| kind.ends_with("List")).and(document["items"].as_array()) {
            Some(items) => items.clone(),
            None => vec![document],
        }
    });
    let all: Vec<_> = objects.map(workload).filter_map(Result::transpose).collect::<Result<_>>()?;
    
    ensure!(all.len() <= MAX_WORKLOADS, "it has more than the {MAX_WORKLOADS} workloads allowed; split it");
    Ok(all)
}
