//! The wall clock that handlers, timers and receipts go by. Deadlines use tokio's clock instead.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::watch;

/// A clock for tests, which fires timers without waiting. Give it to
/// [`Builder::clock`](crate::Builder::clock); its clones share one time.
#[derive(Clone, Debug)]
pub struct TestClock {
    time: Arc<watch::Sender<u64>>,
    /// Since when it also runs with tokio's clock.
    running: Option<Instant>,
}

impl TestClock {
    /// A clock that stands at `time` until it is moved.
    pub fn at(time: SystemTime) -> Self {
        Self { time: Arc::new(watch::Sender::new(micros(time))), running: None }
    }

    /// A clock that starts at `time` and runs with tokio's clock, which a test can pause.
    pub fn running_from(time: SystemTime) -> Self {
        Self { running: Some(Instant::now()), ..Self::at(time) }
    }

    /// Its time.
    pub fn now(&self) -> SystemTime {
        time(self.micros())
    }

    /// Moves it forward.
    pub fn advance(&self, by: Duration) {
        self.time.send_modify(|time| *time = time.saturating_add(span(by)));
    }

    /// Steps it back, as a real clock can be.
    pub fn rewind(&self, by: Duration) {
        self.time.send_modify(|time| *time = time.saturating_sub(span(by)));
    }

    fn micros(&self) -> u64 {
        self.time.borrow().saturating_add(self.running.map_or(0, |since| span(since.elapsed())))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Clock(pub Option<TestClock>);

impl Clock {
    /// Microseconds since 1970.
    #[inline]
    pub fn now(&self) -> u64 {
        self.0.as_ref().map_or_else(|| micros(SystemTime::now()), TestClock::micros)
    }

    pub async fn sleep_until(&self, due: u64) {
        let mut steps = self.0.as_ref().map(|clock| clock.time.subscribe());
        while let Some(left) = due.checked_sub(self.now()).filter(|left| *left > 0) {
            let left = Duration::from_micros(left);
            match &mut steps {
                // The system does not say when its clock steps, or when the machine has slept.
                None => tokio::time::sleep(left.min(Duration::from_secs(1))).await,
                Some(steps) => drop(tokio::time::timeout(left, steps.changed()).await),
            }
        }
    }
}

#[inline]
pub(crate) fn micros(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, span)
}

#[inline]
pub(crate) fn span(duration: Duration) -> u64 {
    (duration.as_secs().saturating_mul(1_000_000)).saturating_add(duration.subsec_micros().into())
}

#[inline]
pub(crate) fn time(micros: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(micros)
}

/// The instant `wait` from now. Any wait will do, `Duration::MAX` too.
#[inline]
pub(crate) fn after(wait: Duration) -> Instant {
    Instant::now() + wait.min(Duration::from_secs(10 * 365 * 24 * 60 * 60))
}
