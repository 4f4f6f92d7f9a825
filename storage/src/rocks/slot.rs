//! Holds a database that can be replaced or closed while other threads use it.

use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};

use crate::StoreError;

/// The database, or the error that calls get for want of one.
pub struct Slot<T>(RwLock<Result<T, StoreError>>);

impl<T> Slot<T> {
    pub fn new(open: T) -> Self {
        Self(RwLock::new(Ok(open)))
    }

    pub fn get(&self) -> Result<MappedRwLockReadGuard<'_, T>, StoreError> {
        let guard = self.0.read();
        guard.as_ref().map_err(Clone::clone)?;
        Ok(RwLockReadGuard::map(guard, |slot| slot.as_ref().expect("it was just checked")))
    }

    /// Waits for calls under way, and keeps later ones waiting while `open` runs.
    pub fn replace(
        &self,
        open: impl FnOnce(Option<T>) -> Result<T, StoreError>,
    ) -> Result<(), StoreError> {
        let mut slot = self.0.write();
        if let Err(StoreError::Closed) = *slot {
            return Err(StoreError::Closed);
        }
        let old = std::mem::replace(&mut *slot, Err(StoreError::Io("it must be reopened".into())));
        *slot = Ok(open(old.ok())?);
        Ok(())
    }

    pub fn close(&self) {
        *self.0.write() = Err(StoreError::Closed);
    }
}
