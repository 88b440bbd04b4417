//! Other projects' objects, with one folder for each project, and Berth's own reservation.
//!
//! Each kind of workload has an [`Adapter`], which reads its JSON into Berth's types and writes a patch back. To support
//! another kind, implement `Object` in its project's folder and list the adapter in [`ADAPTERS`].

mod adapter;
pub mod capi;
pub mod cloud_init;
pub mod cloudstack;
pub mod cni;
pub mod keys;
pub mod kubemacpool;
pub mod kubevirt;
pub mod neonvm;
pub(crate) mod node;
pub mod pod;
mod provisioning;
pub mod reservation;
#[cfg(test)]
mod tests;
mod values;
pub mod whereabouts;

pub use adapter::{Adapter, CountsAs, Parsed, Review};
use adapter::{Object, read};
use berth_core::Kind;
use values::{note_unreadable, read_address, read_addresses, read_mac};

use crate::Resource;

/// In the order in which values pass from one object to the next, which is the order to read them in.
pub static ADAPTERS: [&Adapter; 9] = [
    &kubevirt::VM,
    &kubevirt::VMI,
    &pod::POD,
    &pod::STATEFUL_SET,
    &capi::IP_ADDRESS,
    &capi::MACHINE,
    &cloudstack::MACHINE,
    &neonvm::VM,
    &reservation::RESERVATION,
];

pub fn find(group: &str, kind: &str) -> Option<&'static Adapter> {
    ADAPTERS.iter().copied().find(|adapter| adapter.resource.group == group && adapter.resource.kind == kind)
}

pub fn of(kind: &Kind) -> Option<&'static Adapter> {
    ADAPTERS.iter().copied().find(|adapter| adapter.holder == *kind)
}

/// The kind of object that a holder's name and UID are those of.
pub fn resource_of(holder: &Kind) -> Option<Resource> {
    of(&if holder.is_keeper() { holder.shared() } else { holder.clone() }).map(|adapter| adapter.resource)
}
