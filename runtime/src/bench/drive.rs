//! Runs a load.

use std::panic;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use tokio::task::{JoinSet, coop};

use super::keys::Picker;
use super::load::Length;
use super::pace::Pace;
use super::tally::{Sheet, Tally};
use super::{BenchError, Call, Ending, Latency, Load, Measured};

impl Load {
    /// Runs this load on any async call. Each caller is a task with its own clone of `call`.
    /// It returns once the last call has ended, so calls need a deadline of their own.
    ///
    /// # Panics
    /// If a call panics.
    ///
    /// # Cancel safety
    /// Dropping the future drops the calls under way, and starts no more.
    pub async fn drive<F>(
        &self,
        call: impl FnMut(Call) -> F + Clone + Send + 'static,
    ) -> Result<Measured, BenchError>
    where
        F: IntoFuture<Output: Into<Ending>, IntoFuture: Send> + 'static,
    {
        self.check()?;
        let plan = Plan::new(self);
        let tally = Arc::new(Mutex::new(Tally::new(plan.from)));
        let mut callers = JoinSet::new();
        for caller in 0..self.callers {
            let (keys, sheet) =
                (Picker::new(self.keys, caller)?, Sheet::new(tally.clone(), plan.from));
            callers.spawn(plan.clone().call(caller, keys, sheet, call.clone()));
        }

        let bar = self.bar();
        let mut ticks = tokio::time::interval(Duration::from_millis(250));
        loop {
            tokio::select! {
                ended = callers.join_next() => match ended {
                    Some(ended) => ended.unwrap_or_else(|it| panic::resume_unwind(it.into_panic())),
                    None => break,
                },
                _ = ticks.tick(), if !bar.is_hidden() => plan.show(&bar, &tally),
            }
        }
        Ok(self.sum_up(&plan, &tally.lock()))
    }

    fn bar(&self) -> ProgressBar {
        let bar = if self.progress { ProgressBar::new(1000) } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template("{prefix} {bar:24} {msg}");
        let bar = bar.with_style(style.expect("the template is valid"));
        bar.with_prefix(self.to_string()).with_finish(ProgressFinish::AndClear)
    }

    fn sum_up(&self, plan: &Plan, tally: &Tally) -> Measured {
        let elapsed = tally.last.max(plan.end.unwrap_or(plan.from)) - plan.from;
        let due = plan.pace.as_ref().zip(plan.end).map_or(0, |(pace, end)| pace.due_before(end));
        let mut by_second = tally.by_second.clone();
        by_second.resize(elapsed.as_secs() as usize, 0);
        Measured {
            load: self.to_string(),
            keys: self.keys,
            callers: self.callers,
            offered: self.rate,
            rate: tally.measured.committed as f64 / elapsed.as_secs_f64(),
            elapsed,
            latency: Latency::of(&tally.nanos),
            counts: tally.measured,
            warm_up: tally.warm_up,
            never_started: due.saturating_sub(tally.measured.total() + tally.warm_up.total()),
            by_second,
            first_failure: tally.first_failure.clone(),
        }
    }
}

/// A load, fixed in time. Caller `c` makes calls `c`, `c + callers` and so on, so callers share
/// no counter.
#[derive(Clone)]
struct Plan {
    start: Instant,
    from: Instant,
    end: Option<Instant>,
    calls: u64,
    callers: usize,
    pace: Option<Arc<Pace>>,
}

impl Plan {
    fn new(load: &Load) -> Self {
        // At a fixed rate, the time that it takes to spawn the callers must not count as latency.
        let lead =
            load.rate.map_or(Duration::ZERO, |_| Duration::from_micros(5) * load.callers as u32);
        let start = Instant::now() + lead;
        let (from, end, calls) = match load.length {
            Length::Time(time) => {
                (start + load.warm_up, Some(start + load.warm_up + time), u64::MAX)
            }
            Length::Calls(calls) => (start, None, calls),
        };
        let pace = load.rate.map(|rate| Pace::start(start, rate, load.callers));
        Self { start, from, end, calls, callers: load.callers, pace }
    }

    async fn call<F>(
        self,
        caller: usize,
        mut keys: Picker,
        mut sheet: Sheet,
        mut call: impl FnMut(Call) -> F,
    ) where
        F: IntoFuture<Output: Into<Ending>>,
    {
        let mut now = Instant::now();
        for number in (caller as u64..self.calls).step_by(self.callers) {
            let due = self.pace.as_ref().map_or(now, |pace| pace.due(number));
            if self.end.is_some_and(|end| due.max(now) >= end) {
                break;
            }
            if let Some(pace) = &self.pace {
                pace.wait(number).await;
            }
            // A call that never waits would otherwise keep its thread for the whole run.
            coop::consume_budget().await;
            let answer = call(Call { key: keys.pick(), caller, number }).into_future();
            let ending = answer.await.into();
            now = Instant::now();
            sheet.note(due, now, ending);
        }
    }

    fn show(&self, bar: &ProgressBar, tally: &Mutex<Tally>) {
        let counts = tally.lock().measured;
        let done = match self.end {
            Some(end) => self.start.elapsed().div_duration_f64(end - self.start),
            None => counts.total() as f64 / self.calls as f64,
        };
        bar.set_position((done * 1000.0) as u64);
        bar.set_message(match self.from.elapsed().as_secs_f64() {
            0.0 => "warming up".into(),
            seconds => format!("{:.0} a second", counts.committed as f64 / seconds),
        });
    }
}
