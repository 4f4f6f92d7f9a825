//! What came of one load.

use std::fmt::Debug;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Serialize, Serializer};

use super::Keys;
use crate::{Error, Outcome};

/// How one call ended. The result of any of the runtime's calls converts to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It succeeded. Only these count towards the rate.
    Committed,
    /// The handler said no.
    Rejected,
    /// It lost a race for a version.
    Conflict,
    /// There was no room for it.
    Overloaded,
    /// It failed for this other reason.
    Failed(String),
    /// It may have been committed, for this reason.
    Unknown(String),
}

impl<T, R: Debug> From<Result<T, Error<R>>> for Ending {
    #[inline]
    fn from(result: Result<T, Error<R>>) -> Self {
        match result {
            Ok(_) => Self::Committed,
            Err(Error::Rejected { .. }) => Self::Rejected,
            Err(Error::Conflict { .. }) => Self::Conflict,
            Err(Error::Overloaded { .. }) => Self::Overloaded,
            Err(error) if error.outcome() == Outcome::Unknown => Self::Unknown(error.to_string()),
            Err(error) => Self::Failed(error.to_string()),
        }
    }
}

/// How many calls had each [`Ending`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is a variant of `Ending`")]
pub struct Counts {
    pub committed: u64,
    pub rejected: u64,
    pub conflicts: u64,
    pub overloaded: u64,
    pub failed: u64,
    pub unknown: u64,
}

impl Counts {
    /// All calls, however they ended.
    pub fn total(&self) -> u64 {
        self.committed + self.others().iter().map(|(_, count)| count).sum::<u64>()
    }

    pub(super) fn others(&self) -> [(&'static str, u64); 5] {
        [
            ("rejected", self.rejected),
            ("in conflict", self.conflicts),
            ("overloaded", self.overloaded),
            ("failed", self.failed),
            ("unknown", self.unknown),
        ]
    }

    /// Returns the reason for a failure.
    #[inline]
    pub(super) fn note(&mut self, ending: Ending) -> Option<String> {
        let (count, reason) = match ending {
            Ending::Committed => (&mut self.committed, None),
            Ending::Rejected => (&mut self.rejected, None),
            Ending::Conflict => (&mut self.conflicts, None),
            Ending::Overloaded => (&mut self.overloaded, None),
            Ending::Failed(reason) => (&mut self.failed, Some(reason)),
            Ending::Unknown(reason) => (&mut self.unknown, Some(reason)),
        };
        *count += 1;
        reason
    }

    pub(super) fn add(&mut self, other: Self) {
        self.committed += other.committed;
        self.rejected += other.rejected;
        self.conflicts += other.conflicts;
        self.overloaded += other.overloaded;
        self.failed += other.failed;
        self.unknown += other.unknown;
    }
}

/// How long calls took, however they ended, to three digits.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// The median.
    #[serde(rename = "p50_us", serialize_with = "micros")]
    pub p50: Duration,
    /// One call in a hundred took longer.
    #[serde(rename = "p99_us", serialize_with = "micros")]
    pub p99: Duration,
    /// One call in a thousand took longer.
    #[serde(rename = "p999_us", serialize_with = "micros")]
    pub p999: Duration,
    /// The slowest.
    #[serde(rename = "max_us", serialize_with = "micros")]
    pub max: Duration,
}

impl Latency {
    pub(super) fn of(nanos: &Histogram<u64>) -> Self {
        let [p50, p99, p999, max] =
            [0.5, 0.99, 0.999, 1.0].map(|at| Duration::from_nanos(nanos.value_at_quantile(at)));
        Self { p50, p99, p999, max }
    }
}

/// The figures of one load. They cover every call that ended after the warm-up.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Measured {
    /// The load, in words.
    pub load: String,
    /// How its calls spread over keys.
    pub keys: Keys,
    /// How many calls could be under way.
    pub callers: usize,
    /// How many calls fell due a second, unless it was a closed loop.
    pub offered: Option<f64>,
    /// Commits a second.
    pub rate: f64,
    /// From the end of the warm-up to the end of the load or of its last call.
    #[serde(rename = "elapsed_us", serialize_with = "micros")]
    pub elapsed: Duration,
    /// From when each call was due until its answer.
    pub latency: Latency,
    /// How the measured calls ended.
    pub counts: Counts,
    /// How the calls of the warm-up ended.
    pub warm_up: Counts,
    /// Calls that were due, and still waited for their caller when the time was up.
    pub never_started: u64,
    /// The commits in each whole second.
    pub by_second: Vec<u64>,
    /// The reason for one of the earliest calls that failed or ended unknown.
    pub first_failure: Option<String>,
}

impl Measured {
    /// All commits, the warm-up's too: the number to check a store against.
    pub fn committed(&self) -> u64 {
        self.warm_up.committed + self.counts.committed
    }
}

pub(super) fn micros<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_f64(time.as_nanos() as f64 / 1e3)
}
