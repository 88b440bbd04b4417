//! `berth import`.
//!
//! A spreadsheet goes through three steps, none of which writes: `rows` reads what each row asks for, `networks` finds
//! its network, and `changes` holds it against the reservations and the ledger. Then `csv` prints and applies that.

mod changes;
mod csv;
mod kubemacpool;
mod networks;
mod rows;

pub use kubemacpool::kubemacpool;

pub use self::csv::csv;

/// What is wrong with a row, or worth knowing of it.
type Remarks = Vec<(usize, String)>;
