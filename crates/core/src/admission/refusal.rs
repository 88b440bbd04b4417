//! Why an admission is refused.

use crate::{BlockId, Holder, PoolKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Malformed,
    /// The namespace may not have the value, or nobody may.
    Forbidden,
    /// Another holder has the value.
    Held,
    UnknownPool,
    Full,
    Quota,
    Paused,
    NotReady,
    /// The ledger could not be written in time, or too many admissions are waiting.
    Busy,
}

impl Cause {
    pub const ALL: [Self; 9] = [
        Self::Malformed,
        Self::Forbidden,
        Self::Held,
        Self::UnknownPool,
        Self::Full,
        Self::Quota,
        Self::Paused,
        Self::NotReady,
        Self::Busy,
    ];

    /// The word used in metrics and logs.
    pub fn word(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Forbidden => "forbidden",
            Self::Held => "held",
            Self::UnknownPool => "unknown_pool",
            Self::Full => "full",
            Self::Quota => "quota",
            Self::Paused => "paused",
            Self::NotReady => "not_ready",
            Self::Busy => "busy",
        }
    }

    /// Whether the same request is likely to pass in a moment.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::NotReady | Self::Busy)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub cause: Cause,
    /// What is wrong, where, and what to do.
    pub message: String,
    /// The pool that is full, or not Ready.
    pub pool: Option<PoolKey>,
    /// The cached Block that the refusal rests on, which is worth reading again before the user is told.
    pub doubt: Option<Box<BlockId>>,
    /// Who has the value.
    pub rival: Option<Box<Holder>>,
}

impl Refusal {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into(), pool: None, doubt: None, rival: None }
    }

    pub(crate) fn at(self, place: &str) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}
