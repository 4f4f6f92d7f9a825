//! The keys that a consumer's checkpoint does not speak for. Each has a stored cursor: the first
//! version that is not handled. Changes to cursors share a commit with the next checkpoint.

use std::collections::{BTreeMap, BTreeSet};

use ahash::AHashMap;
use annalist_storage::StreamId;

use crate::publish::follow::Raw;

#[derive(Default)]
pub(super) struct Cursors {
    keys: AHashMap<StreamId, (u64, State)>,
    /// The keys that are `Spent`, in the order in which they retire.
    spent: BTreeSet<(u64, StreamId)>,
    pub parked: usize,
    pub resumed: usize,
    /// Rows to store, or to delete.
    pub unsaved: BTreeMap<StreamId, Option<Vec<u8>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Parked,
    /// The key works off what the checkpoint has passed. The log's head was at `until` when it began.
    Resumed {
        until: u64,
    },
    /// It has done so. The cursor stays until the checkpoint reaches `until`, or else a crash would
    /// bring back an event that someone chose to skip.
    Spent {
        until: u64,
    },
}

impl Cursors {
    /// Whether the log's copy of this entry is to be passed over.
    #[inline]
    pub fn hide(&self, raw: &Raw) -> bool {
        let cursor = self.keys.get(&raw.stream);
        cursor.is_some_and(|(version, state)| *state == State::Parked || raw.version < *version)
    }

    pub fn parked_at(&self, key: StreamId) -> Option<u64> {
        self.keys.get(&key).filter(|(_, state)| *state == State::Parked).map(|(at, _)| *at)
    }

    /// Every key that may have a cursor in the store.
    pub fn keys(&self) -> impl Iterator<Item = StreamId> {
        self.keys.keys().chain(self.unsaved.keys()).copied()
    }

    pub fn set(&mut self, key: StreamId, version: u64, state: State) {
        self.forget(key);
        self.keys.insert(key, (version, state));
        match state {
            State::Parked => self.parked += 1,
            State::Resumed { .. } => self.resumed += 1,
            State::Spent { until } => drop(self.spent.insert((until, key))),
        }
    }

    /// The key has handled all that the checkpoint had passed.
    pub fn caught_up(&mut self, key: StreamId) {
        if let Some(&(version, State::Resumed { until })) = self.keys.get(&key) {
            self.set(key, version, State::Spent { until });
        }
    }

    pub fn retire(&mut self, checkpoint: u64) {
        while let Some(&(_, key)) = self.spent.first().filter(|(until, _)| *until <= checkpoint) {
            self.delete(key);
        }
    }

    pub fn delete(&mut self, key: StreamId) {
        self.forget(key);
        self.unsaved.insert(key, None);
    }

    fn forget(&mut self, key: StreamId) {
        match self.keys.remove(&key).map(|(_, state)| state) {
            Some(State::Parked) => self.parked -= 1,
            Some(State::Resumed { .. }) => self.resumed -= 1,
            Some(State::Spent { until }) => drop(self.spent.remove(&(until, key))),
            None => {}
        }
    }
}
