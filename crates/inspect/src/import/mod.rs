//! `berth import`.
//!
//! A spreadsheet goes through four steps, none of which writes: `rows` reads what each row asks for, `networks` finds
//! its network, `identity` its reservation, and `changes` holds that against the ledger. `csv` then prints and applies it.

mod changes;
mod csv;
mod identity;
mod kubemacpool;
mod networks;
mod rows;
mod whereabouts;

pub use kubemacpool::kubemacpool;
pub use whereabouts::whereabouts;

pub use self::csv::csv;

/// What is wrong with a row, or worth knowing of it.
type Remarks = Vec<(usize, String)>;
