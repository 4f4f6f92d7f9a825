//! What is durable in commit order, and waits in memory to be written in key order.
//!
//! One part fills while the one before it, frozen, is sorted into a file that RocksDB ingests. A
//! part is dropped only after that, so a read that looks here first and on disk second misses
//! nothing.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Mutex, RwLock};

use super::db::Db;
use super::folder::At;
use crate::StoreError;

pub trait Part: Send + Sync + 'static {
    /// The part that continues this one, with room for as much, so that no commit has to grow it.
    fn successor(&self) -> Self;

    fn is_empty(&self) -> bool;

    /// About how much memory it takes.
    fn bytes(&self) -> usize;

    /// Moves it into the database, through a file at `scratch`. Doing so twice does no harm.
    fn settle(&self, db: &Db, scratch: &Path) -> Result<(), StoreError>;
}

pub struct Parts<T> {
    frozen: Option<Arc<T>>,
    pub active: T,
}

impl<T> Parts<T> {
    pub fn oldest_first(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.frozen.as_deref().into_iter().chain([&self.active])
    }
}

pub struct Backlog<T> {
    pub parts: RwLock<Parts<T>>,
    /// Whoever holds it is settling the frozen part.
    scratch: Mutex<PathBuf>,
}

impl<T: Part> Backlog<T> {
    pub fn new(active: T, scratch: PathBuf) -> Self {
        Self { parts: RwLock::new(Parts { frozen: None, active }), scratch: Mutex::new(scratch) }
    }

    pub fn exceeds(&self, bytes: usize) -> bool {
        self.parts.read().active.bytes() > bytes
    }

    /// Settles all that was added before the call.
    pub fn settle_all(&self, db: &Db) -> Result<(), StoreError> {
        self.freeze(db)?;
        self.settle_frozen(db)
    }

    /// Sets the active part aside, once the one before it is settled.
    fn freeze(&self, db: &Db) -> Result<(), StoreError> {
        self.settle_frozen(db)?;
        let Parts { frozen, active } = &mut *self.parts.write();
        // If another thread has frozen one meanwhile, that holds all that this one would have.
        if frozen.is_none() && !active.is_empty() {
            *frozen = Some(Arc::new(std::mem::replace(active, active.successor())));
        }
        Ok(())
    }

    /// Settles the frozen part, or waits for whoever is doing so.
    fn settle_frozen(&self, db: &Db) -> Result<(), StoreError> {
        let scratch = self.scratch.lock();
        let Some(frozen) = self.parts.read().frozen.clone() else { return Ok(()) };
        frozen.settle(db, &scratch)?;
        self.parts.write().frozen = None;
        Ok(())
    }
}

/// Settles one backlog's full parts in the background.
pub struct Settler<T> {
    db: Arc<Db>,
    backlog: Arc<Backlog<T>>,
    most_bytes: usize,
    thread: Option<JoinHandle<Result<(), StoreError>>>,
}

impl<T: Part> Settler<T> {
    pub fn new(db: &Arc<Db>, backlog: &Arc<Backlog<T>>, most_bytes: usize) -> Self {
        Self { db: db.clone(), backlog: backlog.clone(), most_bytes, thread: None }
    }

    /// Hands a full part to a thread, once the previous one is done.
    pub fn make_room(&mut self) -> Result<(), StoreError> {
        let full = self.backlog.exceeds(self.most_bytes);
        if full || self.thread.as_ref().is_some_and(JoinHandle::is_finished) {
            self.join()?;
        }
        if full {
            self.backlog.freeze(&self.db)?;
            let (db, backlog) = (self.db.clone(), self.backlog.clone());
            let thread = std::thread::Builder::new().name("annalist-settle".into());
            let thread = thread.spawn(move || backlog.settle_frozen(&db));
            self.thread = Some(thread.at(self.db.raw.path())?);
        }
        Ok(())
    }
}

impl<T> Settler<T> {
    pub fn join(&mut self) -> Result<(), StoreError> {
        let panicked = |_| Err(StoreError::Io("indexing panicked".into()));
        self.thread.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(panicked))
    }
}

impl<T> Drop for Settler<T> {
    fn drop(&mut self) {
        // The thread shares the database, which must be closed before it can be opened again.
        let _ = self.join();
    }
}
