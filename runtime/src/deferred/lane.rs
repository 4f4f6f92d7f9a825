//! Keeps the messages from one sender to one target in order, within one sweep.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ahash::AHashMap;
use annalist_storage::StreamId;

use super::window::WINDOW;
use crate::record::Hash;

const OPEN: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Lanes {
    /// By sender and target: the number of the first place that was given up.
    lanes: AHashMap<(Hash, StreamId), Arc<AtomicU64>>,
    /// How many lanes were left when the idle ones were last forgotten.
    kept: usize,
    places: u64,
}

impl Lanes {
    /// The next place in this lane.
    pub fn join(&mut self, sender: Hash, target: StreamId) -> Place {
        if self.lanes.len() > 2 * self.kept + WINDOW {
            self.lanes.retain(|_, lane| Arc::strong_count(lane) > 1 || lane.load(SeqCst) != OPEN);
            self.kept = self.lanes.len();
        }
        self.places += 1;
        let lane = self.lanes.entry((sender, target)).or_insert_with(|| Arc::new(OPEN.into()));
        Place { lane: Some(lane.clone()), number: self.places }
    }
}

/// A message's place in its lane. Unless it is handled, it blocks the later ones as it drops, which
/// is before the next one's turn. It never blocks an earlier one.
pub(crate) struct Place {
    lane: Option<Arc<AtomicU64>>,
    number: u64,
}

impl Place {
    pub fn is_blocked(&self) -> bool {
        self.lane.as_ref().is_some_and(|lane| lane.load(SeqCst) < self.number)
    }

    pub fn handled(&mut self) {
        self.lane = None;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(lane) = &self.lane {
            lane.fetch_min(self.number, SeqCst);
        }
    }
}
