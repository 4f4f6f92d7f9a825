//! The durable store, on RocksDB.
//!
//! A RocksDB row costs about as much as a whole command, so a commit writes one log row for all
//! its entries and none for its streams. Streams are read from the log's `tail` in memory, and
//! from an `index` that a background thread derives from each full tail.

mod db;
mod files;
mod folder;
mod format;
#[cfg(test)]
mod format_tests;
mod index;
mod mark;
pub mod ops;
mod options;
mod pack;
mod purge;
mod reader;
mod slot;
mod store;
mod tail;
mod view;
mod writer;

pub use options::RocksOptions;
pub use reader::RocksReader;
pub use store::RocksStore;
