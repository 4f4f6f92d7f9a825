//! The users' simulation finds each fault that it promises to, and passes an entity with none.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use annalist::testkit::Simulation;
use annalist::{Consumer, Context, Entity};
use serde::{Deserialize, Serialize};

const SOUND: u8 = 0;
const COUNTS_IN_APPLY: u8 = 1;
const OVERSELLS: u8 = 2;
const SKIPS_A_FIELD: u8 = 3;
const TIMER_PANICS: u8 = 4;

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Stock<const FLAW: u8> {
    count: i64,
    serial: i64,
    #[serde(skip)]
    cached: i64,
}

impl<const FLAW: u8> Entity for Stock<FLAW> {
    const KIND: &'static str = "stock";
    const STATE_VERSION: Option<u32> = Some(1);
    /// A trim would make the sound consumer look as if it were not idempotent.
    const KEEP_EVENTS: Option<u64> = Some(2);
    type Key = u64;
    /// A change. 0 is a stocktaking, which comes again every second.
    type Command = i64;
    type Event = i64;
    type Reply = ();
    type Rejection = ();

    fn handle(&self, change: i64, cx: &mut Context<Self>) -> Result<(), ()> {
        assert!(FLAW != TIMER_PANICS || change != 0, "no stocktaking today");
        cx.emit(change);
        cx.set_timer("stocktaking", cx.now() + Duration::from_secs(1), 0);
        if FLAW != OVERSELLS && self.count + change < 0 { Err(()) } else { Ok(()) }
    }

    fn apply(&mut self, change: &i64) {
        static SERIALS: AtomicI64 = AtomicI64::new(0);
        self.count += change;
        match FLAW {
            COUNTS_IN_APPLY => self.serial = SERIALS.fetch_add(1, Relaxed),
            SKIPS_A_FIELD => self.cached = self.count,
            _ => {}
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        if self.count < 0 { Err("stock is never negative") } else { Ok(()) }
    }
}

fn stock<const FLAW: u8>() -> Simulation {
    Simulation::new()
        .entity::<Stock<FLAW>, _>(|dice| (dice.below(3), dice.pick(&[-3, -1, 1, 2, 5])))
}

/// Bills every so many hours, and makes up for each period that it missed.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Plan<const HOURS: u64, const FLAW: u8>;

impl<const HOURS: u64, const FLAW: u8> Entity for Plan<HOURS, FLAW> {
    const KIND: &'static str = "plan";
    type Key = u64;
    /// When a bill was due, or `None` to subscribe.
    type Command = Option<SystemTime>;
    type Event = ();
    type Reply = ();
    type Rejection = ();

    fn handle(&self, due: Option<SystemTime>, cx: &mut Context<Self>) -> Result<(), ()> {
        assert!(FLAW != TIMER_PANICS || due.is_none(), "no bill today");
        let next = due.unwrap_or(cx.now()) + Duration::from_secs(HOURS * 60 * 60);
        cx.emit(());
        cx.set_timer("bill", next, Some(next));
        Ok(())
    }

    fn apply(&mut self, (): &()) {}
}

fn plan<const HOURS: u64, const FLAW: u8>() -> Simulation {
    Simulation::new().entity::<Plan<HOURS, FLAW>, _>(|dice| (dice.below(2), None))
}

/// For each key, its total and the last version in that.
type Totals = BTreeMap<u64, (i64, u64)>;

fn totals(totals: Arc<Mutex<Totals>>, idempotent: bool) -> Consumer {
    Consumer::new("totals").on::<Stock<SOUND>, _>(move |event| {
        let mut totals = totals.lock().unwrap();
        let (total, last) = totals.entry(event.key).or_default();
        if !idempotent || u64::from(event.version) > *last {
            (*total, *last) = (*total + event.event, event.version.into());
        }
        async { Ok(()) }
    })
}

#[track_caller]
fn assert_found(simulation: Simulation, expected: &str) {
    let failure = simulation.run(0..30).expect_err("the flaw is found");
    assert!(failure.problem.contains(expected), "{failure}");
    assert!(format!("{failure:?}").starts_with(&format!("seed {}: ", failure.seed)));
    assert_eq!(simulation.run([failure.seed]).unwrap_err().problem, failure.problem);
}

#[test]
fn a_sound_entity_and_an_idempotent_consumer_pass() {
    stock::<SOUND>().consumer(|target| totals(target, true)).run(0..20).unwrap();
}

#[test]
fn it_finds_an_apply_that_is_not_deterministic() {
    assert_found(stock::<COUNTS_IN_APPLY>(), "`apply` is not deterministic");
}

#[test]
fn it_finds_a_broken_invariant() {
    assert_found(stock::<OVERSELLS>(), "stock is never negative");
}

#[test]
fn it_finds_a_state_that_does_not_survive_a_snapshot() {
    assert_found(stock::<SKIPS_A_FIELD>(), "does not survive a snapshot");
}

#[test]
fn it_finds_a_timer_that_panics() {
    assert_found(stock::<TIMER_PANICS>(), "no stocktaking today");
}

#[test]
fn it_finds_a_distant_timer_that_panics() {
    assert_found(plan::<1, TIMER_PANICS>(), "no bill today");
    assert_found(plan::<{ 365 * 24 }, TIMER_PANICS>(), "no bill today");
}

#[test]
fn a_timer_that_makes_up_for_missed_periods_passes() {
    plan::<1, SOUND>().run(0..2).unwrap();
}

#[test]
fn it_finds_a_consumer_that_is_not_idempotent() {
    let simulation = stock::<SOUND>().consumer(|target| totals(target, false));
    assert_found(simulation, "\"totals\" is not idempotent");
}

#[test]
fn a_simulation_of_nothing_does_not_pass() {
    assert_found(Simulation::new(), "no commands");
}
