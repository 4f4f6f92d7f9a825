//! What to measure: how calls arrive, and for how long.

use std::fmt;
use std::time::Duration;

use super::keys::Picker;
use super::{BenchError, Keys};

/// A stream of calls. By default it goes to one hot key, warms up for 1 second, and is measured
/// for 5.
#[derive(Clone, Debug)]
#[must_use]
pub struct Load {
    pub(super) keys: Keys,
    pub(super) callers: usize,
    pub(super) rate: Option<f64>,
    pub(super) warm_up: Duration,
    pub(super) length: Length,
    pub(super) progress: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Length {
    Time(Duration),
    Calls(u64),
}

/// One call to make.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call {
    /// The number of its key.
    pub key: u64,
    /// The task that makes it, from 0. Each has one call under way at a time.
    pub caller: usize,
    /// Unique within the run, so it can serve as an idempotency key.
    pub number: u64,
}

impl Load {
    /// A closed loop: each of so many tasks calls again as soon as it has its answer. This finds
    /// the highest rate.
    pub fn closed(callers: usize) -> Self {
        let (warm_up, length) = (Duration::from_secs(1), Length::Time(Duration::from_secs(5)));
        Self { keys: Keys::Hot, callers, rate: None, warm_up, length, progress: true }
    }

    /// Calls fall due evenly, so many a second, whether or not earlier ones have been answered.
    /// Each is timed from when it was due. This finds the latency at that rate.
    pub fn at_rate(calls_a_second: f64) -> Self {
        Self { rate: Some(calls_a_second), ..Self::closed(4096) }
    }

    /// How many calls may be under way. At a fixed rate it is 4,096 by default.
    pub fn callers(self, callers: usize) -> Self {
        Self { callers, ..self }
    }

    /// How the calls spread over keys.
    pub fn keys(self, keys: Keys) -> Self {
        Self { keys, ..self }
    }

    /// How long to run before measuring.
    pub fn warm_up(self, warm_up: Duration) -> Self {
        Self { warm_up, ..self }
    }

    /// How long to go on starting calls, after the warm-up.
    pub fn lasting(self, time: Duration) -> Self {
        Self { length: Length::Time(time), ..self }
    }

    /// Makes exactly so many calls, numbered from 0, and measures them all, with no warm-up.
    pub fn calls(self, calls: u64) -> Self {
        Self { length: Length::Calls(calls), ..self }
    }

    /// Whether to show a progress bar when standard error is a terminal. It does by default.
    pub fn progress(self, progress: bool) -> Self {
        Self { progress, ..self }
    }

    pub(super) fn check(&self) -> Result<(), BenchError> {
        const DAY: Duration = Duration::from_secs(24 * 60 * 60);
        let length = match self.length {
            Length::Time(time) => {
                (!time.is_zero() && time <= DAY, "a load must last more than 0, and at most a day")
            }
            Length::Calls(calls) => (calls > 0, "a load needs at least one call"),
        };
        let rate = self.rate.is_none_or(|rate| (1.0..=1e9).contains(&rate));
        let rules = [
            length,
            (rate, "the rate must be from 1 to 1,000,000,000 calls a second"),
            ((1..=1_000_000).contains(&self.callers), "callers must be from 1 to 1,000,000"),
            (self.warm_up <= DAY, "a warm-up can last at most a day"),
        ];
        match rules.into_iter().find(|(kept, _)| !kept) {
            Some((_, rule)) => Err(BenchError::Setting(rule)),
            None => Picker::new(self.keys, 0).map(drop),
        }
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.rate, self.callers) {
            (Some(rate), _) => write!(f, "{}, {rate} due a second", self.keys),
            (None, 1) => write!(f, "{}, 1 caller", self.keys),
            (None, callers) => write!(f, "{}, {callers} callers", self.keys),
        }
    }
}
