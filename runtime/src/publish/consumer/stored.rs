//! A consumer's rows: its checkpoint, and its cursors.

use std::collections::BTreeMap;
use std::time::SystemTime;

use annalist_entities::Version;
use annalist_storage::{Store, StoreError, StreamId};

use crate::commit::Draft;
use crate::record::{Checkpoint, Cursor, Hash, Reader, Record};
use crate::tables::checkpoint::{consumer_row, cursor_row};
use crate::tables::{self, CHECKPOINTS, CURSORS};
use crate::{Address, EntityId, clock};

/// A key whose events a consumer has stopped handling.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ParkedKey {
    /// The entity.
    pub entity: Address,
    /// Its hash.
    pub id: EntityId,
    /// The version of the event that failed.
    pub version: Version,
    /// Its last failure.
    pub reason: String,
    /// When it was parked.
    pub since: SystemTime,
}

/// The first `most` keys that the consumer with this row has parked.
pub(crate) fn parked_keys(
    store: &dyn Store,
    consumer: Hash,
    most: usize,
) -> Result<Vec<ParkedKey>, StoreError> {
    let describe = |(key, row): annalist_storage::Row| {
        let (Cursor { label, version, time, reason }, id) =
            (Cursor::read(&row)?, tables::hash_in(&key)?);
        Ok(reason.map(|reason| ParkedKey {
            entity: Address::from_label(label),
            id: EntityId(StreamId(id)),
            version: version.into(),
            reason: reason.into(),
            since: clock::time(time),
        }))
    };
    let rows = tables::rows(store, CURSORS, &consumer);
    rows.filter_map(|row| row.and_then(describe).transpose()).take(most).collect()
}

/// A checkpoint's index and whether it is paused; and each cursor's key, version and whether it is parked.
type Stored = (Option<(u64, bool)>, Vec<(StreamId, u64, bool)>);

pub(super) fn load(store: &dyn Store, row: Hash) -> Result<Stored, StoreError> {
    let checkpoint = store.get(&[(CHECKPOINTS, &row)])?.pop().flatten();
    let checkpoint = checkpoint.as_deref().map(Checkpoint::read).transpose()?;
    let cursors = tables::rows(store, CURSORS, &row).map(|row| {
        let (key, row) = row?;
        let Cursor { version, reason, .. } = Cursor::read(&row)?;
        Ok((StreamId(tables::hash_in(&key)?), version, reason.is_some()))
    });
    let checkpoint =
        checkpoint.map(|it| (it.index, it.reader == Reader::Consumer { paused: true }));
    Ok((checkpoint, cursors.collect::<Result<_, _>>()?))
}

/// One commit, so that the checkpoint never passes a parked event without its cursor.
pub(super) fn draft(
    checkpoint: Checkpoint,
    cursors: &BTreeMap<StreamId, Option<Vec<u8>>>,
) -> Draft {
    let (row, mut draft) = (consumer_row(checkpoint.name), Draft::default());
    for (key, cursor) in cursors {
        match cursor {
            Some(cursor) => draft.put(CURSORS, &cursor_row(row, *key), cursor),
            None => draft.delete(CURSORS, &cursor_row(row, *key)),
        }
    }
    draft.put(CHECKPOINTS, &row, &checkpoint.to_vec());
    draft
}
