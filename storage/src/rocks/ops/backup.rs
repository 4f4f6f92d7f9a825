//! Backups, kept by RocksDB's backup engine in a folder that belongs to one store.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rocksdb::Env;
use rocksdb::backup::{BackupEngine, BackupEngineOptions, RestoreOptions};

use super::stage::Stage;
use super::{Progress, verify};
use crate::rocks::RocksOptions;
use crate::rocks::db::{Access, Db, failed};
use crate::rocks::folder::{self, At, Folder, Origin, if_present};
use crate::rocks::format::damaged;
use crate::rocks::view::{NEVER_INDEX, View};
use crate::{Incarnation, StoreError};

const MARKER: &str = "ANNALIST-BACKUP";
const NEXT_MARKER: &str = "ANNALIST-BACKUP.new";
const TITLE: &str = "Annalist backups";

/// One backup in a folder of backups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backup {
    /// Its number in the folder, which rises with each backup.
    pub number: u32,
    /// When it was made.
    pub time: SystemTime,
    /// Its size, with the files that it shares with other backups.
    pub bytes: u64,
}

/// Verifies the store in `dir`, and adds a backup of it to the folder `to`. A writer may have the
/// store open, in any process. The backup holds every commit that had returned when it began.
///
/// It reads the whole store, and copies only the files that `to` lacks. Meanwhile it keeps links
/// to them in `dir`, which must therefore be writable.
///
/// # Errors
/// It refuses a damaged store, and a `to` that holds anything but this store's backups. A restored
/// store may continue the backups that it came from; the store that it replaced then may not.
pub fn backup(
    dir: impl AsRef<Path>,
    to: impl AsRef<Path>,
    mut progress: impl FnMut(Progress),
) -> Result<Backup, StoreError> {
    let (dir, to) = (dir.as_ref(), to.as_ref());
    folder::expect_store(dir)?;
    let target = Folder::create_and_lock(to)?;
    let owner = owner(to)?;
    if owner.is_none() && folder::names(to)?.iter().any(|name| name != NEXT_MARKER) {
        return Err(StoreError::Foreign(to.into()));
    }

    progress(Progress::unmeasured("listing files"));
    let stage = Stage::new(dir)?;
    let view = View::load(stage.copy(dir)?, NEVER_INDEX)?;
    let lineage = view.info().lineage;
    if owner.is_some_and(|owner| lineage.iter().all(|life| life.id != owner)) {
        return Err(StoreError::OtherBackups(to.into()));
    }
    verify::check(&view, &mut progress)?;

    progress(Progress::unmeasured("copying files"));
    claim(to, &lineage)?;
    let mut engine = engine(&target)?;
    engine.create_new_backup(&view.db.raw).map_err(failed)?;
    let made = list(&engine).pop().ok_or_else(|| StoreError::Io("the backup is missing".into()))?;
    engine.verify_backup(made.number).map_err(|error| StoreError::Io(error.into_string()))?;
    Ok(made)
}

/// The backups in a folder, oldest first.
pub fn backups(from: impl AsRef<Path>) -> Result<Vec<Backup>, StoreError> {
    Ok(list(&engine(&lock(from.as_ref())?)?))
}

/// Deletes all but the latest `keep` backups, and never the latest one. A backup holds what a
/// purge has since erased from the store.
pub fn prune_backups(from: impl AsRef<Path>, keep: u32) -> Result<(), StoreError> {
    engine(&lock(from.as_ref())?)?.purge_old_backups(keep.max(1) as usize).map_err(failed)
}

/// Makes a store in `dir` from the latest backup in `from`, checking each file's checksum, and
/// returns its new incarnation.
///
/// # Errors
/// `dir` must be missing or empty. If a restore fails or is killed, `dir` does not open as a
/// store, and the restore can be run again.
pub fn restore(
    from: impl AsRef<Path>,
    dir: impl AsRef<Path>,
    mut progress: impl FnMut(Progress),
) -> Result<Incarnation, StoreError> {
    restore_chosen(from.as_ref(), None, dir.as_ref(), &mut progress)
}

/// Like [`restore`], from the backup with this [number](Backup::number).
pub fn restore_numbered(
    from: impl AsRef<Path>,
    number: u32,
    dir: impl AsRef<Path>,
    mut progress: impl FnMut(Progress),
) -> Result<Incarnation, StoreError> {
    restore_chosen(from.as_ref(), Some(number), dir.as_ref(), &mut progress)
}

fn restore_chosen(
    from: &Path,
    number: Option<u32>,
    dir: &Path,
    progress: &mut dyn FnMut(Progress),
) -> Result<Incarnation, StoreError> {
    let source = lock(from)?;
    let mut engine = engine(&source)?;
    let chosen = list(&engine).into_iter().rfind(|b| number.is_none_or(|n| n == b.number));
    let chosen = chosen.ok_or_else(|| match number {
        Some(number) => StoreError::Io(format!("{} has no backup {number}", from.display())),
        None => StoreError::Missing(from.into()),
    })?;

    let folder = Folder::for_copy(dir)?;
    progress(Progress::unmeasured("copying files"));
    let (database, options) = (folder.database(), RestoreOptions::default());
    engine.restore_from_backup(&database, &database, &options, chosen.number).map_err(failed)?;

    progress(Progress::unmeasured("starting an incarnation"));
    let db = Db::open(&database, &RocksOptions::default(), Access::Copy)?;
    let head = db.head()?;
    let incarnation = db.incarnate(head, db.indexed()?, db.lineage()?)?;
    db.flush()?;
    drop(db);
    folder.publish(Origin::Copy, head.commits)?;
    Ok(incarnation)
}

/// The incarnation that last backed up to this folder.
fn owner(path: &Path) -> Result<Option<u64>, StoreError> {
    let marker = path.join(MARKER);
    let Some(bytes) = if_present(fs::read(&marker)).at(&marker)? else { return Ok(None) };
    let line = folder::parse_marker(TITLE, &bytes)?.strip_prefix("incarnation ");
    let id = line.and_then(|id| id.trim_end().parse().ok());
    id.map(Some).ok_or_else(|| damaged("the backups' marker file cannot be read"))
}

fn claim(path: &Path, lineage: &[Incarnation]) -> Result<(), StoreError> {
    let id = lineage.last().expect("a lineage is never empty").id;
    let text = format!("{}incarnation {id}\n", folder::marker_text(TITLE));
    folder::write_synced(&path.join(NEXT_MARKER), text.as_bytes())?;
    fs::rename(path.join(NEXT_MARKER), path.join(MARKER)).at(path)?;
    folder::sync(path)
}

fn lock(path: &Path) -> Result<Folder, StoreError> {
    if !path.is_dir() || owner(path)?.is_none() {
        return Err(StoreError::Missing(path.into()));
    }
    Folder::lock(path)
}

fn engine(folder: &Folder) -> Result<BackupEngine, StoreError> {
    let mut options = BackupEngineOptions::new(&folder.path).map_err(failed)?;
    options.set_sync(true);
    BackupEngine::open(&options, &Env::new().map_err(failed)?).map_err(failed)
}

fn list(engine: &BackupEngine) -> Vec<Backup> {
    let all = engine.get_backup_info().into_iter();
    all.map(|info| Backup {
        number: info.backup_id,
        time: SystemTime::UNIX_EPOCH + Duration::from_secs(info.timestamp.max(0) as u64),
        bytes: info.size,
    })
    .collect()
}
