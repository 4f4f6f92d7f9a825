//! Counts calls without slowing them.
//!
//! Each caller notes its calls in a small sheet of its own, and adds a full sheet to the run's one
//! histogram. So there is one lock for 64 calls, and half a KiB for each caller.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;

use super::{Counts, Ending};

const SHEET: usize = 64;

/// All that a run has counted.
pub(super) struct Tally {
    pub nanos: Histogram<u64>,
    pub measured: Counts,
    pub warm_up: Counts,
    pub by_second: Vec<u64>,
    pub last: Instant,
    pub first_failure: Option<String>,
}

impl Tally {
    pub fn new(from: Instant) -> Self {
        Self {
            nanos: Histogram::new(3).expect("three digits are allowed"),
            measured: Counts::default(),
            warm_up: Counts::default(),
            by_second: Vec::new(),
            last: from,
            first_failure: None,
        }
    }
}

/// One caller's latest calls, which all ended in the same second. Dropping it hands them in.
pub(super) struct Sheet {
    tally: Arc<Mutex<Tally>>,
    from: Instant,
    /// The second of the measurement, or none for the warm-up.
    second: Option<u64>,
    until: Instant,
    last: Instant,
    nanos: Vec<u64>,
    counts: Counts,
    failure: Option<String>,
}

impl Sheet {
    /// Calls that end before `from` are the warm-up.
    pub fn new(tally: Arc<Mutex<Tally>>, from: Instant) -> Self {
        let (nanos, counts) = (Vec::with_capacity(SHEET), Counts::default());
        Self { tally, from, second: None, until: from, last: from, nanos, counts, failure: None }
    }

    #[inline]
    pub fn note(&mut self, due: Instant, now: Instant, ending: Ending) {
        if now >= self.until {
            self.hand_in();
            let second = (now - self.from).as_secs();
            (self.second, self.until) = (Some(second), self.from + Duration::from_secs(second + 1));
        } else if self.nanos.len() == SHEET {
            self.hand_in();
        }
        self.last = now;
        self.nanos.push((now - due).as_nanos() as u64);
        if let Some(failure) = self.counts.note(ending) {
            self.failure.get_or_insert(failure);
        }
    }

    fn hand_in(&mut self) {
        let counts = std::mem::take(&mut self.counts);
        let mut tally = self.tally.lock();
        if tally.first_failure.is_none() {
            tally.first_failure = self.failure.take();
        }
        match self.second {
            None => tally.warm_up.add(counts),
            Some(second) => {
                tally.measured.add(counts);
                tally.last = tally.last.max(self.last);
                let seconds = tally.by_second.len().max(second as usize + 1);
                tally.by_second.resize(seconds, 0);
                tally.by_second[second as usize] += counts.committed;
                self.nanos.iter().for_each(|&nanos| tally.nanos += nanos);
            }
        }
        self.nanos.clear();
    }
}

impl Drop for Sheet {
    fn drop(&mut self) {
        self.hand_in();
    }
}
