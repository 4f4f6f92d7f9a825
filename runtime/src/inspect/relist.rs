//! Makes the list of keys and the erasures agree with the log.

use std::collections::HashSet;
use std::time::SystemTime;

use annalist_storage::{Batch, CommitError, Store};

use super::Inspector;
use crate::tables::{self, KEYS, META, UNPURGED};
use crate::{Error, address, clock};

/// How many keys one commit lists.
const BATCH: usize = 1 << 16;

/// Mends a salvaged store: pass it to [`salvage_with`](crate::store::salvage_with).
///
/// It puts every entity that has events back in the list of keys, without which listing, trimming
/// and the check before a deploy pass them over. It also repeats every erasure in the log, since
/// damage can bring back events that were not purged yet.
///
/// Unlike the rest of this module it writes, so no runtime may have the store open.
pub fn relist(store: &dyn Store) -> Result<(), Error> {
    let (mut batch, mut listed) = (Batch::default(), HashSet::new());
    batch.time = clock::micros(SystemTime::now());
    let commit = |batch: &Batch| {
        let failed = |(CommitError::NotWritten(cause) | CommitError::Unknown(cause))| cause;
        store.commit(batch).map(drop).map_err(failed).map_err(Error::store)
    };
    let inspector = Inspector::new(store)?;
    for raw in inspector.raws(0, inspector.head) {
        let raw = raw?;
        if listed.insert(raw.stream) || raw.is_erasure() {
            let row = tables::key_row(address::split(raw.label()?).0, raw.stream);
            if raw.is_erasure() {
                batch.truncate(raw.stream, raw.version - 1);
                batch.delete(KEYS, &row);
                batch.put(META, UNPURGED, &[]);
            } else {
                batch.put(KEYS, &row, &raw.label);
            }
        }
        if listed.len() == BATCH {
            commit(&batch)?;
            batch.clear();
            listed.clear();
        }
    }
    commit(&batch)
}
