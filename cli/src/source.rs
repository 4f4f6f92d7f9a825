//! Opening what DIR names, and finding things in it.

use std::path::Path;

use annalist::inspect::Inspector;
use annalist::store::{RocksStore, Store};

use crate::failure::{Code, Failure};

/// The one place where a store is opened. It is only read, and `reopen` catches up with its writer.
pub fn open(dir: &Path) -> Result<Box<dyn Store>, Failure> {
    Ok(Box::new(RocksStore::open_reader(dir)?))
}

/// Fails unless the store has entities of this kind, and says which kinds it has.
pub fn require_kind(inspector: &Inspector, kind: &str) -> Result<(), Failure> {
    let kinds = inspector.kinds()?;
    if kinds.iter().any(|stored| stored == kind) {
        return Ok(());
    }
    let known = if kinds.is_empty() {
        "it has no entities at all".into()
    } else {
        format!("its kinds are {}", kinds.join(", "))
    };
    Err(Code::NotFound.because(format_args!("the store has no entity of kind {kind:?}: {known}")))
}
