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
mod full_volume;
mod history;
mod import;
mod ledger;
mod logs;
mod person;
mod purge;
mod purge_and_views;
mod snapshots;
mod trimming;
mod upkeep;
mod values;
