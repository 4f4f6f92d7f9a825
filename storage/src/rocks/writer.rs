//! The commit path: one synced RocksDB batch, and then the tail.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;

use bytes::Bytes;
use parking_lot::Mutex;
use rocksdb::WriteBatch;

use super::RocksOptions;
use super::db::{Access, Db, Family, failed, uncached};
use super::files::{self, Manifest};
use super::folder::{self, At, DATABASE, INDEX_SCRATCH};
use super::format::{self, Floors, Group, Head};
use super::mark::{self, Mark};
use super::pack::Packer;
use super::view::View;
use crate::{Batch, CommitError, RowWrite, StoreError};

/// RocksDB's C interface silently leaves out a value of 4 GiB.
const MOST_BATCH_BYTES: usize = 2 << 30;

pub struct Writer {
    pub view: Arc<View>,
    /// Tells a purge to stop.
    pub stopping: AtomicBool,
    tail_bytes: usize,
    state: Mutex<State>,
}

struct State {
    head: Head,
    mark: Mark,
    packer: Packer,
    indexer: Option<JoinHandle<Result<(), StoreError>>>,
    /// Why no more commits are taken.
    refusal: Option<StoreError>,
}

impl State {
    fn join_indexer(&mut self) -> Result<(), StoreError> {
        let panicked = |_| Err(StoreError::Io("indexing panicked".into()));
        self.indexer.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(panicked))
    }
}

impl Writer {
    pub fn open(path: &Path, options: &RocksOptions) -> Result<Self, StoreError> {
        // Opening to write replaces the WAL, and with it what a salvage would work from.
        let database = path.join(DATABASE);
        Manifest::of(&database)?;
        files::wals(&database)?;
        mark::check_whole(&Db::open(&database, options, Access::Inspect)?, Mark::read(path)?)?;
        Self::new(Db::open(&database, options, Access::Write)?, path, options)
    }

    pub fn new(db: Db, path: &Path, options: &RocksOptions) -> Result<Self, StoreError> {
        folder::remove(&path.join(INDEX_SCRATCH))?;
        let head = db.head()?;
        db.clock.store(head.time, Relaxed);
        let (mark, packer) = (Mark::open(path)?, Packer::default());
        let state = State { head, mark, packer, indexer: None, refusal: None };
        Ok(Self {
            view: Arc::new(View::load(db, options.tail_bytes())?),
            stopping: AtomicBool::new(false),
            tail_bytes: options.tail_bytes(),
            state: Mutex::new(state),
        })
    }

    pub fn commit(&self, batch: &Batch) -> Result<u64, CommitError> {
        let (view, state) = (&self.view, &mut *self.state.lock());
        if let Some(refusal) = &state.refusal {
            return Err(CommitError::NotWritten(refusal.clone()));
        }
        let before = state.head;
        let position = before.position + batch.entries();
        let head = Head { commits: before.commits + 1, position, time: batch.time };
        let floors = self.raised_floors(batch);
        let encoded = self
            .make_room(state)
            .and_then(|()| self.encode(batch, head, &floors, &mut state.packer));
        if let Err(error) = view.db.write(encoded.map_err(CommitError::NotWritten)?) {
            state.refusal = Some(error.clone());
            return Err(CommitError::Unknown(error));
        }

        state.head = head;
        view.db.clock.store(head.time, Relaxed);
        if !floors.is_empty() {
            view.floors.write().extend(floors);
        }
        if batch.entries() > 0 {
            let bytes = Bytes::copy_from_slice(batch.runs());
            view.push(Group { after: before.position, last: position, bytes });
        }
        // One behind, so that a store whose last record is cut short still opens.
        if let Err(error) = state.mark.set(before.commits) {
            tracing::warn!(%error, "the high-water mark was not raised");
        }
        Ok(position)
    }

    /// Hands a full tail to a thread that indexes it, once the previous one is done.
    fn make_room(&self, state: &mut State) -> Result<(), StoreError> {
        let full = self.view.tail_bytes() > self.tail_bytes;
        if full || state.indexer.as_ref().is_some_and(JoinHandle::is_finished) {
            state.join_indexer()?;
        }
        if full {
            self.view.index_frozen()?;
            self.view.freeze();
            let view = self.view.clone();
            let thread = std::thread::Builder::new().name("annalist-index".into());
            state.indexer =
                Some(thread.spawn(move || view.index_frozen()).at(self.view.db.raw.path())?);
        }
        Ok(())
    }

    fn raised_floors(&self, batch: &Batch) -> Floors {
        // The default hasher would be seeded anew for each commit.
        let mut raised = Floors::with_hasher(ahash::RandomState::with_seeds(0, 0, 0, 0));
        for &(id, through) in batch.truncations() {
            if through > raised.get(&id).copied().unwrap_or_else(|| self.view.floor(id)) {
                raised.insert(id, through);
            }
        }
        raised
    }

    fn encode(
        &self,
        batch: &Batch,
        head: Head,
        floors: &Floors,
        packer: &mut Packer,
    ) -> Result<WriteBatch, StoreError> {
        if batch.size() > MOST_BATCH_BYTES {
            return Err(StoreError::Io("a commit may hold at most 2 GiB".into()));
        }
        let db = &self.view.db;
        let (rows, meta) = (db.family(Family::Rows), db.family(Family::Meta));
        let mut out = WriteBatch::with_capacity_bytes(batch.size() + 16 * batch.rows().len() + 96);
        if batch.entries() > 0 {
            out.put_cf(
                db.family(Family::Log),
                head.position.to_be_bytes(),
                packer.pack(batch.runs()),
            );
        }
        let mut row = Vec::new();
        for (table, write) in batch.rows() {
            let (RowWrite::Put { key, .. } | RowWrite::Delete(key) | RowWrite::DeletePrefix(key)) =
                write;
            row.clear();
            format::row_key(table, key, &mut row);
            match write {
                RowWrite::Put { value, expires, .. } => {
                    format::row_value(value, expires, &mut row);
                    let (key, value) = row.split_at(1 + key.len());
                    out.put_cf(rows, key, value);
                }
                RowWrite::Delete(_) => out.delete_cf(rows, &row),
                RowWrite::DeletePrefix(_) => {
                    let end = format::past_prefix(&row).map_or_else(|| self.past_all(batch), Ok)?;
                    out.delete_range_cf(rows, &row, &end);
                }
            }
        }
        for (&id, through) in floors {
            out.put_cf(meta, format::floor_key(id), through.to_le_bytes());
        }
        out.put_cf(meta, format::HEAD, head.encode().as_flattened());
        Ok(out)
    }

    /// A key above every row, stored or in `batch`.
    fn past_all(&self, batch: &Batch) -> Result<Vec<u8>, StoreError> {
        let mut cursor = self.view.db.cursor(Family::Rows, uncached());
        cursor.seek_to_last();
        cursor.status().map_err(failed)?;
        Ok(vec![u8::MAX; cursor.key().map_or(0, <[u8]>::len).max(batch.size()) + 2])
    }

    /// Forgets the floors that have not risen since they were purged.
    pub fn drop_floors(&self, purged: &Floors) -> Result<(), StoreError> {
        let (db, state) = (&self.view.db, self.state.lock());
        // A commit whose outcome is unknown may have raised one.
        if let Some(refusal) = &state.refusal {
            return Err(refusal.clone());
        }
        let mut batch = WriteBatch::default();
        for (&id, _) in purged.iter().filter(|&(&id, &floor)| self.view.floor(id) == floor) {
            batch.delete_cf(db.family(Family::Meta), format::floor_key(id));
        }
        db.write(batch)
    }

    /// Takes no more commits, and leaves nothing in the WAL.
    pub fn finish(&self) -> Result<(), StoreError> {
        let mut state = self.state.lock();
        self.stopping.store(true, Relaxed);
        // After a failed write the WAL stays, for the next opening to settle.
        if state.refusal.replace(StoreError::Closed).is_some() {
            return Ok(());
        }
        // If indexing failed, the next opening does it again.
        let _ = state.join_indexer();
        state.mark.set(state.head.commits)?;
        state.mark.sync()?;
        self.view.db.flush()
    }

    /// Ends compactions, and so any purge. The database is of no more use for writing.
    pub fn interrupt(&self) {
        self.stopping.store(true, Relaxed);
        self.view.db.raw.cancel_all_background_work(false);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // The thread shares the database, which must be closed before it can be opened again.
        let _ = self.state.get_mut().join_indexer();
    }
}
