//! Berth's CustomResourceDefinitions.

pub mod block;
pub mod pools;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition,
};
use kube::CustomResourceExt;

use self::block::BlockObject;
use self::pools::{DomainPool, IpPool, MacPool};

fn with_usage_columns(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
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
        version.additional_printer_columns = Some(columns.map(column).into());
    }
    crd
}

pub fn crds() -> Vec<CustomResourceDefinition> {
    let pools = [MacPool::crd(), IpPool::crd(), DomainPool::crd()].map(with_usage_columns);
    pools.into_iter().chain([BlockObject::crd()]).collect()
}
