//! RocksDB's files, seen from outside. A writer records each change to its set of files in the
//! manifest before it deletes any, so an unchanged manifest means that none has gone.

use std::fs::{self, File};
use std::path::Path;

use super::folder::{At, if_present, names};
use super::format::damaged;
use crate::StoreError;

pub const CURRENT: &str = "CURRENT";

/// The manifest in use, and how long it is.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub name: String,
    number: u64,
    pub len: u64,
}

impl Manifest {
    pub fn of(database: &Path) -> Result<Self, StoreError> {
        let current = database.join(CURRENT);
        let text =
            if database.is_dir() { if_present(fs::read(&current)).at(&current)? } else { None };
        let text = text.ok_or_else(|| damaged("its database has no CURRENT file"))?;
        let number = str::from_utf8(&text).ok().and_then(|text| text.strip_prefix("MANIFEST-"));
        let number = number.and_then(|number| number.strip_suffix('\n')?.parse::<u64>().ok());
        let number = number.ok_or_else(|| damaged("its CURRENT file is garbled"))?;
        let name = format!("MANIFEST-{number:06}");
        let file = if_present(fs::metadata(database.join(&name))).at(database)?;
        let len = file.ok_or_else(|| damaged(format!("{name} is missing")))?.len();
        Ok(Self { name, number, len })
    }

    /// Bytes that sort in the order in which a database's manifests come about.
    pub fn stamp(&self) -> Vec<u8> {
        [self.number, self.len].map(u64::to_be_bytes).concat()
    }
}

/// The numbers of the WAL files, oldest first. A whole database has at least one.
pub fn wals(database: &Path) -> Result<Vec<u64>, StoreError> {
    let names = names(database)?;
    let mut wals: Vec<u64> =
        names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
    wals.sort_unstable();
    if wals.is_empty() { Err(damaged("its write-ahead log is missing")) } else { Ok(wals) }
}

pub fn wal_name(number: u64) -> String {
    format!("{number:06}.log")
}

/// Makes durable whatever has been read from the WAL files. One that is gone has been flushed.
pub fn sync_wals(database: &Path) -> Result<(), StoreError> {
    wals(database)?.into_iter().try_for_each(|number| {
        let path = database.join(wal_name(number));
        if_present(File::open(&path).and_then(|file| file.sync_data())).map(drop).at(&path)
    })
}

/// Repeats `attempt`, which races with a writer, until it gives a result. An error counts only if
/// it comes twice with the manifest at rest.
pub fn beside_writer<T>(
    database: &Path,
    mut attempt: impl FnMut(&Manifest) -> Result<Option<T>, StoreError>,
) -> Result<T, StoreError> {
    let mut failed_at = None;
    for _ in 0..100 {
        let manifest = Manifest::of(database);
        match manifest.clone().and_then(|manifest| attempt(&manifest)) {
            Ok(Some(result)) => return Ok(result),
            Ok(None) => {}
            Err(error) => {
                let (before, now) = (manifest.ok(), Manifest::of(database).ok());
                if before == now && failed_at == Some(now) {
                    return Err(error);
                }
                failed_at = Some(before);
            }
        }
    }
    Err(StoreError::Io("its files change too fast to be read: try again".into()))
}
