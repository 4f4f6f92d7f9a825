//! The only place where a benchmark writes.

use std::path::Path;

use tempfile::TempDir;

use super::BenchError;

/// A new, empty folder, which is removed when this is dropped.
#[derive(Debug)]
pub struct Scratch(TempDir);

impl Scratch {
    /// Makes one in `parent`, which must exist, and must not be a store or lie in one.
    pub fn new(parent: impl AsRef<Path>) -> Result<Self, BenchError> {
        let unusable = |cause| BenchError::Folder(parent.as_ref().into(), cause);
        let parent = parent.as_ref().canonicalize().map_err(unusable)?;
        if let Some(store) = parent.ancestors().find(|folder| is_store(folder)) {
            return Err(BenchError::ExistingStore(store.into()));
        }
        TempDir::with_prefix_in("annalist-bench-", &parent).map(Self).map_err(unusable)
    }
}

impl AsRef<Path> for Scratch {
    fn as_ref(&self) -> &Path {
        self.0.path()
    }
}

/// Goes by the marker file, so that a damaged or newer store counts too. The second test keeps a
/// program called `annalist` from passing for a marker where file names ignore case.
fn is_store(folder: &Path) -> bool {
    folder.join("ANNALIST").is_file()
        && (folder.join("db").exists() || folder.join("mark").exists())
}
