//! Seeded runs in which the store, the handler and the process all fail at random.

use std::time::Duration;

use annalist::testkit::{Op, StoreFault};
use annalist::{Consumer, ConsumerHandle, Recorded};
use fastrand::Rng;
use tokio::time::sleep;

use crate::common::Rig;
use crate::support::*;

const KEYS: [&str; 5] = ["a", "b", "c", "d", "e"];

fn flaky(target: &Target, rng: &mut Rng) -> Consumer {
    let (target, shared) = (target.clone(), std::sync::Mutex::new(rng.fork()));
    let handler = move |events: Vec<Recorded<Tally>>| {
        let (target, mut rng) = (target.clone(), shared.lock().unwrap().fork());
        async move {
            if rng.bool() {
                sleep(Duration::from_millis(rng.u64(..80))).await;
            }
            let mut take =
                |it| if rng.u8(..5) == 0 { Err("flaky".into()) } else { target.take(it) };
            events.iter().try_for_each(&mut take)
        }
    };
    Consumer::new("c").attempts(2).concurrency(3).on_batch(rng.usize(1..4), handler)
}

async fn retry_all(consumer: &ConsumerHandle) {
    for key in consumer.parked(9).await.unwrap_or_default() {
        let _ = consumer.retry(&key).await;
    }
}

fn break_at_random(rig: &Rig, mut rng: Rng) {
    use StoreFault::*;
    rig.faults.intercept(move |op| {
        let fault = rng.choice([Fail, WrittenThenUnknown, LostThenUnknown, UnknownUntilReopen]);
        fault.filter(|_| rng.u8(..if op == Op::Commit { 8 } else { 20 }) == 0)
    });
}

async fn storm(seed: u64) {
    let (mut rng, target) = (Rng::with_seed(seed), Target::default());
    let builder = || simulated().simulated(seed);
    let mut rig = Rig::open(builder()).await;
    for _ in 0..4 {
        let consumer = rig.runtime.consume(flaky(&target, &mut rng)).await.unwrap();
        rig.runtime.view(counts(rng.u32(1..3), 1)).await.unwrap();
        break_at_random(&rig, rng.fork());
        for _ in 0..20 {
            let _ = rig.tally(KEYS[rng.usize(..5)]).send(rng.u64(1..4)).await;
            sleep(Duration::from_millis(rng.u64(..60))).await;
            match rng.u8(..8) {
                0 => retry_all(&consumer).await,
                1 => drop(rig.tally(KEYS[0]).trim().await),
                _ => {}
            }
        }
        rig = rig.crash(builder()).await;
    }

    let consumer = rig.drain(target.consumer()).await;
    retry_all(&consumer).await;
    rig.wait(&consumer).await;
    let view = rig.build(counts(1, 1)).await;
    for key in KEYS {
        let last = rig.tally(key).read(|it| it.0).await.unwrap().value;
        let mut reached = 0;
        for version in target.of(key) {
            assert!(version <= reached + 1, "seed {seed}: {key} went from {reached} to {version}");
            reached = reached.max(version);
        }
        assert_eq!(reached, last, "seed {seed}: the consumer, at {key}");
        // A rebuilt view lacks what was trimmed.
        if key != KEYS[0] {
            assert_eq!(view.get(key).await.unwrap().unwrap_or(0), last, "seed {seed}: {key}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_skipped_reordered_or_applied_twice() {
    for seed in 0..16 {
        storm(seed).await;
    }
}
