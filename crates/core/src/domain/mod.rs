//! Failure domains.

pub(crate) mod health;
