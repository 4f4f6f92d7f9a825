//! Kinds, keys and histories.

use annalist_entities::Version;
use annalist_storage::{Limit, Row, StoreError, StreamId};
use serde::Serialize;

use super::{Entry, Inspector, Time, pages, text};
use crate::extent::{self, Extent};
use crate::publish::follow::{self, Raw};
use crate::record::{Erasure, Record};
use crate::tables::{self, ERASURES, KEYS, PAGE};
use crate::{Address, EntityId, Error, address};

/// Where an entity stands.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EntityInfo {
    /// Its kind and key.
    #[serde(flatten, serialize_with = "text::address")]
    pub entity: Address,
    /// How many events it has had.
    pub version: Version,
    /// How many of those are trimmed.
    pub trimmed: u64,
    /// Whether it has been erased.
    pub erased: bool,
}

/// An erasure whose bytes are still on the disk.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Unpurged {
    /// The entity's kind.
    pub kind: String,
    /// The entity's hash.
    #[serde(rename = "entity", serialize_with = "text::display")]
    pub id: EntityId,
    /// When it was erased.
    pub time: Time,
}

impl Inspector<'_> {
    /// The kinds that have entities, in order of name. It reads one row for each.
    pub fn kinds(&self) -> Result<Vec<String>, Error> {
        let (mut kinds, mut from) = (Vec::new(), Vec::new());
        let one = Limit { count: 1, bytes: 1 };
        while let Some((key, label)) =
            self.store.scan(KEYS, &[], &from, one).map_err(Error::store)?.first()
        {
            let kind = address::split(extent::label(label).map_err(Error::store)?).0;
            let last = tables::key_row(kind, StreamId([u8::MAX; 16]));
            // A row that is under the wrong kind must not send this back.
            from = tables::successor(key.as_ref().max(&last));
            kinds.push(kind.to_owned());
        }
        kinds.sort();
        Ok(kinds)
    }

    /// The entities of one kind, without those that are erased. Their order is fixed but has no
    /// meaning.
    pub fn entities(&self, kind: &str) -> impl Iterator<Item = Result<EntityInfo, Error>> + '_ {
        let prefix = tables::kind_prefix(kind);
        pages(Vec::new(), move |from| {
            let rows = self.store.scan(KEYS, &prefix, &from, PAGE)?;
            let next = rows.last().map(|(key, _)| tables::successor(key));
            let describe = |(_, label): Row| self.describe(extent::label(&label)?);
            let entities = rows.into_iter().map(describe).map(|it| it.map_err(Error::store));
            Ok(next.map(|next| (entities, next)))
        })
    }

    /// One entity, unless it never had an event and was never erased.
    pub fn entity(&self, kind: &str, key: &str) -> Result<Option<EntityInfo>, Error> {
        let info = self.describe(&address::label(kind, key)).map_err(Error::store)?;
        // No kind has a slash in it, so such a label would be another entity's.
        Ok(Some(info).filter(|it| !kind.contains('/') && (it.erased || it.version > Version::ZERO)))
    }

    fn describe(&self, label: &str) -> Result<EntityInfo, StoreError> {
        let id = address::stream_id(label);
        let (trimmed, extent) =
            (extent::trimmed_through(self.store, id)?, Extent::of(self.store, id)?);
        let erased = extent.as_ref().is_some_and(|extent| extent.erased);
        let version = extent.map_or(trimmed, |extent| extent.last - u64::from(erased)).into();
        Ok(EntityInfo { entity: Address::from_label(label), version, trimmed, erased })
    }

    /// An entity's events after version `after`, oldest first, without those that are trimmed. An
    /// erased entity has only its erasure.
    pub fn history(
        &self,
        kind: &str,
        key: &str,
        after: Version,
    ) -> impl Iterator<Item = Result<Entry, Error>> + '_ {
        let id = address::stream_id(&address::label(kind, key));
        self.stream(id, after.into()).map(|raw| Entry::read(&raw?, &self.lineage))
    }

    pub(super) fn stream(
        &self,
        id: StreamId,
        after: u64,
    ) -> impl Iterator<Item = Result<Raw, Error>> + '_ {
        let entries = pages(after, move |after| {
            let runs = self.store.stream(id, after, PAGE)?;
            Ok(runs.last().map(|run| run.last_version()).map(|last| (follow::entries(runs), last)))
        });
        entries.take_while(|raw| !raw.as_ref().is_ok_and(|raw| raw.index > self.head))
    }

    /// The erasures that wait for a purge. Every erasure is also an entry of the log.
    pub fn unpurged(&self) -> impl Iterator<Item = Result<Unpurged, Error>> + '_ {
        self.rows(ERASURES, |(key, row)| {
            let (Erasure { label, time }, id) = (Erasure::read(&row)?, tables::hash_in(&key)?);
            let kind = address::split(label).0.into();
            Ok(Some(Unpurged { kind, id: EntityId(StreamId(id)), time: Time::of(time) }))
        })
    }
}
