//! A consumer's work in hand: one lane for each key that has events waiting.
//!
//! No task, clock or store appears here. The lanes say what may run next, and how far the
//! checkpoint may go: never past an event that is neither handled nor behind a stored cursor.

use std::collections::{BTreeSet, VecDeque};

use ahash::AHashMap;
use annalist_storage::StreamId;

use super::cursors::{Cursors, State};
use crate::publish::follow::Raw;

/// The weight of all lanes, and of one: an entry weighs one, and one more for each KiB. Past its
/// share, a lane leaves its events in the store, so one key's backlog does not hold up the others.
const WINDOW: usize = 32_768;
pub(super) const LANE: usize = 4096;

#[derive(Default)]
pub(super) struct Lanes {
    lanes: AHashMap<StreamId, Lane>,
    floors: BTreeSet<(u64, StreamId)>,
    /// Lanes whose first entry may run, and those that must be refilled from the store.
    pub ready: VecDeque<StreamId>,
    pub drained: VecDeque<StreamId>,
    weight: usize,
    pub cursors: Cursors,
    /// The log has been read up to here.
    pub read: u64,
}

#[derive(Default)]
pub(super) struct Lane {
    pub queue: VecDeque<Raw>,
    weight: usize,
    /// All of its entries up to this index are handled, or covered by its cursor.
    floor: u64,
    /// The log has shown its key's erasure.
    pub erased: bool,
    /// Its entries after this version are left in the store.
    pub behind: Option<u64>,
    /// Its queue may hold events of an erasure that the log has yet to show.
    pub stale: bool,
    pub tries: Tries,
    /// Entries up to this index were in a batch that failed, and run alone.
    pub alone_until: u64,
}

/// How the first entry of a lane has fared.
#[derive(Clone, Copy, Default)]
pub(super) struct Tries {
    /// Its failures, and those of them that used up an attempt.
    pub failures: u32,
    pub attempts: u32,
    /// How many calls had started when it first failed alone, or found its target down.
    pub since: Option<u64>,
}

impl Lane {
    /// Whether its first entry may be an erased event, which must be neither handled nor parked.
    pub fn is_in_doubt(&self) -> bool {
        (self.erased || self.stale) && !self.queue[0].is_erasure()
    }
}

fn weight(raw: &Raw) -> usize {
    1 + (raw.label.len() + raw.bytes.len()) / 1024
}

impl Lanes {
    pub fn after(index: u64) -> Self {
        Self { read: index, ..Self::default() }
    }

    pub fn checkpoint(&self) -> u64 {
        self.floors.first().map_or(self.read, |(floor, _)| self.read.min(*floor))
    }

    pub fn has_room(&self) -> bool {
        self.weight < WINDOW
    }

    /// Whether an entry of this key could run at once.
    #[inline]
    pub fn is_clear(&self, key: StreamId) -> bool {
        self.ready.is_empty() && !self.lanes.contains_key(&key)
    }

    pub fn lane(&mut self, key: StreamId) -> &mut Lane {
        self.lanes.get_mut(&key).expect("the key has a lane")
    }

    /// Moves the newest ready lane that has not failed to the front. False if there is none. To
    /// have been in a batch that failed does not count.
    pub fn prefer_newest(&mut self) -> bool {
        let ready = self.ready.iter().map(|key| &self.lanes[key]).enumerate();
        let untried = ready.filter(|(_, lane)| lane.tries.since.is_none());
        let newest = untried.max_by_key(|(_, lane)| lane.floor);
        let key = newest.and_then(|(at, _)| self.ready.remove(at));
        key.inspect(|key| self.ready.push_front(*key)).is_some()
    }

    /// Queues the next entry of the log. True if it starts a lane, which the caller must then run
    /// or make ready.
    pub fn push(&mut self, raw: &Raw) -> bool {
        let mut new = false;
        let lane = self.lanes.entry(raw.stream).or_insert_with(|| {
            new = self.floors.insert((raw.index - 1, raw.stream));
            Lane { floor: raw.index - 1, ..Lane::default() }
        });
        if lane.behind.is_none() && lane.weight >= LANE {
            lane.behind = lane.queue.back().map(|last| last.version);
        }
        if lane.behind.is_none() {
            lane.queue.push_back(raw.detached());
            lane.weight += weight(raw);
            self.weight += weight(raw);
        }
        new
    }

    /// Gives a drained lane what the store has for it. `behind` is where it must go on from.
    pub fn refill(
        &mut self,
        key: StreamId,
        entries: impl Iterator<Item = Raw>,
        behind: Option<u64>,
    ) {
        let lane = self.lanes.get_mut(&key).expect("the key has a lane");
        lane.queue.extend(entries);
        lane.weight = lane.queue.iter().map(weight).sum();
        (lane.behind, lane.stale) = (behind, false);
        if lane.queue.front().is_some_and(Raw::is_erasure) {
            lane.tries = Tries::default();
        }
        self.weight += lane.weight;
        self.advance(key, 0);
    }

    /// The first `count` entries of the lane are handled.
    pub fn advance(&mut self, key: StreamId, count: usize) {
        let lane = self.lanes.get_mut(&key).expect("the key has a lane");
        let mut floor = lane.floor;
        for raw in lane.queue.drain(..count) {
            floor = floor.max(raw.index);
            lane.weight -= weight(&raw);
            self.weight -= weight(&raw);
        }
        floor = floor.max(lane.queue.front().map_or(0, |next| next.index - 1));
        if count > 0 {
            lane.tries = Tries::default();
        }
        let finished = lane.queue.is_empty() && lane.behind.is_none();
        if finished || floor > lane.floor {
            self.cursors.caught_up(key);
        }
        self.floors.remove(&(lane.floor, key));
        if finished {
            self.lanes.remove(&key);
            return;
        }
        lane.floor = floor;
        self.floors.insert((floor, key));
        if lane.queue.is_empty() { &mut self.drained } else { &mut self.ready }.push_back(key);
    }

    /// Gives up on the lane. The checkpoint may pass it only together with its `cursor`.
    pub fn park(&mut self, key: StreamId, version: u64, cursor: Vec<u8>) {
        let lane = self.lanes.remove(&key).expect("the key has a lane");
        self.floors.remove(&(lane.floor, key));
        self.weight -= lane.weight;
        self.cursors.set(key, version, State::Parked);
        self.cursors.unsaved.insert(key, Some(cursor));
    }

    /// Starts a lane at `version`, for a key whose stored cursor covers it. `head` is the log's.
    pub fn resume(&mut self, key: StreamId, version: u64, head: u64) {
        let floor = self.checkpoint();
        self.cursors.set(key, version, State::Resumed { until: head });
        self.floors.insert((floor, key));
        let behind = Some(version.saturating_sub(1));
        self.lanes.insert(key, Lane { floor, behind, ..Lane::default() });
        self.drained.push_back(key);
    }

    /// An erasure must not wait behind one of the events that it has removed.
    pub fn note_erasure(&mut self, erasure: &Raw) {
        let key = erasure.stream;
        if self.cursors.parked_at(key).is_some_and(|version| version < erasure.version) {
            self.cursors.delete(key);
        }
        if let Some(lane) = self.lanes.get_mut(&key) {
            lane.erased = true;
        }
    }

    /// Has every lane read its events again before it goes on.
    pub fn mark_stale(&mut self) {
        self.lanes.values_mut().for_each(|lane| lane.stale = true);
    }

    /// Drops the events of a lane that is in doubt. The store gives back those that still exist.
    pub fn drop_events(&mut self, key: StreamId) {
        let lane = self.lanes.get_mut(&key).expect("the key has a lane");
        if lane.queue.back().is_some_and(Raw::is_erasure) {
            // This copy has the key, which the store's may have lost.
            let events = lane.queue.len() - 1;
            return self.advance(key, events);
        }
        lane.behind = lane.queue.front().map(|first| first.version - 1);
        lane.queue.clear();
        self.weight -= std::mem::take(&mut lane.weight);
        self.advance(key, 0);
    }
}
