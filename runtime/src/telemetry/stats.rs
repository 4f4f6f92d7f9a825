//! A snapshot of what a runtime has done and is doing.

use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::{Count, Counter, Measure};
use crate::{Position, Runtime};

/// What a runtime has done since it opened, and how the last 3 to 6 seconds went.
/// [`Runtime::readers`] has the same for consumers and views.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Whether it can store commands. [`Runtime::health`] says why not.
    pub healthy: bool,
    /// The latest durable event.
    pub position: Position,
    /// How calls have ended, for each registered kind.
    pub kinds: Vec<KindStats>,
    /// Calls that are queued, running or waiting for their sync. A large one counts once a KiB.
    pub queue_depth: usize,
    /// Entities in memory.
    pub resident_entities: usize,
    /// Their estimated bytes.
    pub resident_bytes: usize,
    /// Entities loaded from the store.
    pub loads: u64,
    /// Entities dropped from memory to keep within the budget.
    pub evictions: u64,
    /// Groups committed, each with one sync.
    pub groups: u64,
    /// Groups whose write failed.
    pub failed_writes: u64,
    /// Holds that ended by expiry.
    pub lock_expiries: u64,
    /// Timers and messages that are parked, counted up to 10,000.
    pub parked_commands: usize,
    /// Seconds from a call to its answer.
    pub latency: Spread,
    /// Seconds from a call to its turn.
    pub queue_wait: Spread,
    /// Seconds that a lock or atomic command waited for an entity that was not free.
    pub lock_wait: Spread,
    /// Seconds to write and sync a group.
    pub sync_time: Spread,
    /// Seconds from when a timer was due to its turn.
    pub timer_lateness: Spread,
    /// Events in a group.
    pub group_size: Spread,
    /// The ten leading keys in each of rate, wait and conflicts, by rate.
    pub hot_keys: Vec<HotKey>,
}

/// How the calls to one kind have ended. An atomic command counts once for each of its entities.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KindStats {
    /// The kind.
    pub kind: &'static str,
    /// Commands whose caller was told that they are stored.
    pub committed: u64,
    /// Commands that a receipt answered.
    pub replayed: u64,
    /// Commands that a handler rejected.
    pub rejected: u64,
    /// Commands that expected another version.
    pub conflicts: u64,
    /// Calls that found no room.
    pub overloaded: u64,
    /// Commands whose outcome is unknown.
    pub unknown: u64,
    /// Calls that ended in any other error.
    pub failed: u64,
    /// Reads that were answered.
    pub reads: u64,
    /// Commands and reads whose caller dropped the future. Such a command may still be stored.
    pub abandoned: u64,
    /// The events of the longest history that a new build would be slow to replay, or 0.
    pub long_history: u64,
    /// Snapshots that were not written, because the state did not come back equal.
    pub failed_snapshots: u64,
}

/// The spread of recent values. Under load it is estimated from a sample.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Spread {
    /// How many there were. With none, the rest are 0.
    pub count: u64,
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The largest.
    pub max: f64,
}

/// A key that stands out. Its figures are estimates.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HotKey {
    /// Its kind.
    pub kind: String,
    /// Its text.
    pub key: String,
    /// Calls a second.
    pub rate: f64,
    /// Conflicts a second.
    pub conflict_rate: f64,
    /// Seconds that a call waits for its turn.
    pub mean_wait: f64,
}

impl Runtime {
    /// What it has done and is doing. It reads nothing from the store.
    pub fn stats(&self) -> Stats {
        let (core, telemetry) = (self.core(), &self.core().telemetry);
        let kinds = core.kinds.iter().zip(&telemetry.ends).map(|(kind, ends)| {
            let [
                committed,
                replayed,
                rejected,
                conflicts,
                overloaded,
                unknown,
                failed,
                reads,
                abandoned,
            ] = ends.each_ref().map(Counter::get);
            KindStats {
                kind: kind.name,
                committed,
                replayed,
                rejected,
                conflicts,
                overloaded,
                unknown,
                failed,
                reads,
                abandoned,
                long_history: kind.longest_history.load(Relaxed),
                failed_snapshots: kind.failed_snapshots.load(Relaxed),
            }
        });
        let count = |what: Count| telemetry.counts[what as usize].get();
        let (healthy, position) = (self.health().is_healthy(), self.position());
        let mut windows = telemetry.windows.lock();
        Stats {
            healthy,
            position,
            kinds: kinds.collect(),
            queue_depth: core.admission.taken(),
            resident_entities: telemetry.resident_entities.load(Relaxed),
            resident_bytes: core.resident_bytes.load(Relaxed).max(0) as usize,
            loads: count(Count::Loads),
            evictions: count(Count::Evictions),
            groups: count(Count::Groups),
            failed_writes: count(Count::FailedWrites),
            lock_expiries: count(Count::ExpiredHolds),
            parked_commands: telemetry.parked_commands.load(Relaxed),
            latency: windows.spread(Measure::Latency),
            queue_wait: windows.spread(Measure::QueueWait),
            lock_wait: windows.spread(Measure::LockWait),
            sync_time: windows.spread(Measure::Sync),
            timer_lateness: windows.spread(Measure::TimerLateness),
            group_size: windows.spread(Measure::GroupSize),
            hot_keys: windows.hot_keys(),
        }
    }
}
