//! What readers see: the database, the tails that its index does not cover, and the floors.
//!
//! A frozen tail is dropped only once it is in the index, so a read that looks in memory first and
//! on disk second misses nothing. Floors in memory only rise, so no purge can uncover an entry.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use rocksdb::ReadOptions;

use super::db::{Db, Family, Next, failed};
use super::folder::INDEX_SCRATCH;
use super::format::{self, Floors, Group};
use super::index;
use super::tail::Tail;
use crate::quota::{Quota, version_at};
use crate::{Incarnation, Info, Limit, Page, Row, Run, StoreError, StreamId, Table};

/// The tail's bound for those who cannot write. The store's writer has kept it short.
pub const NEVER_INDEX: usize = usize::MAX;

pub struct View {
    pub db: Db,
    pub floors: RwLock<Floors>,
    lineage: Vec<Incarnation>,
    tails: RwLock<Tails>,
    /// Where index files are made. Whoever holds it is indexing the frozen tail.
    scratch: Mutex<PathBuf>,
}

struct Tails {
    frozen: Option<Arc<Tail>>,
    active: Tail,
}

impl Tails {
    fn oldest_first(&self) -> impl Iterator<Item = &Tail> {
        self.frozen.as_deref().into_iter().chain([&self.active])
    }
}

fn next(quota: &Quota) -> Next {
    if quota.is_spent() { Next::Stop } else { Next::More }
}

impl View {
    /// Indexes as it goes whenever the tail passes `tail_bytes`.
    pub fn load(db: Db, tail_bytes: usize) -> Result<Self, StoreError> {
        let view = Self {
            floors: RwLock::default(),
            lineage: db.lineage()?,
            tails: RwLock::new(Tails { frozen: None, active: Tail::new(db.indexed()?) }),
            scratch: Mutex::new(db.raw.path().with_file_name(INDEX_SCRATCH)),
            db,
        };
        view.catch_up(tail_bytes)?;
        Ok(view)
    }

    /// Takes in what the database has gained.
    pub fn catch_up(&self, tail_bytes: usize) -> Result<(), StoreError> {
        *self.floors.write() = self.db.floors()?;
        self.db.groups(self.head(), self.db.head()?.position, |group| {
            self.push(group);
            if self.tail_bytes() > tail_bytes {
                self.index_all()?;
            }
            Ok(Next::More)
        })
    }

    pub fn push(&self, group: Group) {
        self.tails.write().active.push(group);
    }

    pub fn tail_bytes(&self) -> usize {
        self.tails.read().active.bytes()
    }

    /// Sets the active tail aside for indexing, unless an earlier one still waits for that.
    pub fn freeze(&self) {
        let Tails { frozen, active } = &mut *self.tails.write();
        if frozen.is_none() && !active.is_empty() {
            *frozen = Some(Arc::new(std::mem::replace(active, active.successor())));
        }
    }

    /// Indexes the frozen tail, or waits for whoever is doing so.
    pub fn index_frozen(&self) -> Result<(), StoreError> {
        let scratch = self.scratch.lock();
        let Some(frozen) = self.tails.read().frozen.clone() else { return Ok(()) };
        index::write(&self.db, &frozen, &scratch)?;
        self.tails.write().frozen = None;
        Ok(())
    }

    /// Indexes every entry that was committed before the call.
    pub fn index_all(&self) -> Result<(), StoreError> {
        self.index_frozen()?;
        self.freeze();
        self.index_frozen()
    }

    pub fn floor(&self, id: StreamId) -> u64 {
        self.floors.read().get(&id).copied().unwrap_or(0)
    }

    fn head(&self) -> u64 {
        self.tails.read().active.end()
    }

    pub fn info(&self) -> Info {
        Info { head: self.head(), lineage: self.lineage.clone() }
    }

    pub fn stream(&self, id: StreamId, after: u64, most: Limit) -> Result<Vec<Run>, StoreError> {
        let after = after.max(self.floor(id));
        let Some(first) = after.checked_add(1) else { return Ok(Vec::new()) };
        let (mut recent, mut quota) = (Vec::new(), Quota::new(most));
        for tail in self.tails.read().oldest_first() {
            tail.read(id, after, &mut quota, &mut recent)?;
        }
        if recent.first().is_some_and(|run| run.version == first) {
            return Ok(recent);
        }

        let (mut runs, mut quota) = (Vec::<Run>::new(), Quota::new(most));
        let mut take = |run| {
            if !quota.is_spent() {
                quota.take(run, runs.last().map_or(after, Run::last_version), &mut runs)?;
            }
            Ok(next(&quota))
        };
        self.stream_rows(id, first, ReadOptions::default(), |_, value| {
            for run in format::stream_runs(value) {
                if take(run?)? == Next::Stop {
                    return Ok(Next::Stop);
                }
            }
            Ok(Next::More)
        })?;
        recent.into_iter().try_for_each(|run| take(run).map(drop))?;
        Ok(runs)
    }

    /// Visits the rows of a stream's index that end at `version` or later.
    pub fn stream_rows(
        &self,
        id: StreamId,
        version: u64,
        mut options: ReadOptions,
        visit: impl FnMut(&[u8], &[u8]) -> Result<Next, StoreError>,
    ) -> Result<(), StoreError> {
        options.set_total_order_seek(false);
        options.set_prefix_same_as_start(true);
        options.set_iterate_upper_bound(format::stream_key(id, u64::MAX));
        self.db.rows(Family::Streams, options, &format::stream_key(id, version), visit)
    }

    /// Returns whole groups, so that no group is decoded for more than one page.
    pub fn log(&self, after: u64, most: Limit) -> Result<Page, StoreError> {
        let (mut page, mut quota) = (Page { runs: Vec::new(), end: after }, Quota::new(most));
        let mut take = |page: &mut Page, group: Group| {
            let floors = self.floors.read();
            for run in group.runs() {
                let floor = floors.get(&run.stream).copied().unwrap_or(0);
                let hidden = floor.max(version_at(&run, after));
                quota.take(run, hidden, &mut page.runs)?;
            }
            page.end = group.last;
            Ok(next(&quota))
        };
        let head = self.head();
        while page.end < head {
            let end = page.end;
            let recent = self.tails.read().oldest_first().find_map(|t| t.group_after(end).cloned());
            let Some(group) = recent else {
                self.db.groups(end, head, |group| take(&mut page, group))?;
                break;
            };
            if take(&mut page, group)? == Next::Stop {
                break;
            }
        }
        Ok(page)
    }

    pub fn get(&self, keys: &[(Table, &[u8])]) -> Result<Vec<Option<Bytes>>, StoreError> {
        let mut joined = Vec::with_capacity(keys.iter().map(|(_, key)| 1 + key.len()).sum());
        keys.iter().for_each(|&(table, key)| format::row_key(table, key, &mut joined));
        let mut rest = &joined[..];
        let keys = keys.iter().filter_map(|(_, key)| rest.split_off(..=key.len()));
        let found = self.db.raw.batched_multi_get_cf(self.db.family(Family::Rows), keys, false);
        let value = |stored: &[u8]| Ok(Bytes::copy_from_slice(format::decode_row(stored)?.1));
        found
            .into_iter()
            .map(|row| row.map_err(failed)?.as_deref().map(value).transpose())
            .collect()
    }

    pub fn scan(
        &self,
        table: Table,
        prefix: &[u8],
        from: &[u8],
        most: Limit,
    ) -> Result<Vec<Row>, StoreError> {
        let (mut rows, mut quota) = (Vec::new(), Quota::new(most));
        let first = prefix.max(from);
        if !first.starts_with(prefix) {
            return Ok(rows);
        }
        let mut key = Vec::new();
        format::row_key(table, first, &mut key);
        let mut options = ReadOptions::default();
        if let Some(end) = format::past_prefix(&key[..=prefix.len()]) {
            options.set_iterate_upper_bound(end);
        }
        self.db.rows(Family::Rows, options, &key, |key, stored| {
            let (key, value) = (&key[1..], format::decode_row(stored)?.1);
            quota.spend(1, key.len() + value.len());
            rows.push((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
            Ok(next(&quota))
        })?;
        Ok(rows)
    }
}
