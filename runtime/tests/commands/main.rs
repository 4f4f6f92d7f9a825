//! The way of a command: order, durability, retries, bounds and endings.

#[path = "../common/mod.rs"]
mod common;

mod bad_folders;
mod bad_input;
mod bounds;
mod cancellation;
mod context;
mod endings;
mod failed_writes;
mod faulty_handlers;
mod kills;
mod loads;
mod process;
mod puppet;
mod receipts;
mod stats;
mod streams;
mod support;
mod traces;
mod versions;
