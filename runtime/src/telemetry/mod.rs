//! Seeing inside: counts, timings and the hottest keys, for [`Stats`] and the `metrics` facade.
//!
//! Counts are exact. Timings of calls are sampled once many are in flight, which keeps the clock
//! and this module's lock off the path of most of them.

mod gauges;
mod hot;
mod stats;
mod trace;
mod window;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) use self::gauges::run;
pub use self::stats::{HotKey, KindStats, Spread, Stats};
pub use self::trace::Propagator;
use self::window::Windows;
use crate::clock::span;
use crate::core::Core;
use crate::kinds::Kinds;
use crate::target::Name;
use crate::{Error, Outcome};

/// In a busy runtime, one call in this many is timed.
const SAMPLE: u32 = 64;
/// The facade's histograms take no weights, so they get one call in this many, busy or not.
const EXPORTED: u32 = 16;

thread_local! {
    static CALLS: Cell<u32> = const { Cell::new(0) };
}

/// How a call ended. The order is that of `ENDS`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    Committed,
    Replayed,
    Rejected,
    Conflict,
    Overloaded,
    Unknown,
    Failed,
    Read,
    Abandoned,
}

const ENDS: [&str; 9] = [
    "committed",
    "replayed",
    "rejected",
    "conflict",
    "overloaded",
    "unknown",
    "failed",
    "read",
    "abandoned",
];

impl End {
    #[inline]
    pub fn of<T, R>(result: &Result<T, Error<R>>, success: impl FnOnce(&T) -> Self) -> Self {
        match result {
            Ok(value) => success(value),
            Err(Error::Rejected { replayed: true, .. }) => Self::Replayed,
            Err(Error::Rejected { .. }) => Self::Rejected,
            Err(Error::Conflict { .. }) => Self::Conflict,
            Err(Error::Overloaded { .. }) => Self::Overloaded,
            Err(error) if error.outcome() == Outcome::Unknown => Self::Unknown,
            Err(_) => Self::Failed,
        }
    }

    #[inline]
    pub fn accepted(replayed: bool) -> Self {
        if replayed { Self::Replayed } else { Self::Committed }
    }
}

/// Something that is counted. The order is that of `COUNTS`.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    Groups,
    FailedWrites,
    Loads,
    Evictions,
    ExpiredHolds,
}

const COUNTS: [&str; 5] = [
    "annalist_groups_total",
    "annalist_failed_writes_total",
    "annalist_loads_total",
    "annalist_evictions_total",
    "annalist_lock_expiries_total",
];

/// Something whose spread is kept. The order is that of `MEASURES`.
#[derive(Clone, Copy)]
pub(crate) enum Measure {
    Latency,
    QueueWait,
    LockWait,
    Sync,
    TimerLateness,
    GroupSize,
}

/// Each one's metric, and how many of the recorded units make one of the metric's.
const MEASURES: [(&str, f64); 6] = [
    ("annalist_call_seconds", 1e6),
    ("annalist_queue_wait_seconds", 1e6),
    ("annalist_lock_wait_seconds", 1e6),
    ("annalist_sync_seconds", 1e6),
    ("annalist_timer_lateness_seconds", 1e6),
    ("annalist_group_events", 1.0),
];

/// The facade cannot be read back, and is one atomic for all threads. So each thread counts for
/// itself, and the facade is brought up to date now and then.
struct Counter {
    own: ThreadLocal<CachePadded<AtomicU64>>,
    metric: metrics::Counter,
    published: CachePadded<AtomicU64>,
}

impl Counter {
    fn new(metric: metrics::Counter) -> Self {
        Self { own: ThreadLocal::new(), metric, published: Default::default() }
    }

    #[inline]
    fn add(&self, count: u64, publish: bool) {
        let own = self.own.get_or_default();
        own.store(own.load(Relaxed) + count, Relaxed);
        if publish {
            self.publish();
        }
    }

    fn publish(&self) {
        let count = self.get();
        self.metric.increment(count.saturating_sub(self.published.fetch_max(count, Relaxed)));
    }

    fn get(&self) -> u64 {
        self.own.iter().map(|own| own.load(Relaxed)).sum()
    }
}

pub(crate) struct Telemetry {
    /// For each registered kind.
    ends: Vec<[Counter; ENDS.len()]>,
    counts: [Counter; COUNTS.len()],
    histograms: [metrics::Histogram; MEASURES.len()],
    windows: CachePadded<Mutex<Windows>>,
    pub resident_entities: AtomicUsize,
    parked_commands: AtomicUsize,
    /// The readers, by name and role, whose gauges are not all 0.
    readers: Mutex<BTreeMap<(String, &'static str), [f64; 3]>>,
    /// The table of parked commands has changed.
    pub parked_changed: Notify,
}

/// A call that is being timed, and how many calls it stands for.
#[derive(Clone, Copy)]
pub(crate) struct Sample(Instant, u32);

impl Telemetry {
    pub fn new(kinds: &Kinds) -> Self {
        let calls = |kind: &'static str| {
            ENDS.map(|end| {
                Counter::new(
                    metrics::counter!("annalist_calls_total", "kind" => kind, "outcome" => end),
                )
            })
        };
        Self {
            ends: kinds.iter().map(|kind| calls(kind.name)).collect(),
            counts: COUNTS.map(|name| Counter::new(metrics::counter!(name))),
            histograms: MEASURES.map(|(name, _)| metrics::histogram!(name)),
            windows: Mutex::new(Windows::new()).into(),
            resident_entities: AtomicUsize::new(0),
            parked_commands: AtomicUsize::new(0),
            readers: Mutex::default(),
            parked_changed: Notify::new(),
        }
    }

    pub fn count(&self, what: Count, count: u64) {
        self.counts[what as usize].add(count, false);
    }

    /// Records microseconds, or events.
    pub fn measure(&self, what: Measure, value: u64) {
        self.export(what, value, 1);
        self.windows.lock().current().record(what, value, 1);
    }

    pub fn group(&self, events: u64, began: Instant) {
        self.count(Count::Groups, 1);
        self.measure(Measure::Sync, span(began.elapsed()));
        self.measure(Measure::GroupSize, events);
    }

    fn export(&self, what: Measure, value: u64, times: u32) {
        self.histograms[what as usize]
            .record_many(value as f64 / MEASURES[what as usize].1, times as usize);
    }

    fn record(
        &self,
        what: Measure,
        value: u64,
        weight: u32,
        also: impl FnOnce(&mut window::Window),
    ) {
        self.export(what, value, (weight + fastrand::u32(..EXPORTED)) / EXPORTED);
        let mut windows = self.windows.lock();
        let window = windows.current();
        window.record(what, value, weight);
        also(window);
    }

    /// A call's turn, or its hold, has come.
    #[inline]
    pub fn waited(&self, what: Measure, name: &Name, sample: Option<Sample>) {
        if let Some(Sample(began, weight)) = sample {
            let wait = span(began.elapsed());
            self.record(what, wait, weight, |window| window.hot.key(name).waited(wait, weight));
        }
    }

    #[inline]
    pub fn ended(&self, name: &Name, end: End, sample: Option<Sample>) {
        if let Some(kind) = name.kind {
            self.ends[kind][end as usize].add(1, sample.is_some());
        }
        if let Some(Sample(began, weight)) = sample {
            let note = |window: &mut window::Window| window.hot.key(name).ended(end, weight);
            self.record(Measure::Latency, span(began.elapsed()), weight, note);
        }
    }
}

/// A call in flight. If its caller drops it, it counts as abandoned.
pub(crate) struct Tracked<'a> {
    telemetry: &'a Telemetry,
    name: &'a Name,
    pub sample: Option<Sample>,
    pub end: End,
}

impl Drop for Tracked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.telemetry.ended(self.name, self.end, self.sample);
    }
}

impl Core {
    #[inline]
    pub(crate) fn track<'a>(&'a self, name: &'a Name) -> Tracked<'a> {
        Tracked { telemetry: &self.telemetry, name, sample: self.sample(), end: End::Abandoned }
    }

    /// Whether to time the call that starts now.
    #[inline]
    pub(crate) fn sample(&self) -> Option<Sample> {
        // A countdown of random length, so that callers in a fixed rotation are all seen.
        let left = CALLS.get();
        if left > 0 && self.admission.is_busy() {
            CALLS.set(left - 1);
            return None;
        }
        CALLS.set(fastrand::u32(..2 * SAMPLE - 1));
        Some(Sample(Instant::now(), if self.admission.is_busy() { SAMPLE } else { 1 }))
    }
}
