//! What a run leaves behind: its trace, its tallies, and the first thing that went wrong.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// A run that found nothing wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Every store call, fault and note, one on a line. The same seed gives the same text.
    pub trace: String,
    /// How often each fault struck, and each thing that the workload counted happened.
    pub tallies: BTreeMap<&'static str, u64>,
}

/// A run that found something wrong. It prints its seed, which replays it.
#[derive(Clone, thiserror::Error)]
#[error("seed {seed}: {problem}")]
#[non_exhaustive]
pub struct Failure {
    /// The run's seed.
    pub seed: u64,
    /// What was wrong.
    pub problem: String,
    /// The [trace](Report::trace) up to there.
    pub trace: String,
}

/// Without the trace, so that `unwrap` prints what matters.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Default)]
pub(super) struct Recorder {
    state: Mutex<(Report, Option<String>)>,
    failed: Notify,
}

thread_local! {
    static RUNNING: RefCell<Option<Arc<Recorder>>> = const { RefCell::new(None) };
}

impl Recorder {
    /// Records `run`. The runtime catches panics, so only a hook sees them all: any panic on this
    /// thread fails the run.
    pub fn record(seed: u64, run: impl FnOnce(&Arc<Self>)) -> Result<Report, Failure> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let earlier = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                if let Ok(Some(recorder)) = RUNNING.try_with(|it| it.borrow().clone()) {
                    recorder.fail(panic.to_string());
                }
                earlier(panic);
            }));
        });
        let recorder = Arc::<Self>::default();
        RUNNING.set(Some(recorder.clone()));
        let ran = annalist_entities::catch(|| run(&recorder));
        RUNNING.set(None);
        let (report, problem) = std::mem::take(&mut *recorder.state.lock());
        match problem.or(ran.err().map(|panic| panic.to_string())) {
            None => Ok(report),
            Some(problem) => Err(Failure { seed, problem, trace: report.trace }),
        }
    }

    pub fn note(&self, line: fmt::Arguments) {
        // Formatted outside the lock, which a panic in a user's `Debug` would take again.
        let line = line.to_string();
        let _ = writeln!(self.state.lock().0.trace, "{line}");
    }

    pub fn count(&self, what: &'static str) {
        *self.state.lock().0.tallies.entry(what).or_default() += 1;
    }

    pub fn fail(&self, problem: String) {
        self.state.lock().1.get_or_insert(problem);
        self.failed.notify_one();
    }

    pub fn has_failed(&self) -> bool {
        self.state.lock().1.is_some()
    }

    pub async fn failure(&self) {
        self.failed.notified().await;
    }
}
