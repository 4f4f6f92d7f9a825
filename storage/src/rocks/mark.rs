//! The high-water mark: a count of commits, kept outside RocksDB, which cannot tell a WAL that has
//! lost its end from one that was never longer.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::db::{Db, Next, failed};
use super::folder::{At, MARK, if_present};
use super::format::damaged;
use super::journal::Journal;
use crate::StoreError;

pub struct Mark {
    file: File,
    path: PathBuf,
}

impl Mark {
    pub fn encode(commits: u64) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&commits.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..8]);
        bytes[8..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<u64, StoreError> {
        (bytes.first_chunk().map(|count| u64::from_le_bytes(*count)))
            .filter(|&commits| Self::encode(commits) == bytes)
            .ok_or_else(|| damaged("its high-water mark is missing or garbled"))
    }

    pub fn read(folder: &Path) -> Result<u64, StoreError> {
        let path = folder.join(MARK);
        Self::decode(&if_present(fs::read(&path)).at(&path)?.unwrap_or_default())
    }

    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let path = folder.join(MARK);
        Ok(Self { file: File::options().write(true).open(&path).at(&path)?, path })
    }

    /// Not synced: a mark that lags only catches less.
    pub fn set(&self, commits: u64) -> Result<(), StoreError> {
        self.file.write_all_at(&Self::encode(commits), 0).at(&self.path)
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.file.sync_data().at(&self.path)
    }
}

pub fn check_reached(db: &Db, mark: u64) -> Result<(), StoreError> {
    match db.head()?.commits {
        commits if commits >= mark => Ok(()),
        commits => Err(damaged(format!("it has {commits} commits, but once had at least {mark}"))),
    }
}

/// Checks all that is cheap to check of a database that has no writer.
pub fn check_whole(db: &Db, mark: u64) -> Result<(), StoreError> {
    for table in db.raw.live_files().map_err(failed)? {
        let name = table.name.trim_start_matches('/');
        let path = db.raw.path().join(name);
        let size = if_present(fs::metadata(&path)).at(&path)?.map(|file| file.len());
        if size != Some(table.size as u64) {
            return Err(damaged(format!("{name} is missing or has the wrong size")));
        }
    }
    check_reached(db, mark)?;
    Journal::load(db)?;
    db.groups(db.indexed()?, db.head()?.position, |_| Ok(Next::More))
}
