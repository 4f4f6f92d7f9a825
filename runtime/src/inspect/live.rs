//! Inspecting the store of a runtime that is running.

use std::collections::VecDeque;

use annalist_entities::Version;

use super::{Entry, Inspector};
use crate::{Error, Runtime};

/// The most that [`Runtime::latest_events`] returns, in events and in their bytes.
const MOST: (usize, usize) = (1000, 16 << 20);

impl Runtime {
    /// The last `most` stored events of the entity with this kind and key text, oldest first, and
    /// without its types. Empty if it has none; only the erasure if it is erased. It returns at
    /// most the last 1,000 events or 16 MiB, and does not load the entity.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn latest_events(
        &self,
        kind: &str,
        key: &str,
        most: usize,
    ) -> Result<Vec<Entry>, Error> {
        let (kind, key, most) = (kind.to_owned(), key.to_owned(), most.min(MOST.0));
        let read = self.core().query(move |store| {
            match Inspector::new(store).and_then(|it| it.latest(&kind, &key, most)) {
                // As the store's own error, so that a recovery is waited out.
                Err(Error::Unavailable { cause, .. }) => Err(cause),
                Err(Error::Closed) => Err(annalist_storage::StoreError::Closed),
                other => Ok(other),
            }
        });
        read.await?
    }
}

impl Inspector<'_> {
    fn latest(&self, kind: &str, key: &str, most: usize) -> Result<Vec<Entry>, Error> {
        let Some(info) = self.entity(kind, key)? else { return Ok(Vec::new()) };
        let after = Version::from(u64::from(info.version).saturating_sub(most as u64));
        let size = |entry: &Entry| entry.event.as_ref().map_or(0, |it| it.payload.0.len());
        let (mut latest, mut bytes) = (VecDeque::new(), 0);
        for entry in self.history(kind, key, after).take(most) {
            let entry = entry?;
            bytes += size(&entry);
            latest.push_back(entry);
            while bytes > MOST.1 && latest.len() > 1 {
                bytes -= latest.pop_front().as_ref().map_or(0, size);
            }
        }
        Ok(latest.into())
    }
}
