//! The addresses of a running VM: those that it takes from its spec, and those that it reports.

mod inherit;
pub(crate) mod report;
