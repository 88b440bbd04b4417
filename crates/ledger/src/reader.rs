//! The ledger, for those who only read it.

use berth_core::{Index, Uptime};
use tokio::sync::watch;

use crate::Ledger;

/// Has the methods of [`Ledger`] that cannot lead to a write.
#[derive(Clone, Copy)]
pub struct LedgerReader<'a>(pub(crate) &'a Ledger);

impl LedgerReader<'_> {
    pub fn read<R>(&self, reader: impl FnOnce(&Index) -> R) -> R {
        self.0.read(reader)
    }

    pub fn changes(&self) -> watch::Receiver<bool> {
        self.0.changes()
    }

    pub fn now(&self) -> Uptime {
        self.0.now()
    }

    pub fn time(&self) -> u64 {
        self.0.time()
    }
}
