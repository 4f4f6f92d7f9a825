//! Reads all of a store. The log and the index hold the same entries in different orders, so they
//! are compared by a sum of hashes, which needs no memory.

use std::path::Path;

use ahash::{AHashMap, RandomState};

use super::Progress;
use crate::rocks::RocksReader;
use crate::rocks::db::{Db, Family, Next, uncached};
use crate::rocks::format::{self, damaged};
use crate::rocks::journal;
use crate::rocks::view::View;
use crate::{Run, StoreError, StreamId};

/// What a sound store holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// The last position in its log.
    pub head: u64,
    /// Its entries, without those that were truncated.
    pub entries: u64,
    /// Its rows, in all tables.
    pub rows: u64,
}

/// Checks every checksum, that positions and versions are consecutive, and that the index agrees
/// with the log. It changes nothing, and works beside a writer.
///
/// # Errors
/// [`StoreError::Damaged`] names the first fault.
pub fn verify(
    dir: impl AsRef<Path>,
    mut progress: impl FnMut(Progress),
) -> Result<Verified, StoreError> {
    let reader = RocksReader::open(dir.as_ref())?;
    check(&reader.snapshot.get()?.view, &mut progress)
}

pub(super) fn check(
    view: &View,
    progress: &mut dyn FnMut(Progress),
) -> Result<Verified, StoreError> {
    let (head, indexed) = (view.info().head, view.db.indexed()?);
    if head != view.db.head()?.position {
        return Err(damaged("the index reaches past the log"));
    }
    let hasher = RandomState::new();
    let (mut in_log, mut unindexed) = (Digest::default(), Digest::default());
    // The first and last version of each stream in the tail, which is short.
    let mut tail = AHashMap::<StreamId, (u64, u64)>::new();
    view.db.groups(0, head, |group| {
        for run in group.runs() {
            let floor = view.floor(run.stream);
            let Some(run) = run.after(floor)? else { continue };
            if group.last <= indexed {
                in_log.add(&hasher, &run)?;
                continue;
            }
            unindexed.add(&hasher, &run)?;
            let (_, last) = tail.entry(run.stream).or_insert((run.version, run.version - 1));
            follows(run.stream, std::mem::replace(last, run.last_version()), run.version)?;
        }
        progress(Progress { step: "checking the log", done: group.last, total: head });
        Ok(Next::More)
    })?;

    let mut in_index = Digest::default();
    let mut reached = None;
    let meets_tail = |reached: Option<(StreamId, u64)>| {
        let seam = reached.and_then(|(id, last)| Some((id, last, tail.get(&id)?.0)));
        seam.map_or(Ok(()), |(id, last, next)| follows(id, last, next))
    };
    view.db.rows(Family::Streams, uncached(), &[], |key, value| {
        let mut own_key = None;
        for run in format::stream_runs(value) {
            let run = run?;
            let id = run.stream;
            own_key = Some(format::stream_key(id, run.last_version()));
            let last = reached.filter(|&(earlier, _)| earlier == id).map(|(_, last)| last);
            let fresh = run.after(last.unwrap_or_else(|| view.floor(id)))?;
            let Some(run) = fresh.filter(|run| run.position <= indexed) else { continue };
            last.map_or_else(|| meets_tail(reached), |last| follows(id, last, run.version))?;
            reached = Some((id, run.last_version()));
            in_index.add(&hasher, &run)?;
        }
        if own_key.is_none_or(|own| own != key) {
            return Err(damaged("an index row does not match its key"));
        }
        progress(Progress {
            step: "checking the index",
            done: in_index.entries,
            total: in_log.entries,
        });
        Ok(Next::More)
    })?;
    meets_tail(reached)?;
    if in_index != in_log {
        return Err(damaged("the index and the log hold different entries"));
    }
    Ok(Verified {
        head,
        entries: in_log.entries + unindexed.entries,
        rows: count_rows(&view.db, progress)?,
    })
}

pub(super) fn count_rows(db: &Db, progress: &mut dyn FnMut(Progress)) -> Result<u64, StoreError> {
    let mut rows = 0;
    journal::all_rows(db, |_, stored| {
        rows += 1;
        progress(Progress { step: "checking rows", done: rows, total: 0 });
        format::decode_row(stored).map(drop)
    })?;
    Ok(rows)
}

fn follows(id: StreamId, last: u64, next: u64) -> Result<(), StoreError> {
    if next == last + 1 {
        return Ok(());
    }
    Err(damaged(format!("in stream {id:?}, version {next} follows version {last}")))
}

#[derive(Default, PartialEq)]
struct Digest {
    entries: u64,
    sum: u64,
}

impl Digest {
    fn add(&mut self, hasher: &RandomState, run: &Run) -> Result<(), StoreError> {
        let shared = hasher.hash_one((run.stream, &run.label));
        for (entry, n) in run.entries().zip(0..) {
            let hash = hasher.hash_one((shared, run.version + n, run.position + n, entry?));
            self.sum = self.sum.wrapping_add(hash);
            self.entries += 1;
        }
        Ok(())
    }
}
