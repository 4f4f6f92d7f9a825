//! The promises of the RocksDB store, as one test program so that it is linked once.

mod backups;
mod child;
mod contract;
mod crashes;
mod folders;
mod purge;
mod reader;
mod salvage;
mod support;
