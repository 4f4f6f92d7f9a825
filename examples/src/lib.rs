//! What the examples share.

pub mod account;
