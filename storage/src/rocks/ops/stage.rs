//! A private copy of a database that may have a writer, as a crash would have left it.
//!
//! RocksDB backs up only a database that this process has open for writing. Tables never change,
//! so the copy links to them, which also keeps them when the writer deletes its own names.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::StoreError;
use crate::rocks::RocksOptions;
use crate::rocks::db::{Access, Db, failed};
use crate::rocks::files::{self, CURRENT, Manifest};
use crate::rocks::folder::{self, At, BACKUP_SCRATCH, DATABASE, Folder, if_present};
use crate::rocks::mark::{self, Mark};

/// Dropping it removes the copy.
pub struct Stage(Folder);

impl Stage {
    /// Links work only within a file system, so it lies in the store's folder.
    pub fn new(store: &Path) -> Result<Self, StoreError> {
        Folder::create_and_lock(&store.join(BACKUP_SCRATCH)).map(Self)
    }

    pub fn copy(&self, store: &Path) -> Result<Db, StoreError> {
        let (source, copy) = (store.join(DATABASE), self.0.database());
        let mark = files::beside_writer(&source, |manifest| {
            let mark = Mark::read(store)?;
            Ok(copy_files(&source, manifest, &copy)?.then_some(mark))
        })?;

        let options = RocksOptions::default();
        let inspected = Db::inspect(store, &copy, &options)?;
        mark::check_whole(&inspected, mark)?;
        // The writer may still be filling the other tables. Nothing here may write to their names.
        let live = inspected.raw.live_files().map_err(failed)?;
        let mut others: HashSet<_> = tables(&copy)?.collect();
        for table in live {
            others.remove(table.name.trim_start_matches('/'));
        }
        drop(inspected);
        others.iter().try_for_each(|name| folder::remove(&copy.join(name)))?;
        Db::open(&copy, &options, Access::Copy)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // What stays is removed by the next backup or purge.
        let _ = folder::remove(&self.0.path);
    }
}

fn tables(database: &Path) -> Result<impl Iterator<Item = String>, StoreError> {
    Ok(folder::names(database)?.into_iter().filter(|name| name.ends_with(".sst")))
}

/// Pins all files in a moment, and copies them afterwards. False if the manifest moved meanwhile.
fn copy_files(source: &Path, manifest: &Manifest, copy: &Path) -> Result<bool, StoreError> {
    folder::remove(copy)?;
    fs::create_dir(copy).at(copy)?;
    for name in tables(source)? {
        let table = source.join(&name);
        if_present(fs::hard_link(&table, copy.join(name))).at(&table)?;
    }
    let mut pinned: Vec<(PathBuf, io::Take<File>)> = Vec::new();
    let wals = files::wals(source)?.into_iter().map(files::wal_name);
    for name in wals.chain([manifest.name.clone()]) {
        let path = source.join(&name);
        if let Some(file) = if_present(File::open(&path)).at(&path)? {
            let len = file.metadata().at(&path)?.len();
            pinned.push((copy.join(name), file.take(len)));
        }
    }
    if Manifest::of(source)? != *manifest {
        return Ok(false);
    }
    for (path, mut file) in pinned {
        // A backup must not hold a commit that a power cut could take from the store.
        file.get_ref().sync_data().at(source)?;
        File::create(&path).and_then(|mut to| io::copy(&mut file, &mut to)).at(&path)?;
    }
    fs::write(copy.join(CURRENT), format!("{}\n", manifest.name)).at(copy)?;
    Ok(true)
}
