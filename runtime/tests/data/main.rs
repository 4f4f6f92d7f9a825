//! Data that lasts: snapshots, schema changes, history, import, erasure, trimming and backups.

#[path = "../common/mod.rs"]
mod common;
#[path = "../commands/process.rs"]
mod process;
#[path = "../commands/support.rs"]
mod support;

mod backups;
mod erasure;
mod evolution;
mod fixture;
mod full_volume;
mod history;
mod import;
mod ledger;
mod person;
mod purge;
mod snapshots;
mod trimming;
mod values;
