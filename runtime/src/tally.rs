//! A count that many threads change at once, without fighting over one cache line.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

/// How much a thread keeps to itself before it tells the others.
const SLACK: i64 = 32;

#[derive(Default)]
pub(crate) struct Tally {
    shared: CachePadded<AtomicI64>,
    own: ThreadLocal<CachePadded<AtomicI64>>,
}

impl Tally {
    /// Returns the count, give or take the other threads' slack.
    #[inline]
    pub fn add(&self, change: i64) -> i64 {
        let own = self.own.get_or_default();
        let untold = own.load(Relaxed) + change;
        if untold.abs() < SLACK {
            own.store(untold, Relaxed);
            return self.roughly() + untold;
        }
        own.store(0, Relaxed);
        self.shared.fetch_add(untold, Relaxed) + untold
    }

    /// The count, give or take every thread's slack.
    #[inline]
    pub fn roughly(&self) -> i64 {
        self.shared.load(Relaxed)
    }

    /// The count, if no thread is changing it.
    pub fn exactly(&self) -> i64 {
        self.roughly() + self.own.iter().map(|own| own.load(Relaxed)).sum::<i64>()
    }
}
