//! The keys of consumers' and views' rows.

use annalist_storage::StreamId;

use crate::address::digest;
use crate::record::Hash;

/// A consumer's checkpoint, and the prefix of its cursors.
pub(crate) fn consumer_row(name: &str) -> Hash {
    digest(format!("consumer/{name}").as_bytes())
}

pub(crate) fn cursor_row(consumer: Hash, entity: StreamId) -> Vec<u8> {
    [consumer, entity.0].concat()
}

/// The prefix of the checkpoints of all versions of a view.
pub(crate) fn view_prefix(name: &str) -> Hash {
    digest(format!("view/{name}").as_bytes())
}

/// One version's checkpoint, and the prefix of its rows.
pub(crate) fn view_row(name: &str, version: u32) -> Vec<u8> {
    [&view_prefix(name)[..], &version.to_be_bytes()].concat()
}
