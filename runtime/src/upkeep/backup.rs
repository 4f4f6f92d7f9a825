//! Backing up the embedded store while it runs.

use std::path::Path;

use annalist_storage::{Backup, StoreError};

use crate::{Error, Runtime};

impl Runtime {
    /// Verifies the store, and adds a backup of it to `folder`, which is made if it is missing.
    /// The backup holds every command that was answered before this call.
    ///
    /// Commands go on meanwhile. It reads the whole store, so it has no deadline, but it copies
    /// only the files that `folder` lacks. See [`restore`](crate::store::restore) and
    /// [`prune_backups`](crate::store::prune_backups).
    ///
    /// # Errors
    /// [`Error::Open`] if `folder` is in use or holds anything but this store's backups, or if the
    /// store is damaged. [`Error::Misuse`] unless [`Builder::open`](crate::Builder::open) opened
    /// this runtime.
    ///
    /// # Cancel safety
    /// Once polled, the backup goes on even if the future is dropped.
    pub async fn backup(&self, folder: impl AsRef<Path>) -> Result<Backup, Error> {
        self.core().check_open()?;
        let store = self.owner().folder.clone().ok_or_else(|| {
            Error::misuse("only a runtime that was opened on a folder can back up its store")
        })?;
        let folder = folder.as_ref().to_owned();
        let made = self.core().env.blocking(move || annalist_storage::backup(store, folder, drop));
        made.await.map_err(|cause| match cause {
            StoreError::Io(_) | StoreError::Closed => Error::store(cause),
            cause => Error::Open { cause },
        })
    }
}
