//! The simulation for a service's own entities and consumers.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use annalist_entities::{Entity, IntoKey};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Dice, Failure, Logged, Phase, Workload, World, simulate};
use crate::tables::snapshot;
use crate::{Builder, Consumer, ConsumerHandle, Error, Handle};

type Checked<'a> = BoxFuture<'a, Result<(), String>>;
type Configure = dyn Fn(Builder) -> Builder + Send + Sync;
type Call = dyn for<'a> Fn(&'a World) -> Checked<'a> + Send + Sync;
type NewTarget = dyn Fn() -> Arc<dyn Target> + Send + Sync;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// How long timers, and all that follows from them, get after a step of the clock.
const SETTLE: Duration = Duration::from_secs(10);

/// Puts entities and consumers through random commands, faults and crashes. It finds:
///
/// - a command, timer or message that panics or breaks an invariant;
/// - an `apply` that depends on more than its event;
/// - a state that does not come back equal from a snapshot;
/// - a consumer that is not idempotent, or that parks a key.
#[derive(Clone, Default)]
#[must_use]
pub struct Simulation {
    settings: Vec<Arc<Configure>>,
    commands: Vec<Arc<Call>>,
    replays: Vec<for<'a> fn(&'a World) -> Checked<'a>>,
    consumers: Vec<Arc<NewTarget>>,
}

impl Simulation {
    /// A simulation of nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hosts kind `E`, and sends it the keys and commands that `generate` makes. A few keys find
    /// more than many do. Some commands are retried, and some calls dropped.
    pub fn entity<E: Entity<Command: Clone>, K: IntoKey<E::Key>>(
        mut self,
        generate: impl Fn(&Dice) -> (K, E::Command) + Send + Sync + 'static,
    ) -> Self {
        self.commands.push(Arc::new(move |world| {
            let (key, command) = generate(world.dice());
            send::<E>(world, world.runtime().entity(key), command).boxed()
        }));
        self.register::<E>()
    }

    /// Hosts and checks kind `E`, which gets its commands from other entities' messages.
    pub fn register<E: Entity>(mut self) -> Self {
        self.replays.push(|world| replay::<E>(world).boxed());
        self.configure(Builder::register::<E>)
    }

    /// Runs the consumer that `make` returns, after every restart. `T` stands for the system that
    /// it writes to, and outlives the crashes. In the end it must equal a `T` that got each event
    /// exactly once, so it must not depend on the order of different keys' events.
    pub fn consumer<T: Default + PartialEq + Debug + Send + 'static>(
        mut self,
        make: impl Fn(Arc<Mutex<T>>) -> Consumer + Send + Sync + 'static,
    ) -> Self {
        let make = Arc::new(make);
        self.consumers.push(Arc::new(move || {
            Arc::new(Targets { make: make.clone(), real: Arc::default(), once: Arc::default() })
        }));
        self
    }

    /// Changes the builder at every opening, as in `.configure(|builder| builder.config(Fee(2)))`.
    pub fn configure(
        mut self,
        change: impl Fn(Builder) -> Builder + Send + Sync + 'static,
    ) -> Self {
        self.settings.push(Arc::new(change));
        self
    }

    /// Runs each seed, as in `run(0..200)`, and stops at the first that fails. `run([seed])`
    /// replays one. It makes tokio runtimes of its own, so call it from a plain `#[test]`.
    pub fn run(&self, seeds: impl IntoIterator<Item = u64>) -> Result<(), Failure> {
        seeds.into_iter().try_for_each(|seed| {
            let targets = self.consumers.iter().map(|new| (new(), Default::default())).collect();
            simulate(seed, |_| Run { plan: self.clone(), targets }).map(drop)
        })
    }
}

/// What a consumer writes to.
trait Target: Send + Sync {
    fn consumer(&self, phase: Phase) -> Consumer;
    fn compare(&self) -> Result<(), String>;
}

struct Targets<T, F> {
    make: Arc<F>,
    real: Arc<Mutex<T>>,
    /// Written after the last restart, when nothing makes an event come twice.
    once: Arc<Mutex<T>>,
}

impl<T: PartialEq + Debug + Send, F: Fn(Arc<Mutex<T>>) -> Consumer + Send + Sync> Target
    for Targets<T, F>
{
    fn consumer(&self, phase: Phase) -> Consumer {
        (self.make)(if phase == Phase::Restarted { self.once.clone() } else { self.real.clone() })
    }

    fn compare(&self) -> Result<(), String> {
        let [real, once] =
            [&self.real, &self.once].map(|it| it.lock().unwrap_or_else(PoisonError::into_inner));
        require(*real == *once, || format!("it made {real:?}, and one delivery makes {once:?}"))
    }
}

/// A consumer, as it was last started.
type Started = parking_lot::Mutex<Option<ConsumerHandle>>;

struct Run {
    plan: Simulation,
    targets: Vec<(Arc<dyn Target>, Started)>,
}

impl Workload for Run {
    fn build(&self, builder: Builder) -> Builder {
        let builder = self.plan.settings.iter().fold(builder, |builder, change| change(builder));
        // No leap of the clock may start a trim: the consumer that starts afresh needs every event.
        builder.purge_within(100 * 366 * DAY)
    }

    async fn start(&self, world: &World) -> Result<(), Error> {
        // After the last restart they start in `check`, at an end of the log that stands still.
        if world.phase() == Phase::Restarted {
            return Ok(());
        }
        for (target, handle) in &self.targets {
            let consume = || world.runtime().consume(target.consumer(world.phase()));
            let started = world.insist(consume).await?;
            *handle.lock() = Some(started);
        }
        Ok(())
    }

    async fn step(&self, world: &World) {
        if self.plan.commands.is_empty() {
            return world.fail("it has no commands to send: give it some with `entity`");
        }
        let call = world.dice().pick(&self.plan.commands);
        call(world).await.unwrap_or_else(|problem| world.fail(problem));
    }

    async fn check(&self, world: &World) -> Result<(), String> {
        let runtime = world.runtime();
        if world.phase() == Phase::Calm {
            fire_distant_timers(world).await;
        }
        // Timers may go on for ever, so the clock runs away from them until the log stands still.
        let mut head = None;
        while head != Some(world.durable()) {
            head = Some(world.durable());
            tokio::time::sleep(SETTLE).await;
            world.life.clock.rewind(DAY);
        }
        if let Some(parked) = world.insist(|| runtime.parked(1)).await.map_err(text)?.pop() {
            return Err(format!("a timer or message cannot run: {}", parked.reason));
        }
        for replay in &self.plan.replays {
            replay(world).await?;
        }
        for (target, handle) in &self.targets {
            let consumer = handle.lock().clone().expect("it has started");
            if world.phase() == Phase::Calm {
                catch_up(world, &consumer).await?;
                continue;
            }
            let name = consumer.status().name;
            runtime.remove_consumer(&name).await.map_err(text)?;
            let afresh = runtime.consume(target.consumer(Phase::Restarted)).await.map_err(text)?;
            catch_up(world, &afresh).await?;
            let blame = |how| format!("the consumer {name:?} is not idempotent: {how}");
            target.compare().map_err(blame)?;
        }
        Ok(())
    }
}

/// The storm lasts for seconds, and most timers are due much later.
async fn fire_distant_timers(world: &World) {
    let leaps = [Duration::from_secs(60), Duration::from_secs(60 * 60), DAY, 366 * DAY];
    for leap in leaps {
        world.note(format_args!("the clock leaps by {leap:?}"));
        world.life.clock.advance(leap);
        tokio::time::sleep(SETTLE).await;
    }
    // A timer that makes up for each period that it missed would otherwise have a year to go.
    world.life.clock.rewind(leaps.iter().sum());
}

async fn catch_up(world: &World, consumer: &ConsumerHandle) -> Result<(), String> {
    let head = world.runtime().position();
    world.insist(|| consumer.wait_for(head)).await.map_err(text)?;
    let parked = world.insist(|| consumer.parked(1)).await.map_err(text)?.pop();
    parked.map_or(Ok(()), |key| {
        let name = consumer.status().name;
        Err(format!("the consumer {name:?} has parked {}: {}", key.entity, key.reason))
    })
}

async fn send<E: Entity<Command: Clone>>(
    world: &World,
    entity: Handle<E>,
    command: E::Command,
) -> Result<(), String> {
    let key = world.dice().below(u64::MAX).to_string();
    for _ in 0..1 + world.dice().below(3) {
        let ended = world.or_drop(entity.send(command.clone()).idempotency_key(&key)).await;
        let ended = ended.map(|ended| ended.map(|committed| committed.version));
        world.note(format_args!("{}: {ended:?}", entity.address()));
        match ended {
            None | Some(Ok(_) | Err(Error::Rejected { .. } | Error::Closed)) => {}
            Some(Err(error)) if error.is_transient() => {}
            Some(Err(error)) => return Err(error.to_string()),
        }
    }
    match entity.read(|state| snapshot::take(state, 0)).await.map(|read| read.value) {
        Ok(Err(cause)) => Err(format!("{} does not survive a snapshot: {cause}", entity.address())),
        _ => Ok(()),
    }
}

/// Compares each entity in memory with a fold of its events.
async fn replay<E: Entity>(world: &World) -> Result<(), String> {
    let mut folds = BTreeMap::new();
    for logged in world.log::<E>().map_err(text)? {
        if let Logged::Event(event) = logged {
            let (_, state) = folds.entry(event.entity).or_insert((event.key, E::default()));
            state.apply(&event.event);
        }
    }
    for (key, folded) in folds.into_values() {
        let entity = world.runtime().entity::<E>(key);
        let (address, folded) = (entity.address(), Arc::new(parking_lot::Mutex::new(folded)));
        let compare = || {
            let folded = folded.clone();
            entity.read(move |state| (snapshot::take(state, 0), *state == *folded.lock()))
        };
        let (snapshot, equal) = world.insist(compare).await.map_err(text)?.value;
        snapshot.map_err(|cause| format!("{address} does not survive a snapshot: {cause}"))?;
        require(equal, || {
            format!("{address} differs from a replay of its events: `apply` is not deterministic")
        })?;
    }
    Ok(())
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem()) }
}

fn text(error: Error) -> String {
    error.to_string()
}
