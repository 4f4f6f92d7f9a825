//! A store in memory, for tests and simulations. The same calls always give the same results.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::quota::{Quota, version_at};
use crate::{
    Batch, CommitError, Incarnation, Info, Limit, Page, Row, RowWrite, Run, Store, StoreError,
    StreamId, Table,
};

/// A store that lasts as long as its handles do. Clones share its data.
///
/// It refuses a commit that skips or repeats a stream's version.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore {
    data: Arc<RwLock<Data>>,
    closed: Arc<AtomicBool>,
}

#[derive(Debug, Default)]
struct Data {
    head: u64,
    time: u64,
    /// By last position.
    log: BTreeMap<u64, Run>,
    /// Each run's key in the log, by its stream and last version.
    index: BTreeMap<(StreamId, u64), u64>,
    versions: BTreeMap<StreamId, u64>,
    tables: BTreeMap<Table, BTreeMap<Bytes, Value>>,
}

#[derive(Debug)]
struct Value {
    bytes: Bytes,
    expires: Option<u64>,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// An open handle on the same data, as a new process would get. Closing a handle closes only
    /// it and its clones.
    pub fn restart(&self) -> Self {
        Self { data: self.data.clone(), closed: Arc::default() }
    }

    fn if_open<G>(&self, guard: G) -> Result<G, StoreError> {
        if self.closed.load(SeqCst) { Err(StoreError::Closed) } else { Ok(guard) }
    }

    fn read(&self) -> Result<RwLockReadGuard<'_, Data>, StoreError> {
        self.if_open(self.data.read())
    }

    fn write(&self) -> Result<RwLockWriteGuard<'_, Data>, StoreError> {
        self.if_open(self.data.write())
    }
}

impl Data {
    /// The batch's runs, if it keeps every stream's versions consecutive.
    fn check(&self, batch: &Batch) -> Result<Vec<Run>, StoreError> {
        let stored = |id| self.versions.get(&id).copied().unwrap_or(0);
        let mut reached = BTreeMap::new();
        let mut bytes = Bytes::copy_from_slice(batch.runs());
        let mut runs = Vec::new();
        let mut head = self.head;
        while !bytes.is_empty() {
            let run = Run::take(&mut bytes, head + 1)?;
            let Run { stream, version, .. } = run;
            let last = reached.insert(stream, run.last_version()).unwrap_or_else(|| stored(stream));
            if version != last + 1 {
                return Err(StoreError::Damaged(format!(
                    "stream {stream:?} is at version {last}, but was given version {version}"
                )));
            }
            head = run.last_position();
            runs.push(run);
        }
        for &(stream, through) in batch.truncations() {
            let last = reached.get(&stream).copied().unwrap_or_else(|| stored(stream));
            if through > last {
                return Err(StoreError::Damaged(format!(
                    "stream {stream:?} is at version {last}, but was truncated through {through}"
                )));
            }
        }
        Ok(runs)
    }

    fn change(&mut self, table: Table, write: RowWrite<'_>) {
        let rows = self.tables.entry(table).or_default();
        match write {
            RowWrite::Put { key, value, expires } => {
                let value = Value { bytes: Bytes::copy_from_slice(value), expires };
                rows.insert(Bytes::copy_from_slice(key), value);
            }
            RowWrite::Delete(key) => drop(rows.remove(key)),
            RowWrite::DeletePrefix(prefix) => {
                let first = Bytes::copy_from_slice(prefix);
                while let Some((key, _)) = rows.range(first.clone()..).next()
                    && key.starts_with(prefix)
                {
                    rows.remove(&key.clone());
                }
            }
        }
    }

    fn truncate(&mut self, id: StreamId, through: u64) {
        while let Some((&key, position)) = self.index.range((id, 0)..=(id, u64::MAX)).next() {
            let run = self.log.get_mut(position).expect("the index points into the log");
            if run.last_version() > through {
                let hidden = (through + 1).saturating_sub(run.version);
                return run.skip(hidden).expect("a batch encodes whole runs");
            }
            self.log.remove(position);
            self.index.remove(&key);
        }
    }
}

impl Store for MemoryStore {
    fn info(&self) -> Result<Info, StoreError> {
        Ok(Info { head: self.read()?.head, lineage: vec![Incarnation { id: 1, after: 0 }] })
    }

    fn commit(&self, batch: &Batch) -> Result<u64, CommitError> {
        let mut data = self.write().map_err(CommitError::NotWritten)?;
        for run in data.check(batch).map_err(CommitError::NotWritten)? {
            let last = run.last_position();
            data.head = last;
            data.versions.insert(run.stream, run.last_version());
            data.index.insert((run.stream, run.last_version()), last);
            data.log.insert(last, run);
        }
        batch.rows().for_each(|(table, write)| data.change(table, write));
        batch.truncations().iter().for_each(|&(id, through)| data.truncate(id, through));
        data.time = batch.time;
        Ok(data.head)
    }

    fn stream(&self, id: StreamId, after: u64, most: Limit) -> Result<Vec<Run>, StoreError> {
        let data = self.read()?;
        let (mut runs, mut quota) = (Vec::new(), Quota::new(most));
        for (_, position) in data.index.range((id, after)..=(id, u64::MAX)) {
            quota.take(data.log[position].clone(), after, &mut runs)?;
            if quota.is_spent() {
                break;
            }
        }
        Ok(runs)
    }

    fn log(&self, after: u64, most: Limit) -> Result<Page, StoreError> {
        let data = self.read()?;
        let (mut runs, mut quota) = (Vec::new(), Quota::new(most));
        for (&end, run) in data.log.range(after..) {
            quota.take(run.clone(), version_at(run, after), &mut runs)?;
            if quota.is_spent() {
                return Ok(Page { runs, end });
            }
        }
        Ok(Page { runs, end: data.head.max(after) })
    }

    fn get(&self, keys: &[(Table, &[u8])]) -> Result<Vec<Option<Bytes>>, StoreError> {
        let data = self.read()?;
        let value = |table, key| Some(data.tables.get(table)?.get(key)?.bytes.clone());
        Ok(keys.iter().map(|(table, key)| value(table, *key)).collect())
    }

    fn scan(
        &self,
        table: Table,
        prefix: &[u8],
        from: &[u8],
        most: Limit,
    ) -> Result<Vec<Row>, StoreError> {
        let data = self.read()?;
        let first = Bytes::copy_from_slice(prefix.max(from));
        let (mut rows, mut quota) = (Vec::new(), Quota::new(most));
        for (key, value) in data.tables.get(&table).iter().flat_map(|t| t.range(first.clone()..)) {
            if quota.is_spent() || !key.starts_with(prefix) {
                break;
            }
            quota.spend(1, key.len() + value.bytes.len());
            rows.push((key.clone(), value.bytes.clone()));
        }
        Ok(rows)
    }

    fn purge(&self) -> Result<(), StoreError> {
        let Data { tables, time, .. } = &mut *self.write()?;
        for rows in tables.values_mut() {
            rows.retain(|_, value| value.expires.is_none_or(|expires| expires >= *time));
        }
        Ok(())
    }

    fn reopen(&self) -> Result<(), StoreError> {
        self.if_open(())
    }

    fn close(&self) -> Result<(), StoreError> {
        let _no_calls = self.data.write();
        self.closed.store(true, SeqCst);
        Ok(())
    }
}
