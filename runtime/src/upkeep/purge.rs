//! The purge: removes what is left of erased entities, and has the store take it off the disk.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use annalist_storage::{Limit, Store, StoreError, StreamId, Table};

use crate::commit::Draft;
use crate::core::Core;
use crate::deferred::parked::command_of;
use crate::record::{
    Checkpoint, Cursor, Deferred, Hash, Origin, Reader, Receipt, ReceiptPart, Record,
};
use crate::tables::{
    self, CHECKPOINTS, CURSORS, DUE, Due, ERASURES, MESSAGES, META, PAGE, PARKED, RECEIPTS, TIMERS,
    UNPURGED, VIEWS,
};
use crate::{Error, Outcome, Runtime, address};

/// How many erasures one sweep of the tables serves.
const ROUND: Limit = Limit { count: 1 << 18, bytes: 64 << 20 };
/// How long running consumers get to hear of an erasure while it still has its key.
const CONSUMERS: Duration = Duration::from_secs(5);

type Erased = Arc<BTreeSet<Hash>>;

impl Runtime {
    /// Takes erased and trimmed data off the disk now. It also runs by itself, within
    /// [`purge_within`](crate::Builder::purge_within) of an erasure.
    ///
    /// It removes erased entities' receipts, timers and undelivered messages, and rewrites the
    /// store's files, so it takes time in proportion to the store and has no deadline. Commands go
    /// on meanwhile. It waits for running views to handle the erasures, and empties views that are
    /// not running and have not; those rebuild when they next start. It does not reach backups.
    ///
    /// # Cancel safety
    /// If the future is dropped, the next purge finishes the work.
    pub async fn purge(&self) -> Result<(), Error> {
        self.core().check_open()?;
        run(self.core(), true).await
    }
}

/// Unless `always`, it leaves the files alone when nothing has been erased or trimmed.
pub(super) async fn run(core: &Arc<Core>, always: bool) -> Result<(), Error> {
    let _alone = core.purging.lock().await;
    loop {
        let ((erased, last), _) = core.read(false, pending).await?;
        if erased.is_empty() {
            break;
        }
        let _ = tokio::time::timeout(CONSUMERS, core.readers.all_past(last, false)).await;
        // A rebuild can take long, and no other view could start meanwhile.
        core.readers.all_past(last, true).await;
        let starts = core.view_starts.lock().await;
        core.readers.all_past(last, true).await;
        empty_stale_views(core, last).await?;
        drop(starts);
        forget(core, Arc::new(erased)).await?;
    }

    let (unpurged, _) =
        core.read(false, |store| Ok(store.get(&[(META, UNPURGED)])?[0].is_some())).await?;
    if always || unpurged {
        let store = core.store.clone();
        core.env.blocking(move || store.purge()).await.map_err(Error::store)?;
        write(core, |draft| draft.delete(META, UNPURGED)).await?;
    }
    Ok(())
}

async fn write(core: &Core, fill: impl FnOnce(&mut Draft)) -> Result<(), Error> {
    let mut draft = Draft::default();
    fill(&mut draft);
    core.committer.write(core.committer.mark().generation, &draft).await.map(drop)
}

/// The entities that await a purge, and the log's index of the last erasure among them.
fn pending(store: &dyn Store) -> Result<(BTreeSet<Hash>, u64), StoreError> {
    let (mut erased, mut last) = (BTreeSet::new(), 0);
    for (key, _) in store.scan(ERASURES, &[], &[], ROUND)? {
        let id = tables::hash_in(&key)?;
        last = store
            .stream(StreamId(id), 0, PAGE)?
            .iter()
            .fold(last, |last, run| last.max(run.position));
        erased.insert(id);
    }
    Ok((erased, last))
}

/// A view that has not handled an erasure may hold the entity's data, and will not learn its key.
async fn empty_stale_views(core: &Arc<Core>, last: u64) -> Result<(), Error> {
    let running = core.readers.running();
    sweep(core, CHECKPOINTS, move |_, key, row, draft| {
        let Checkpoint { name, index, reader } = Checkpoint::read(row)?;
        let is_running = running.iter().any(|prefix| key.starts_with(prefix));
        if matches!(reader, Reader::View { .. }) && index < last && !is_running {
            tracing::warn!(view = name, "a stopped view is behind an erasure, and is emptied");
            draft.delete(CHECKPOINTS, key);
            draft.delete_prefix(VIEWS, key);
        }
        Ok(())
    })
    .await
    .map(drop)
}

async fn forget(core: &Arc<Core>, erased: Erased) -> Result<(), Error> {
    let ids = erased.clone();
    sweep(core, RECEIPTS, move |_, key, mut row, draft| {
        Receipt::take(&mut row)?;
        while !row.is_empty() {
            if ids.contains(&ReceiptPart::take(&mut row)?.entity) {
                draft.delete(RECEIPTS, key);
            }
        }
        Ok(())
    })
    .await?;
    forget_deferred(core, TIMERS, erased.clone()).await?;
    // Until none is left: a message that is being handled can leave a follow-up behind.
    core.within(Outcome::NotCommitted, async {
        while forget_deferred(core, MESSAGES, erased.clone()).await? {
            core.scheduler.restart();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    })
    .await?;
    sweep(core, PARKED, |store, key, _, draft| {
        command_of(store, key)
            .map(|command| command.map_or_else(|| draft.delete(PARKED, key), drop))
    })
    .await?;

    let ids = erased.clone();
    sweep(core, CURSORS, move |_, key, row, draft| {
        // A cursor without a key stands for the erasure itself, which must still be handled.
        if ids.contains(&tables::hash_in(key)?)
            && !address::split(Cursor::read(row)?.label).1.is_empty()
        {
            draft.delete(CURSORS, key);
        }
        Ok(())
    })
    .await?;
    write(core, |draft| {
        erased.iter().for_each(|id| draft.delete(ERASURES, id));
        draft.put(META, UNPURGED, &[]);
    })
    .await
}

async fn forget_deferred(core: &Arc<Core>, table: Table, erased: Erased) -> Result<bool, Error> {
    core.committer.settle().await?;
    sweep(core, table, move |_, key, row, draft| {
        let (deferred, hash) = (Deferred::read(row)?, tables::hash_in(key)?);
        let to_erased = erased.contains(&address::stream_id(deferred.target).0);
        match deferred.origin {
            Origin::Timer { due, arming, .. } if to_erased => {
                draft.delete_watched(TIMERS, hash);
                draft.delete(DUE, &Due { time: due, timer: hash, arming }.key());
            }
            Origin::Message { sender, .. } if erased.contains(&sender) => {
                draft.delete_watched(MESSAGES, hash)
            }
            // Its sender is owed a follow-up, which the scheduler sends once it is not parked.
            Origin::Message { follow_ups: Some(_), .. } if to_erased => draft.delete(PARKED, key),
            Origin::Message { .. } if to_erased => draft.delete_watched(MESSAGES, hash),
            _ => {}
        }
        Ok(())
    })
    .await
}

/// Shows `visit` every row of a table, and commits what it drafts, a page at a time. True if it
/// drafted anything.
async fn sweep(
    core: &Arc<Core>,
    table: Table,
    visit: impl Fn(&dyn Store, &[u8], &[u8], &mut Draft) -> Result<(), StoreError>
    + Send
    + Sync
    + 'static,
) -> Result<bool, Error> {
    let (visit, mut from, mut drafted) = (Arc::new(visit), Vec::new(), false);
    loop {
        let visit = visit.clone();
        let page = core.read(false, move |store| {
            let (rows, mut draft) = (store.scan(table, &[], &from, PAGE)?, Draft::default());
            rows.iter().try_for_each(|(key, row)| visit(store, key, row, &mut draft))?;
            Ok((rows.last().map(|(key, _)| tables::successor(key)), draft))
        });
        let ((Some(next), draft), since) = page.await? else { return Ok(drafted) };
        drafted |= !draft.is_empty();
        core.committer.write(since.generation, &draft).await?;
        from = next;
    }
}
