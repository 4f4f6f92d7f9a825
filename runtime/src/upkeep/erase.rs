//! Erasing an entity. It is one logged commit; the purge takes the bytes off the disk later.

use annalist_entities::{Entity, catch};

use crate::partition::hold::Hold;
use crate::record::{Entry, Erasure, Record};
use crate::resident::{Body, Meter};
use crate::tables::{self, BASES, ERASURES, KEYS, SNAPSHOTS};
use crate::{Error, Handle, Position, address};

impl<E: Entity> Handle<E> {
    /// Erases the entity for good, even one whose history cannot be read.
    ///
    /// From this commit on, its events are gone from every read, its timers do not fire, and calls
    /// to it fail with [`Error::Erased`]. Consumers and views are told, at the position returned.
    /// Its bytes leave the disk at the next [`purge`](crate::Runtime::purge). Erasing it again does
    /// nothing.
    ///
    /// # Cancel safety
    /// If the future is dropped, the entity is erased whole or not at all.
    pub async fn erase(&self) -> Result<Position, Error> {
        let (core, name) = (self.runtime.core(), &self.target.name);
        let erased = Hold::once(core, self.target.clone(), |desk, resident| {
            if matches!(resident.body, Body::Erased) {
                return Ok(());
            }
            let (time, id, draft) = (desk.now, name.id, desk.draft());
            draft.append(
                id,
                resident.version + 1,
                &address::label(E::KIND, ""),
                Entry::Erasure { time },
            );
            if resident.version > 0 {
                draft.truncate(id, resident.version);
            }
            draft.delete(KEYS, &tables::key_row(E::KIND, id));
            draft.delete(SNAPSHOTS, &id.0);
            draft.delete(BASES, &id.0);
            draft.put(ERASURES, &id.0, &Erasure { label: &name.label, time }.to_vec());
            drop(catch(|| resident.body = Body::Erased));
            resident.meter = Meter::default();
            Ok(())
        });
        Ok(core.lineage.position(erased.await?.1))
    }
}
