//! A simulation without random faults, in which the test says when and how each write ends.

use std::time::Duration;

use annalist_storage::{Fault, FaultyStore};
use tokio::sync::{mpsc, oneshot};

use super::report::Recorder;
use super::world::Machine;
use super::{Failure, Phase, Report, World};
use crate::Builder;

/// Longer than the simulated delays and the pauses before a reopening, all together.
const QUIET: Duration = Duration::from_secs(10);

/// The writes of a [`script`]. Each waits until it is ended here.
pub struct Writes {
    arrivals: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    faults: FaultyStore,
}

impl Writes {
    /// Lets everything run for 10 simulated seconds, by when it has gone as far as it can. True if
    /// a write then waits.
    pub async fn settle(&mut self) -> bool {
        tokio::time::sleep(QUIET).await;
        !self.arrivals.is_empty()
    }

    /// Lets the waiting write go ahead, with this fault or none. Panics if no write waits.
    pub fn end(&mut self, fault: Option<Fault>) {
        let write = self.arrivals.try_recv().expect("a write waits");
        fault.inspect(|fault| self.faults.fail_next_commit(*fault));
        drop(write);
    }
}

/// Runs `test` on this thread and a simulated clock, with deadlines and holds of an hour. Dropping
/// the [`Writes`] lets all later writes through.
pub fn script(
    seed: u64,
    build: impl FnOnce(Builder) -> Builder,
    test: impl AsyncFnOnce(World, Writes) -> Result<(), String>,
) -> Result<Report, Failure> {
    Recorder::record(seed, |recorder| {
        Machine::new(seed, recorder).live(Phase::Calm, async |life| {
            let (hour, (writes, arrivals)) = (Duration::from_secs(3600), mpsc::unbounded_channel());
            let mut builder = build(life.builder().timeout(hour).hold_for(hour));
            builder.env.writes = Some(writes);
            let world = life.open(builder).await.map_err(|error| error.to_string())?;
            test(world, Writes { arrivals, faults: life.faults }).await
        });
    })
}
