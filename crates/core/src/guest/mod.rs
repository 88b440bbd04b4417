//! A VM's guest: the network that it boots with, the addresses that it takes from its spec, and those that it reports.

pub(crate) mod adopt;
pub(crate) mod cloud_init;
mod inherit;
pub(crate) mod network;
pub(crate) mod report;
#[cfg(test)]
mod tests;
