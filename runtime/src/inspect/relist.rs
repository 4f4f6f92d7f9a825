//! Makes the list of keys anew from the log.

use std::collections::HashSet;
use std::time::SystemTime;

use annalist_storage::{Batch, CommitError, Store};

use super::Inspector;
use crate::tables::{self, KEYS};
use crate::{Error, address, clock};

/// How many keys one commit lists.
const BATCH: usize = 1 << 16;

/// Puts every entity that has events back in the list of keys, after a
/// [`salvage`](crate::store::salvage) that had to leave out the store's rows. Without that list
/// entities still load, but listing, trimming and the check before a deploy pass them over.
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
        if !raw.is_erasure() && listed.insert(raw.stream) {
            let kind = address::split(raw.label()?).0;
            batch.put(KEYS, &tables::key_row(kind, raw.stream), &raw.label);
        }
        if listed.len() == BATCH {
            commit(&batch)?;
            batch.clear();
            listed.clear();
        }
    }
    commit(&batch)
}
