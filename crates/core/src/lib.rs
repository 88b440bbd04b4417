//! Berth's values, entries and decisions. Nothing here does I/O, reads a clock or draws a random number.
//!
//! Everything handed out is a [`Value`]: an integer in a [`Space`]. In `ledger`, an [`Entry`] ties a value to a
//! [`Holder`], a [`Block`] keeps the entries of 64 consecutive values, and an [`Index`] is a cache of all Blocks. In
//! `pool`, the [`Catalog`] has the pools, which only say what may be given to whom.
//!
//! Each other folder is one decision:
//!
//! - `admission`: [`plan()`] says what a [`Workload`] gets, and which entries must be stored first.
//! - `reconcile`: [`reconcile()`] compares a holder's entries with its [`Observed`] objects, and says what to confirm,
//!   adopt or free. Both yield [`Change`]s, which are checked again against the Block that they are written to.
//! - `domain`: the [`FailureTracker`] says which workloads have failed, and [`plan_replacement()`] what to do then.
//! - `guest`: the [`GuestNetwork`] that a VM boots with, and which addresses it has once it runs.

mod admission;
mod compat;
mod domain;
mod guest;
mod ledger;
pub mod limits;
mod pool;
mod reconcile;
#[cfg(test)]
mod testing;
mod text;
mod value;

use admission::all_seats;
pub use admission::explain::{Explained, Part, explain};
pub use admission::refusal::{Cause, Refusal};
pub use admission::why::Why;
pub use admission::workload::{
    Allocate, Assignment, Choice, Choices, Exemption, Given, Instancetype, Interface, IpWant, Lineage, Link, MacField,
    MacPolicy, MacWant, Malformed, Namespace, Network, Placement, Spelled, Unfit, Wiring, Workload, Zone,
};
pub use admission::{Backlog, Basis, Claim, Cursors, Plan, Request, check_pending, plan};
pub use compat::*;
pub use domain::failure::{Failed, FailureTracker, HealthUpdate, Surroundings};
pub use domain::free::{AddressSource, FreeCount};
pub use domain::health::{Cooling, Health, Replacement};
pub use domain::nodes::{Fleet, NodeFacts, NodeNeeds, NodeTest, Taint, Toleration};
pub use domain::replacement::{
    Guard, Remedy, ReplacementPlan, check_successor, check_untied, may_resume_move, plan_replacement, successor,
};
pub use domain::skew::{Member, Skew};
pub use domain::{Failure, Fate, Progress, Provisioning, Recovery};
pub use guest::adopt::{Adoptable, Disposition, GuestValues, adoptable};
pub use guest::cloud_init::{Advice, MAX_NETWORK_DATA, Seed, StaticDevice};
pub use guest::network::{GuestNetwork, Nic};
pub use guest::report::{Record, Report, Reported, UnexpectedAddress};
pub use ledger::block::{BLOCK_SIZE, Block, BlockId, MAX_ENTRIES, Seal};
pub use ledger::change::{Change, Outcome, Terms};
pub use ledger::entry::{Entry, Nonce, Note, Origin, State};
use ledger::holder::kept_of;
pub use ledger::holder::{Holder, HolderKey, Name};
use ledger::index::Seats;
pub use ledger::index::{FirstSeen, Index, ReadStart, StoredEntry, Uptime, Version};
pub use ledger::kind::Kind;
pub use ledger::reservation::{KeptFor, Use};
pub use limits::MAX_INTERFACES;
use pool::is_on_link;
pub use pool::line::Waiter;
pub use pool::{
    AddressRules, Addresses, Coverage, Delivery, Domain, Domains, Duplicates, FailurePolicy, FieldError,
    MAX_DOMAIN_LENGTH, NetworkPattern, OnFailure, Pool, PoolKey, PoolKind, Strategy, Subnets,
};
pub use pool::{Catalog, Cell, Dns, Leftovers, Route, Settings, Standing, SubnetMap, Survey, Usage};
pub use pool::{Labels, Operator, Requirement, Selector};
pub use reconcile::locator::Locator;
pub use reconcile::observed::{HeldValue, MacOrIp, Observed, Placed, Role};
pub use reconcile::relation::Relation;
pub use reconcile::retain::Retention;
pub use reconcile::{Action, Reason, ReconcileInput, ReconcileOutput, reconcile, reconcile_since};
use text::digest;
pub use text::{Text, bounded, closest, escape, is_dns_label, is_dns_subdomain, is_label_value, quote, some_of};
use value::ip_number;
pub use value::range::Values;
use value::range::{size, span};
pub use value::spelling::IpRange;
pub use value::{Address, Family, Mac, ParseError, Space, Value};
