//! `berth version`.

use anyhow::{Context, Result};
use berth_api::{Head, Resource};
use berth_cluster::Scope;
use serde_json::json;

use crate::flags::{ClusterFlags, OutputFlags};
use crate::output;
use crate::snapshot::connect;

/// The chart labels all that it makes with its version.
async fn installed(flags: &ClusterFlags) -> Result<String> {
    let json = connect(flags).await?.get(Scope::from(Resource::WEBHOOKS).metadata_only(), "berth").await?;
    let Head { metadata } = serde_json::from_str(&json.context("the chart is not installed")?)?;
    Ok(metadata
        .label("app.kubernetes.io/version")
        .context("the webhook configuration has no version label")?
        .to_owned())
}

/// It succeeds without a cluster too.
pub async fn version(cluster: &ClusterFlags, only_client: bool, flags: OutputFlags) -> Result<()> {
    let (client, installed) =
        (env!("CARGO_PKG_VERSION"), if only_client { None } else { Some(installed(cluster).await) });
    if flags.print_document(
        &json!({"client": client, "cluster": installed.as_ref().and_then(|found| found.as_ref().ok())}),
    )? {
        return Ok(());
    }
    let installed =
        installed.map(|found| format!("Cluster: {}\n", found.unwrap_or_else(|why| format!("unknown ({why:#})"))));
    output::print(&format!("Client:  {client}\n{}", installed.unwrap_or_default()))
}
