//! A store's folder: what marks it as ours, and who may write to it.
//!
//! The marker is written first under another name, and takes its own name last. So a folder with
//! a marker was once whole, and whatever it lacks is damage.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::format::{VERSION, damaged};
use super::mark::Mark;
use crate::StoreError;

pub const DATABASE: &str = "db";
pub const MARK: &str = "mark";
/// An index file on its way into the database.
pub const INDEX_SCRATCH: &str = "index.tmp";
pub const ROWS_SCRATCH: &str = "rows.tmp";
/// Links to the files that a backup is copying.
pub const BACKUP_SCRATCH: &str = "backup.tmp";
/// The copy that a salvage works on.
pub const SALVAGE_SCRATCH: &str = "salvage.tmp";

const MARKER: &str = "ANNALIST";
const TITLE: &str = "Annalist store";
const HARMLESS: [&str; 4] = ["lost+found", ".DS_Store", ".gitkeep", ".keep"];

/// Names the path in an I/O error.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T, StoreError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|error| StoreError::Io(format!("{}: {error}", path.display())))
    }
}

/// Makes a missing file an answer rather than an error.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn remove(path: &Path) -> Result<(), StoreError> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    if_present(removed).map(drop).at(path)
}

pub fn sync(path: &Path) -> Result<(), StoreError> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

pub fn write_synced(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    File::create(path).and_then(|mut file| file.write_all(bytes).and(file.sync_all())).at(path)
}

/// The names in a folder, in order, without those that an empty folder may have.
pub fn names(path: &Path) -> Result<Vec<String>, StoreError> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    let listed = fs::read_dir(path).and_then(|list| list.map(|entry| entry.map(name)).collect());
    let mut names: Vec<String> = listed.at(path)?;
    names.retain(|name| !HARMLESS.contains(&name.as_str()));
    names.sort();
    Ok(names)
}

pub fn marker_text(title: &str) -> String {
    format!("{title}\nformat {VERSION}\n")
}

/// Checks a marker's title and format, and returns the lines after them.
pub fn parse_marker<'a>(title: &str, bytes: &'a [u8]) -> Result<&'a str, StoreError> {
    let parsed = str::from_utf8(bytes).ok().and_then(|text| {
        let (version, rest) =
            text.strip_prefix(title)?.strip_prefix("\nformat ")?.split_once('\n')?;
        Some((version.parse().ok()?, rest))
    });
    match parsed {
        Some((VERSION, rest)) => Ok(rest),
        Some((found, _)) if found > VERSION => Err(StoreError::Newer { found, known: VERSION }),
        _ => Err(damaged("its marker file cannot be read")),
    }
}

/// Why a store is being made.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// From nothing. If that is cut short, the next opening starts over.
    New,
    /// By a restore or a salvage. If that is cut short, only another one may start over.
    Copy,
}

impl Origin {
    fn marker(self) -> &'static str {
        ["ANNALIST.new", "ANNALIST.copying"][self as usize]
    }
}

#[derive(PartialEq)]
pub enum Contents {
    Nothing,
    Unfinished(Origin),
    Store,
    Foreign,
}

pub fn contents(path: &Path) -> Result<Contents, StoreError> {
    let names = names(path)?;
    let has = |name: &str| names.iter().any(|found| found == name);
    let marker = path.join(MARKER);
    if marker.is_file() {
        parse_marker(TITLE, &fs::read(&marker).at(&marker)?)?;
        Ok(Contents::Store)
    } else if let Some(origin) = [Origin::Copy, Origin::New].into_iter().find(|o| has(o.marker())) {
        Ok(Contents::Unfinished(origin))
    } else if has(MARK) && has(DATABASE) {
        Err(damaged("its marker file is missing"))
    } else {
        Ok(if names.is_empty() { Contents::Nothing } else { Contents::Foreign })
    }
}

pub fn expect_store(path: &Path) -> Result<(), StoreError> {
    let found = path.is_dir() && contents(path)? == Contents::Store;
    if found { Ok(()) } else { Err(StoreError::Missing(path.into())) }
}

/// A folder that no one else may write to. The lock is on the folder itself, so taking it changes
/// nothing, and no spelling of the path avoids it.
pub struct Folder {
    /// Absolute, since the process may change its working directory.
    pub path: PathBuf,
    lock: File,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self, StoreError> {
        if !path.is_dir() {
            return Err(StoreError::Missing(path.into()));
        }
        let lock = File::open(path).at(path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.canonicalize().at(path)?, lock }),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(path.into())),
            Err(TryLockError::Error(error)) => Err(error).at(path),
        }
    }

    pub fn create_and_lock(path: &Path) -> Result<Self, StoreError> {
        if path.exists() && !path.is_dir() {
            return Err(StoreError::Foreign(path.into()));
        }
        let absolute = std::path::absolute(path).at(path)?;
        let created = absolute.ancestors().take_while(|folder| !folder.exists()).count();
        fs::create_dir_all(path).at(path)?;
        // Whoever made an empty folder may have died before its name was synced.
        let readable = absolute.parent().is_some_and(|parent| File::open(parent).is_ok());
        let unsynced = created.max(usize::from(readable && names(path)?.is_empty()));
        absolute.ancestors().skip(1).take(unsynced).try_for_each(sync)?;
        Self::lock(path)
    }

    /// Claims a folder for a restore or a salvage.
    pub fn for_copy(path: &Path) -> Result<Self, StoreError> {
        let occupied = || StoreError::Occupied(path.into());
        let folder = Self::create_and_lock(path).map_err(|error| match error {
            StoreError::Io(_) => error,
            _ => occupied(),
        })?;
        match contents(path) {
            Ok(Contents::Nothing | Contents::Unfinished(_)) => folder.begin(Origin::Copy)?,
            Err(error @ StoreError::Io(_)) => return Err(error),
            _ => return Err(occupied()),
        }
        Ok(folder)
    }

    pub fn database(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    /// Starts making a store, and clears away an earlier attempt.
    pub fn begin(&self, origin: Origin) -> Result<(), StoreError> {
        write_synced(&self.path.join(origin.marker()), marker_text(TITLE).as_bytes())?;
        sync(&self.path)?;
        if origin == Origin::Copy {
            remove(&self.path.join(Origin::New.marker()))?;
        }
        [DATABASE, MARK, SALVAGE_SCRATCH].iter().try_for_each(|name| remove(&self.path.join(name)))
    }

    /// Declares the store whole. Its database has had this many commits.
    pub fn publish(&self, origin: Origin, commits: u64) -> Result<(), StoreError> {
        self.write_mark(commits)?;
        self.name_marker(origin)
    }

    pub fn write_mark(&self, commits: u64) -> Result<(), StoreError> {
        write_synced(&self.path.join(MARK), &Mark::encode(commits))?;
        sync(&self.path)
    }

    /// From here on the folder opens.
    pub fn name_marker(&self, origin: Origin) -> Result<(), StoreError> {
        fs::rename(self.path.join(origin.marker()), self.path.join(MARKER)).at(&self.path)?;
        sync(&self.path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread has just forked shares the lock.
        let _ = self.lock.unlock();
    }
}

/// Removes what a killed backup left in a store's folder.
pub fn remove_abandoned_backup(store: &Path) -> Result<(), StoreError> {
    match Folder::lock(&store.join(BACKUP_SCRATCH)) {
        Ok(scratch) => remove(&scratch.path),
        Err(StoreError::Missing(_) | StoreError::InUse(_)) => Ok(()),
        Err(error) => Err(error),
    }
}
