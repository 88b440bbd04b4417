//! Small clients for the APIs of clouds. They know nothing of Berth's objects, and no error of theirs holds a key.

pub mod cloudstack;
pub mod ec2;
mod https;

pub use https::{Trust, TrustError};
