//! What the ledger stores, how it may be changed, and the cache of it.

pub(crate) mod block;
pub(crate) mod change;
pub(crate) mod entry;
pub(crate) mod holder;
pub(crate) mod index;
pub(crate) mod kind;
pub(crate) mod reservation;
