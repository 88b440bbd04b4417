//! Cluster API's CloudStack provider.

mod machine;

use super::Adapter;

pub static MACHINE: Adapter = Adapter::of::<machine::CloudStackMachine>();
