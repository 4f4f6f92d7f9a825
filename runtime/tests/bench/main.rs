//! The load driver.

#![cfg(feature = "bench")]

mod driving;
mod keys;
mod reports;
