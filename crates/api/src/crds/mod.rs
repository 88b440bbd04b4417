//! Berth's CustomResourceDefinitions.

pub mod block;
pub mod pools;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition,
};
use kube::CustomResourceExt;

use self::block::BlockObject;
use self::pools::{DomainPool, IpPool, MacPool};

/// Scripts read columns by position, so `more` come last.
fn with_usage_columns(mut crd: CustomResourceDefinition, more: &[(&str, &str, &str)]) -> CustomResourceDefinition {
    let columns = [
        ("Size", "string", ".status.size"),
        ("Free", "string", ".status.free"),
        ("Pending", "integer", ".status.pending"),
        ("Bound", "integer", ".status.bound"),
        ("Ready", "string", ".status.conditions[?(@.type==\"Ready\")].status"),
        ("Age", "date", ".metadata.creationTimestamp"),
    ];
    let column = |(name, kind, path): (&str, &str, &str)| CustomResourceColumnDefinition {
        name: name.into(),
        type_: kind.into(),
        json_path: path.into(),
        ..Default::default()
    };
    for version in &mut crd.spec.versions {
        version.additional_printer_columns = Some(columns.iter().chain(more).copied().map(column).collect());
    }
    crd
}

pub fn crds() -> Vec<CustomResourceDefinition> {
    let subnet = [("Subnet", "string", ".status.subnet"), ("Gateway", "string", ".status.gateway")];
    let pools = [(MacPool::crd(), &[][..]), (IpPool::crd(), &subnet), (DomainPool::crd(), &[])]
        .map(|(crd, more)| with_usage_columns(crd, more));
    pools.into_iter().chain([BlockObject::crd()]).collect()
}
