//! The latest writes to receipts, timers and messages.
//!
//! A row is looked up in the store ahead of its command's turn, so it may be written between the
//! two. Those writes are kept here. A look-up that is older than what is kept must be made again.

use std::ops::Range;

use ahash::AHashMap;
use bytes::Bytes;

use super::Mark;
use crate::record::Hash;

/// Few enough to stay in the processor's cache, and far more than pass a look-up in its queue.
const ROWS: usize = 14_000;
const BYTES: usize = 4 << 20;

/// What the store said about a row.
#[derive(Clone)]
pub(crate) struct Lookup {
    pub value: Option<Bytes>,
    /// Where the committer stood before the store was asked.
    pub since: Mark,
}

/// A row as it is now, staged writes included.
pub struct Current {
    pub(crate) key: Hash,
    pub(crate) value: Option<Bytes>,
    /// The group that wrote it, or 0 if that is long durable.
    pub(crate) ticket: u64,
}

#[derive(Default)]
pub(super) struct Recent {
    newer: Half,
    older: Half,
    /// The last ticket of which something has been dropped.
    forgotten: u64,
}

#[derive(Default)]
struct Half {
    rows: AHashMap<u128, (u64, Option<Range<usize>>)>,
    bytes: Vec<u8>,
    last_ticket: u64,
}

impl Recent {
    pub fn note(&mut self, key: Hash, value: Option<&[u8]>, ticket: u64) {
        let Half { rows, bytes, last_ticket } = &mut self.newer;
        let start = bytes.len();
        bytes.extend_from_slice(value.unwrap_or_default());
        rows.insert(u128::from_le_bytes(key), (ticket, value.map(|_| start..bytes.len())));
        *last_ticket = ticket;
    }

    /// `None` if the look-up is too old to tell.
    pub fn resolve(&self, key: Hash, lookup: &Lookup) -> Option<Current> {
        let noted = [&self.newer, &self.older].into_iter().find_map(|half| {
            let (ticket, range) = half.rows.get(&u128::from_le_bytes(key))?;
            let value = range.clone().map(|range| Bytes::copy_from_slice(&half.bytes[range]));
            Some(Current { key, value, ticket: *ticket })
        });
        let fresh = lookup.since.durable >= self.forgotten;
        noted.or_else(|| fresh.then(|| Current { key, value: lookup.value.clone(), ticket: 0 }))
    }

    /// Drops the older half once the newer is full, but never a write that is not yet durable.
    /// A simulation is too short to fill one, so it is `eager`.
    pub fn age(&mut self, durable: u64, eager: bool) {
        let rows = if eager { 2 } else { ROWS };
        let full = self.newer.rows.len() >= rows || self.newer.bytes.len() >= BYTES;
        if full && self.older.last_ticket <= durable {
            self.forgotten = self.older.last_ticket;
            self.older.rows.clear();
            self.older.bytes.clear();
            std::mem::swap(&mut self.newer, &mut self.older);
        }
    }
}
