//! Where an entity's stream starts and ends, found without reading what lies between.

use annalist_storage::{Limit, Run, Store, StoreError, StreamId};

use crate::record::{self, Entry, Record, Snapshot};
use crate::tables::BASES;

/// Enough for a short history to take one read.
const PROBE: Limit = Limit { count: 256, bytes: 16 << 10 };

pub(crate) struct Extent {
    /// The version of its last entry.
    pub last: u64,
    pub erased: bool,
}

impl Extent {
    /// `None` for an entity with no entries: it never had any, or all are trimmed.
    pub fn of(store: &dyn Store, id: StreamId) -> Result<Option<Self>, StoreError> {
        let mut runs = store.stream(id, 0, PROBE)?;
        let Some(first) = runs.first() else { return Ok(None) };
        let erased = first.entries().next().transpose()?.is_some_and(Entry::is_erasure);

        // The last version is in `reached..=bound`. Double until it is passed, then halve.
        let (mut reached, mut bound) = (0, u64::MAX);
        loop {
            if let Some(run) = runs.last() {
                reached = run.last_version();
                if !is_full(&runs, PROBE) {
                    break;
                }
            }
            if reached >= bound {
                break;
            }
            let after = reached.saturating_mul(2).min(reached + (bound - reached) / 2);
            runs = store.stream(id, after, PROBE)?;
            if runs.is_empty() {
                bound = after;
            }
        }
        Ok(Some(Self { last: reached, erased }))
    }
}

/// A page that is not full is its stream's last.
pub(crate) fn is_full(runs: &[Run], limit: Limit) -> bool {
    runs.iter().map(|run| run.count as usize).sum::<usize>() >= limit.count
        || runs.iter().map(Run::size).sum::<usize>() >= limit.bytes
}

/// The version through which the entity's events are trimmed, or 0.
pub(crate) fn trimmed_through(store: &dyn Store, id: StreamId) -> Result<u64, StoreError> {
    let base = store.get(&[(BASES, &id.0)])?.pop().flatten();
    base.map_or(Ok(0), |row| Snapshot::read(&row).map(|base| base.version))
}

/// The text of a stored label.
pub(crate) fn label(bytes: &[u8]) -> Result<&str, StoreError> {
    str::from_utf8(bytes).map_err(record::damaged)
}
