//! The workloads in a file of manifests.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth_api::Resource;
use berth_api::kinds::keys::template_of;
use berth_api::kinds::{self, Adapter, pod};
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
    /// A controller makes it, so it is always new.
    pub is_template: bool,
}

/// The groups whose kinds [`template_of`] knows.
const CONTROLLERS: [&str; 5] = ["apps", "batch", "kubevirt.io", "pool.kubevirt.io", "cluster.x-k8s.io"];

/// What a controller makes of its template. A StatefulSet's pods have names, and values that are kept for them.
fn made_by(controller: &Value, name: &str, template: &Value, resource: Resource, version: &str) -> Value {
    let (template_meta, namespace) = (&template["metadata"], &controller["metadata"]["namespace"]);
    let mut metadata =
        json!({"namespace": namespace, "labels": template_meta["labels"], "annotations": template_meta["annotations"]});
    if controller["kind"] == pod::STATEFUL_SET.resource.kind {
        metadata["name"] = json!(format!("{name}-{}", controller["spec"]["ordinals"]["start"].as_u64().unwrap_or(0)));
        metadata["ownerReferences"] = json!([
            {"apiVersion": "apps/v1", "kind": controller["kind"], "name": name, "uid": "none", "controller": true},
        ]);
    } else {
        metadata["generateName"] = json!(format!("{name}-"));
    }
    let api_version = resource.api_version(version);
    json!({"apiVersion": api_version, "kind": resource.kind, "metadata": metadata, "spec": template["spec"]})
}

/// The workload that an object is, or that it makes.
fn workload(mut object: Value) -> Result<Option<Manifest>> {
    let field = |pointer| object.pointer(pointer).and_then(Value::as_str).map(String::from);
    let (api_version, kind) =
        field("/apiVersion").zip(field("/kind")).context("an object has no apiVersion or no kind")?;
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    let name = field("/metadata/name").or(field("/metadata/generateName")).unwrap_or_default();
    let title = format!("{kind} {}", quote(&name));
    if let Some((pointer, adapter)) = template_of(&kind).filter(|_| CONTROLLERS.contains(&group)) {
        let template = object.pointer(&pointer).with_context(|| format!("{title} has no template"))?;
        let version = if group == adapter.resource.group { version } else { "v1" };
        let object = made_by(&object, &name, template, adapter.resource, version);
        let title = format!("A {} of {title}", adapter.resource.kind);
        return Ok(Some(Manifest { adapter, version: version.to_owned(), object, title, is_template: true }));
    }
    let Some(adapter) = kinds::find(group, &kind).filter(|adapter| super::can_explain(adapter)) else {
        let stored =
            if group == "berth.dev" || group == "k8s.cni.cncf.io" { "; only what the cluster has counts" } else { "" };
        output::note(&format!("Note: {title} is no workload{stored}."));
        return Ok(None);
    };
    ensure!(!name.is_empty(), "a {kind} has no name");
    // The output of kubectl get is a manifest too.
    for field in ["resourceVersion", "uid", "managedFields"] {
        object["metadata"].as_object_mut().map(|metadata| metadata.remove(field));
    }
    Ok(Some(Manifest { adapter, version: version.to_owned(), object, title, is_template: false }))
}

/// Makes a manifest the merge patch that `kubectl apply` would: what was applied `last` and is now left out, goes.
pub fn remove_dropped(manifest: &mut Value, last: &Value) {
    let (Some(fields), Some(before)) = (manifest.as_object_mut(), last.as_object()) else { return };
    for (key, old) in before.iter().filter(|(key, _)| *key != "namespace") {
        // Berth has keys of its own in these, which an apply leaves.
        let is_shared = ["metadata", "annotations", "labels", "nodeSelector"].contains(&key.as_str());
        remove_dropped(fields.entry(key).or_insert_with(|| if is_shared { json!({}) } else { Value::Null }), old);
    }
}

/// The file itself, or a directory's manifests.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut all: Vec<_> = path.read_dir()?.map(|entry| entry.map(|entry| entry.path())).collect::<Result<_, _>>()?;
    all.retain(|file| file.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end == *known)));
    all.sort();
    Ok(all)
}

pub fn read(file: &Path) -> Result<Vec<Manifest>> {
    // An error is printed as one line, in which a drawing of the faulty lines would be unreadable.
    let options = serde_saphyr::options! { with_snippet: false };
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(&input::text(&input::read(file, MAX_BYTES)?)?, options)?;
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
