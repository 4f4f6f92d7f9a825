//! The course of a simulation: a few lives full of faults, a calm, and one more restart.

use std::sync::Arc;
use std::time::Duration;

use annalist_storage::{Fault, Op};
use futures::future::{OptionFuture, join, join_all};
use tokio::time::sleep;

use super::report::Recorder;
use super::world::{Life, Machine};
use super::{Failure, Phase, Report, World};
use crate::{Builder, Error};

/// The store calls after which a life counts as going round in circles.
const MOST_CALLS: u32 = 500_000;

/// What runs in a simulation. It outlives the crashes, so it can remember what callers were told.
///
/// It must take all randomness from the [`Dice`](super::Dice) and all time from tokio, and start
/// no thread. Any panic fails the run; to inject one, use [`std::panic::resume_unwind`].
pub trait Workload: Send + Sync + 'static {
    /// Registers its kinds. A setting that it makes replaces the seed's choice.
    fn build(&self, builder: Builder) -> Builder;

    /// Starts consumers and views, after each opening. In the storm, a transient error crashes
    /// the process.
    fn start(&self, world: &World) -> impl Future<Output = Result<(), Error>> + Send;

    /// One step of one caller. Several run at once, and a crash can end any of them.
    fn step(&self, world: &World) -> impl Future<Output = ()> + Send;

    /// Says what is wrong. It runs in [`Phase::Calm`], and again in [`Phase::Restarted`].
    fn check(&self, world: &World) -> impl Future<Output = Result<(), String>> + Send;
}

/// Runs a workload on the real runtime, on this thread and a simulated clock. The seed decides the
/// settings, the order of all tasks, and the faults: slow, failed and ambiguous writes, failed
/// reads, dead actors, steps of the clock, shutdowns and crashes.
///
/// It makes tokio runtimes of its own, so call it from a plain `#[test]`.
pub fn simulate<W: Workload>(
    seed: u64,
    workload: impl FnOnce(&super::Dice) -> W,
) -> Result<Report, Failure> {
    Recorder::record(seed, |recorder| {
        let mut machine = Machine::new(seed, recorder);
        let workload = Arc::new(workload(&machine.dice));
        for _ in 0..machine.dice.below(4) {
            machine.live(Phase::Storm, async |life| doomed(&life, &workload).await);
        }
        machine.live(Phase::Storm, async |life| {
            *life.phase.lock() = Phase::Calm;
            let world = open(&life, tight(&life), &*workload).await.map_err(not_started)?;
            *life.phase.lock() = Phase::Storm;
            storm(&world, &workload).await;
            *life.phase.lock() = Phase::Calm;
            world.note("the faults stop");
            workload.check(&world).await
        });
        machine.live(Phase::Restarted, async |life| {
            let world = open(&life, life.builder(), &*workload).await.map_err(not_started)?;
            workload.check(&world).await
        });
    })
}

fn not_started(error: Error) -> String {
    format!("it did not start: {error}")
}

/// A life that ends in the middle of the storm.
async fn doomed(life: &Life, workload: &Arc<impl Workload>) -> Result<(), String> {
    let world = match open(life, tight(life), &**workload).await {
        Ok(world) => world,
        Err(error) if error.is_transient() || matches!(error, Error::Open { .. }) => return Ok(()),
        Err(error) => return Err(not_started(error)),
    };
    let (dice, mut calls) = (&life.dice, std::pin::pin!(storm(&world, workload)));
    let end = async {
        sleep(dice.millis(600)).await;
        dice.pause(0).await;
    };
    let finished = tokio::select! {
        biased;
        () = &mut calls => true,
        () = end => false,
    };
    if dice.chance(0.75) {
        world.count("crashes");
        return Ok(());
    }
    world.count("shutdowns");
    world.note("shutdown");
    let calls = OptionFuture::from((!finished).then_some(calls));
    let (ended, _) = join(world.runtime().shutdown(), calls).await;
    world.note(format_args!("shut down: {ended:?}"));
    Ok(())
}

/// Settings under which a short run evicts, takes snapshots, and meets its deadlines.
fn tight(life: &Life) -> Builder {
    let dice = &life.dice;
    life.builder()
        .memory_budget(dice.pick(&[0, 0, 1500, 512 << 20]))
        .snapshot_every(dice.pick(&[1, 2, 3, 7, 1000]))
        .timeout(Duration::from_millis(dice.pick(&[150, 1000, 30_000])))
        .hold_for(Duration::from_millis(dice.pick(&[10, 100, 5000])))
}

async fn open(life: &Life, builder: Builder, workload: &impl Workload) -> Result<World, Error> {
    break_store(life);
    let world = life.open(workload.build(builder)).await?;
    match world.phase() {
        Phase::Storm => workload.start(&world).await?,
        _ => world.insist(|| workload.start(&world)).await?,
    }
    Ok(world)
}

/// Runs the callers to their end, among dying actors and steps of the clock.
async fn storm(world: &World, workload: &Arc<impl Workload>) {
    let dice = world.dice();
    let callers = (0..2 + dice.below(5)).map(|_| {
        let (world, workload) = (world.clone(), workload.clone());
        let (steps, rest) = (4 + dice.below(12), dice.pick(&[0, 5, 40]));
        tokio::spawn(async move {
            for _ in 0..steps {
                world.dice().pause(rest).await;
                workload.step(&world).await;
            }
        })
    });
    tokio::select! {
        biased;
        _ = join_all(callers) => {}
        () = mischief(world) => {}
    }
}

async fn mischief(world: &World) {
    let (dice, clock) = (world.dice(), &world.life.clock);
    for _ in 0..dice.pick(&[0, 4, 20]) {
        dice.pause(200).await;
        let tally = match dice.below(4) {
            0 => {
                clock.advance(dice.millis(3000));
                "steps of the clock forward"
            }
            1 => {
                clock.rewind(dice.millis(3000));
                "steps of the clock back"
            }
            _ => {
                world.runtime().kill_partition(dice.below(6) as usize);
                "dead actors"
            }
        };
        world.count(tally);
        world.note(format_args!("one of the {tally}"));
    }
    std::future::pending().await
}

/// Traces every call to the store, and in the storm fails some.
fn break_store(life: &Life) {
    use Fault::*;
    let Life { dice, recorder, phase, began, .. } = life.clone();
    let (writes, reads) = (dice.pick(&[0.0, 0.03, 0.1, 0.3]), dice.pick(&[0.0, 0.01, 0.1]));
    let mut calls = 0;
    life.faults.intercept(move |op| {
        calls += 1;
        if calls == MOST_CALLS {
            recorder.fail(format!("it is not done after {MOST_CALLS} calls to the store"));
        }
        let (rate, faults): (f64, &[_]) = match op {
            Op::Commit => (
                writes,
                &[
                    (Fail, "failed writes"),
                    (Panic, "panics in the store"),
                    (WrittenThenUnknown, "unknown writes, stored"),
                    (LostThenUnknown, "unknown writes, lost"),
                    (UnknownUntilReopen, "unknown writes, stored at the reopening"),
                ],
            ),
            Op::Reopen => (0.25, &[(Fail, "failed reopenings")]),
            _ => (reads, &[(Fail, "failed reads"), (Panic, "panics in the store")]),
        };
        let stormy = *phase.lock() == Phase::Storm;
        let fault = (stormy && dice.chance(rate)).then(|| dice.pick(faults));
        fault.inspect(|(_, tally)| recorder.count(tally));
        let fault = fault.map(|(fault, _)| fault);
        recorder.note(format_args!("{:>6} store: {op:?} {fault:?}", began.elapsed().as_millis()));
        if fault == Some(Panic) {
            // Unlike `panic!`, this does not fail the run.
            std::panic::resume_unwind(Box::new("an injected panic in the store"));
        }
        fault
    });
}
