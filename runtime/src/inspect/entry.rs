//! One entry of the log, without its types.

use annalist_entities::{Metadata, Version};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::text::Text;
use super::{Payload, Time};
use crate::position::Lineage;
use crate::publish::follow::Raw;
use crate::record::{self, Record};
use crate::{Address, EntityId, Error, Position};

/// An event or an erasure.
///
/// It serializes flat: `position`, `kind`, `key`, `entity`, `version` and `time`, then an event's
/// `commit`, `schema`, `metadata` and `event`, or an erasure's `"erased": true`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// Where it is in the log, which is also its id.
    pub position: Position,
    /// Its entity. An erasure has no key.
    pub entity: Address,
    /// The entity's hash, which an erasure keeps.
    pub id: EntityId,
    /// The entity's version with this event, or when it was erased.
    pub version: Version,
    /// When its command ran.
    pub time: Time,
    /// `None` for an erasure.
    pub event: Option<Event>,
}

/// What an event has, and an erasure has not.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The position of its commit's first event.
    pub commit: Position,
    /// The schema version that it was stored under.
    pub schema: u32,
    /// What its command's caller said.
    pub metadata: Metadata,
    /// The event, as stored: no upcaster has run.
    pub payload: Payload,
}

impl Entry {
    pub(super) fn read(raw: &Raw, lineage: &Lineage) -> Result<Self, Error> {
        let (version, time, event) = match record::Entry::read(&raw.bytes).map_err(Error::store)? {
            record::Entry::Erasure { time } => (raw.version.saturating_sub(1), time, None),
            record::Entry::Event(stored) => {
                let event = Event {
                    commit: lineage.position(raw.index.saturating_sub(stored.index.into())),
                    schema: stored.schema,
                    metadata: record::read_metadata(stored.metadata).map_err(Error::store)?,
                    payload: Payload(raw.bytes.slice_ref(stored.payload)),
                };
                (raw.version, stored.time, Some(event))
            }
        };
        Ok(Self {
            position: lineage.position(raw.index),
            entity: Address::from_label(raw.label()?),
            id: EntityId(raw.stream),
            version: version.into(),
            time: Time::of(time),
            event,
        })
    }
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("position", &Text(self.position))?;
        super::text::write_address(&self.entity, &mut map)?;
        map.serialize_entry("entity", &Text(self.id))?;
        map.serialize_entry("version", &self.version)?;
        map.serialize_entry("time", &self.time)?;
        match &self.event {
            Some(Event { commit, schema, metadata, payload }) => {
                map.serialize_entry("commit", &Text(commit))?;
                map.serialize_entry("schema", schema)?;
                map.serialize_entry("metadata", metadata)?;
                map.serialize_entry("event", payload)?;
            }
            None => map.serialize_entry("erased", &true)?,
        }
        map.end()
    }
}
