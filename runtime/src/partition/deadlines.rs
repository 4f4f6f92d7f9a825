//! Deadlines for a busy runtime.
//!
//! tokio keeps all timers in one wheel under one lock, and under load that costs more than deciding
//! the command. Nearly every call ends within milliseconds, long before its deadline. So a call only
//! joins its thread's list, and sets a timer if it is still waiting when the list is next swept.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::time::Instant;

const SWEEP: Duration = Duration::from_millis(100);
/// A call with less time than this sets its timer at once.
const SOON: Duration = Duration::from_millis(500);
/// A list holds on to ended calls behind one that waits, but not to more than this.
const LONGEST: usize = 16_384;

pub(super) trait Nudge: Send + Sync {
    /// Wakes the caller, if it still waits.
    fn nudge(&self);
}

#[derive(Default)]
pub(crate) struct Deadlines(ThreadLocal<Arc<CachePadded<Mutex<List>>>>);

#[derive(Default)]
struct List {
    calls: VecDeque<Weak<dyn Nudge>>,
    /// When its sweeper started, which is close enough to now to spare each call the clock.
    since: Option<Instant>,
}

impl Deadlines {
    /// Has the call nudged soon, unless it has ended by then. False if it needs a timer now.
    #[inline]
    pub(super) fn enlist(&self, call: Weak<dyn Nudge>, deadline: Instant) -> bool {
        let shared = self.0.get_or_default();
        let mut list = shared.lock();
        let (since, needs_sweeper) =
            (list.since.unwrap_or_else(Instant::now), list.since.is_none());
        if deadline < since + SOON {
            return false;
        }
        list.since = Some(since);
        // More than one, so that the list can shrink.
        for _ in 0..2 {
            if list.calls.front().is_some_and(|oldest| oldest.strong_count() == 0) {
                list.calls.pop_front();
            }
        }
        list.calls.push_back(call);
        let oldest = (list.calls.len() > LONGEST).then(|| list.calls.pop_front());

        drop(list);
        nudge(oldest.flatten());
        if needs_sweeper {
            // On the caller's runtime, which is where its timer would have been.
            tokio::spawn(Sweeper(shared.clone()).run());
        }
        true
    }
}

fn nudge(calls: impl IntoIterator<Item = Weak<dyn Nudge>>) {
    calls.into_iter().filter_map(|call| call.upgrade()).for_each(|call| call.nudge());
}

/// Sweeps as it drops, so also when its runtime shuts down.
struct Sweeper(Arc<CachePadded<Mutex<List>>>);

impl Sweeper {
    async fn run(self) {
        tokio::time::sleep(SWEEP).await;
        drop(self);
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        let List { calls, .. } = std::mem::take(&mut *self.0.lock());
        nudge(calls);
    }
}
