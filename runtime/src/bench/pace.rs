//! Wakes callers when their calls fall due.
//!
//! Tokio's timer rounds up to a millisecond, which is several syncs long and would count as
//! latency. A thread's sleep is late by tens of microseconds.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

/// The schedule of a fixed rate. Call `n` belongs to caller `n % callers`.
pub(super) struct Pace {
    start: Instant,
    rate: f64,
    callers: Vec<Notify>,
}

impl Pace {
    /// The thread ends once the schedule has been dropped.
    pub fn start(start: Instant, rate: f64, callers: usize) -> Arc<Self> {
        let callers = (0..callers).map(|_| Notify::new()).collect();
        let pace = Arc::new(Self { start, rate, callers });
        let weak = Arc::downgrade(&pace);
        thread::spawn(move || Self::wake_callers(&weak));
        pace
    }

    pub fn due(&self, number: u64) -> Instant {
        self.start + Duration::from_secs_f64(number as f64 / self.rate)
    }

    /// How many calls fall due before this time.
    pub fn due_before(&self, time: Instant) -> u64 {
        ((time - self.start).as_secs_f64() * self.rate).ceil() as u64
    }

    pub async fn wait(&self, number: u64) {
        let due = self.due(number);
        while Instant::now() < due {
            self.caller(number).notified().await;
        }
    }

    fn caller(&self, number: u64) -> &Notify {
        &self.callers[(number % self.callers.len() as u64) as usize]
    }

    fn wake_callers(pace: &Weak<Self>) {
        let mut next = 0;
        while let Some(pace) = pace.upgrade() {
            let now = Instant::now();
            // One wake-up serves all of a caller's overdue calls.
            next = pace.due_before(now).saturating_sub(pace.callers.len() as u64 + 1).max(next);
            while pace.due(next) <= now {
                pace.caller(next).notify_one();
                next += 1;
            }
            thread::sleep(pace.due(next).saturating_duration_since(Instant::now()));
        }
    }
}
