//! Keeps the addresses that VMs and Machines show the same as those that their guests report.
//!
//! The watches only say where to look. Each write rests on a read of its own, and is made at that read's version.

mod machines;
mod surprises;
mod touched;
mod vms;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use berth_api::kinds::capi::linked_machine::LinkedMachine;
use berth_api::kinds::kubevirt::report::VmAddresses;
use berth_cluster::Cache;
use berth_core::{Report, Text};

use self::touched::Touched;
use crate::Term;

/// What the watches have shown.
#[derive(Default)]
pub(crate) struct Guests {
    pub vms: Cache<VmAddresses>,
    /// The running VMIs.
    pub reports: Cache<Arc<Report>>,
    pub touched: Touched,
    pub linked_machines: Cache<Arc<LinkedMachine>>,
}

/// Knows the addresses that are no one guest's in a namespace: the configured ones, and its Clusters' endpoints.
fn shared<'a>(term: &'a Term<'_>, namespace: &Text) -> impl Fn(IpAddr) -> bool + use<'a> {
    let endpoints: Vec<_> = term.clusters.now().within(namespace).filter_map(|cluster| cluster.endpoint).collect();
    let vips = &term.options.vips;
    move |ip| endpoints.contains(&ip) || vips.iter().any(|range| range.contains(ip))
}

pub(crate) async fn run(term: &Term<'_>) -> Infallible {
    tokio::join!(term.guests.vms.synced(), term.guests.reports.synced(), term.clusters.synced());
    tokio::select! {
        never = vms::run(term) => never,
        never = machines::run(term) => never,
        never = surprises::run(term) => never,
    }
}
