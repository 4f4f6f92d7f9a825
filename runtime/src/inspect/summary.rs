//! A store at a glance.

use std::collections::BTreeMap;

use annalist_storage::Table;
use serde::Serialize;

use super::{Inspector, Role};
use crate::tables::{self, BASES, ERASURES, KEYS, MESSAGES, META, TIMERS, UNPURGED};
use crate::{Error, Position, address, extent};

/// What a store holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The end of the log.
    pub position: Position,
    /// How many events and erasures the log has had, with those since erased or trimmed.
    pub entries: u64,
    /// 1, and one more for each restore or salvage.
    pub incarnations: usize,
    /// How many entities each kind has, without those that are erased.
    pub kinds: BTreeMap<String, u64>,
    /// How many entities are trimmed.
    pub trimmed: u64,
    /// How many timers are set, parked or not.
    pub timers: u64,
    /// How many messages wait, parked or not.
    pub messages: u64,
    /// How many timers and messages are parked.
    pub parked_commands: u64,
    /// How many consumers have a checkpoint.
    pub consumers: u64,
    /// How many keys they have parked.
    pub parked_keys: u64,
    /// How many views there are. One that is being rebuilt counts once.
    pub views: u64,
    /// How many erasures wait for a purge.
    pub unpurged_erasures: u64,
    /// Whether erased or trimmed bytes may still be on the disk.
    pub needs_purge: bool,
}

impl Inspector<'_> {
    /// Counts what the store holds. It reads a row for each entity, and no events.
    pub fn summary(&self) -> Result<Summary, Error> {
        let mut kinds = BTreeMap::<String, u64>::new();
        for row in tables::rows(self.store, KEYS, &[]) {
            let (_, label) = row.map_err(Error::store)?;
            let kind = address::split(extent::label(&label).map_err(Error::store)?).0;
            *kinds.entry(kind.into()).or_default() += 1;
        }
        let mut checkpoints = self.checkpoints(0)?;
        let is_consumer = |role| matches!(role, Role::Consumer { .. });
        let parked_keys = checkpoints.iter().map(|it| it.parked).sum();
        let consumers = checkpoints.iter().filter(|it| is_consumer(it.role)).count() as u64;
        checkpoints.retain(|it| !is_consumer(it.role));
        checkpoints.dedup_by(|a, b| a.name == b.name);

        let rows = |table: Table| count(self.rows(table, |_| Ok(Some(()))));
        let unpurged_erasures = rows(ERASURES)?;
        let unpurged = self.store.get(&[(META, UNPURGED)]).map_err(Error::store)?[0].is_some();
        Ok(Summary {
            position: self.position(),
            entries: self.head,
            incarnations: self.lineage.0.len(),
            kinds,
            trimmed: rows(BASES)?,
            timers: rows(TIMERS)?,
            messages: rows(MESSAGES)?,
            parked_commands: count(self.parked_commands())?,
            consumers,
            parked_keys,
            views: checkpoints.len() as u64,
            unpurged_erasures,
            needs_purge: unpurged || unpurged_erasures > 0,
        })
    }
}

fn count<T>(mut items: impl Iterator<Item = Result<T, Error>>) -> Result<u64, Error> {
    items.try_fold(0, |count, item| item.map(|_| count + 1))
}
