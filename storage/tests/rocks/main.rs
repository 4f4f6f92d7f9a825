//! The promises of the RocksDB store, as one test program so that it is linked once.

mod contract;
mod folders;
mod purge;
mod support;
