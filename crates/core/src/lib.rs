//! Berth's values, entries and decisions. Nothing here does I/O, reads a clock or draws a random number.
//!
//! Everything handed out is a [`Value`]: an integer in a [`Space`]. An [`Entry`] ties a value to a [`Holder`], a
//! [`Block`] keeps the entries of 64 consecutive values, and an [`Index`] is a cache of all Blocks. The [`Catalog`]
//! holds the pools, which only say what may be given to whom.
//!
//! There are two decisions. [`plan()`] takes a [`Workload`] being admitted and says what it gets, and which entries
//! must be stored first. [`judge()`] takes a holder's entries and the [`Sighting`]s of its objects, and says what to
//! confirm, adopt or free. Both yield [`Change`]s, which are checked again against the Block that they are written to.

mod block;
mod catalog;
mod change;
mod compat;
mod entry;
mod guest;
mod holder;
mod index;
mod judge;
pub mod limits;
mod locator;
mod plan;
mod pool;
mod range;
mod refusal;
mod report;
mod selector;
mod sighting;
#[cfg(test)]
mod testing;
mod text;
mod usage;
mod value;
mod workload;

pub use block::{BLOCK_SIZE, Block, BlockId, MAX_ENTRIES, Seal};
pub use catalog::Catalog;
pub use change::{Change, Outcome, Terms};
pub use entry::{Entry, Nonce, Note, Origin, State};
pub use holder::{Holder, HolderKey, Kind, Name};
pub use index::{Index, Line, Mark, Moment, Stamp, Version};
pub use judge::{Action, Case, Reason, Verdict, judge, judge_again};
pub use limits::MAX_INTERFACES;
pub use locator::Locator;
pub use plan::{Backlog, Claim, Cursors, Plan, Request, check_pending, plan};
pub use pool::{
    AddressRules, Addresses, Cooling, Coverage, Delivery, Domain, Domains, Duplicates, FailurePolicy, FieldError,
    Health, MAX_DOMAIN_LENGTH, NetworkPattern, OnFailure, Pool, PoolKey, PoolKind, Replacement, Strategy, Subnets,
};
pub use range::{IpRange, Values};
pub use refusal::{Cause, Refusal};
pub use report::{Record, Report, Reported, Surprise};
pub use selector::{Labels, Operator, Requirement, Selector};
pub use sighting::{Carried, Placed, Role, Sighting, Thing};
pub use text::{Text, bounded, escape, is_dns_label, is_dns_subdomain, is_label_value, quote};
pub use usage::Usage;
pub use value::{Address, Family, Mac, ParseError, Space, Value};
pub use workload::{
    Allocate, Assignment, Choice, Choices, Flaw, Given, Interface, IpWant, Lineage, Link, MacField, MacPolicy, MacWant,
    Namespace, Network, Placement, Spelled, Workload, Zone,
};
