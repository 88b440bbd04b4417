//! Cluster API's CloudStack provider.

pub mod failure;
mod machine;

use super::Adapter;

pub static MACHINE: Adapter = Adapter::of::<machine::CloudStackMachine>();
