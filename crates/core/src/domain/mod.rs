//! Whether a failure domain has failed, and what to do about the workloads that failed in it.
//!
//! Adapters say how each workload's [`Provisioning`] is going. `failure` turns that into failures, `health` is what a
//! pool remembers of them, and `replacement` says whether to act. `nodes` says which zones could run a workload,
//! `free` how many addresses a cloud has left in each, and `skew` how uneven they are. All times are seconds since 1970.

pub(crate) mod failure;
pub(crate) mod free;
pub(crate) mod health;
pub(crate) mod nodes;
pub(crate) mod replacement;
pub(crate) mod skew;
#[cfg(test)]
mod tests;

use crate::{Holder, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The word used in metrics.
    pub cause: &'static str,
    pub message: Text,
    /// The workload's provider moves it to another domain, and may have done so already.
    pub provider_moves: bool,
}

impl Failure {
    pub const fn new(cause: &'static str, message: &'static str) -> Self {
        Self { cause, message: Text::new_static(message), provider_moves: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Stopped, paused or waiting for something that is not the domain's doing.
    Idle,
    /// Waiting for the domain, since then if the object says.
    Waiting(Option<u64>),
    Failed(Failure),
    /// Up in its cluster, no earlier than this.
    Done(u64),
}

/// How a workload of some kind gets out of a domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// It is deleted, and an owner of this kind makes another.
    Recreate(&'static str),
    /// Its zone is edited.
    Move,
}

/// Whether others are removing a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Stays,
    /// When its owner was told to replace it.
    Condemned(u64),
    /// When it was told to go, and when it was gone.
    Deleted(u64, Option<u64>),
}

/// One try to bring a workload up in its domain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provisioning {
    /// A workload has another once it `is_joining`, and one that can move after each edit.
    pub id: Text,
    pub holder: Holder,
    /// As `namespace/name`. Empty for what runs in this cluster.
    pub cluster: Text,
    pub domain: Text,
    /// The domain that Berth chose, which it may have been taken out of since.
    pub placed: Option<Text>,
    pub created: u64,
    pub progress: Progress,
    /// It is provisioned, and has yet to join its cluster.
    pub is_joining: bool,
    pub fate: Fate,
    pub recovery: Recovery,
    /// It is known never to have run, or never to have had a Node.
    pub is_new: bool,
    /// Its controller would make another, or start it again.
    pub comes_back: bool,
    /// It has been marked for replacement already.
    pub remediating: bool,
    /// The name of its provider's object, if Berth can read that for failures.
    pub infrastructure: Option<Text>,
}

impl Provisioning {
    /// The time to assess it at. Once it is deleted, nobody tries to bring it up.
    pub fn assessed_at(&self, now: u64) -> u64 {
        if let Fate::Deleted(at, _) = self.fate { at.min(now) } else { now }
    }
}
