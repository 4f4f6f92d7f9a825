//! The runtime's settings, and how its memory is shared out.

use std::sync::Arc;
use std::time::Duration;

use annalist_entities::Limits;

use crate::Propagator;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone)]
pub(crate) struct Config {
    pub limits: Limits,
    pub memory: usize,
    pub partitions: usize,
    pub deadline: Duration,
    pub hold: Duration,
    pub receipts_for: Duration,
    pub purge_within: Duration,
    pub snapshot_every: Option<u32>,
    pub propagator: Option<Arc<dyn Propagator>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            memory: 512 << 20,
            partitions: std::thread::available_parallelism().map_or(1, usize::from),
            deadline: Duration::from_secs(30),
            hold: Duration::from_secs(5),
            receipts_for: 7 * DAY,
            purge_within: DAY,
            snapshot_every: None,
            propagator: None,
        }
    }
}

impl Config {
    pub fn entity_memory(&self) -> usize {
        self.memory / 2
    }

    pub fn store_memory(&self) -> usize {
        self.memory / 8 * 3
    }

    pub fn queue_memory(&self) -> usize {
        self.memory / 32 * 3
    }

    /// What may be staged behind the group that is being written.
    pub fn group_memory(&self) -> usize {
        (self.memory / 64).clamp(1 << 20, 64 << 20)
    }
}
