//! A key that keeps failing is parked, and nothing of it is skipped unless someone says so.

use std::time::Duration;

use annalist::testkit::{Op, StoreFault};
use annalist::{Consumer, ConsumerHandle, Context, Entity, ParkedKey, Recorded};

use crate::common::{self, Rig};
use crate::support::*;

/// The key "a" has four events, and is parked at its second.
async fn parked() -> (Rig, Target, ConsumerHandle, ParkedKey) {
    let (rig, target) = (rig().await, Target::default());
    target.refuse("a", 2);
    rig.add("a", 4).await;
    rig.add("b", 2).await;
    let consumer = rig.drain(target.consumer()).await;
    let key = consumer.parked(9).await.unwrap().remove(0);
    (rig, target, consumer, key)
}

#[tokio::test(start_paused = true)]
async fn a_parked_key_waits_across_a_restart_and_a_retry_takes_it_up() {
    let (rig, target, _, key) = parked().await;
    assert_eq!((key.id, key.reason.as_str(), target.calls()), (rig.tally("a").id(), "refused", 6));
    let rig = rig.restart(simulated()).await;
    target.mend();
    rig.add("a", 1).await;
    let consumer = rig.drain(target.consumer()).await;
    assert_eq!((target.of("a"), target.of("b"), consumer.status().parked), (vec![1], upto(2), 1));

    assert!(consumer.retry(&key).await.unwrap());
    rig.wait(&consumer).await;
    assert_eq!(target.of("a"), upto(5));
    assert!(!consumer.retry(&key).await.unwrap() && !consumer.skip(&key).await.unwrap());
    assert!(consumer.parked(9).await.unwrap().is_empty());

    rig.restart(simulated()).await.drain(target.consumer()).await;
    assert_eq!(target.of("a"), upto(5));
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_fails_parks_again_and_a_skip_passes_one_event() {
    let (rig, target, consumer, key) = parked().await;
    assert!(consumer.retry(&key).await.unwrap());
    rig.wait(&consumer).await;
    assert_eq!((consumer.status().parked, consumer.status().failures), (1, 6));
    assert!(consumer.skip(&key).await.unwrap());
    rig.wait(&consumer).await;
    assert_eq!((target.of("a"), consumer.status().parked), (vec![1, 3, 4], 0));
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_was_accepted_outlives_a_crash() {
    let (rig, target, consumer, key) = parked().await;
    consumer.pause().await.unwrap();
    consumer.retry(&key).await.unwrap();
    target.mend();
    let rig = rig.crash(simulated()).await;
    let consumer = rig.runtime.consume(target.consumer()).await.unwrap();
    consumer.resume().await.unwrap();
    rig.wait(&consumer).await;
    assert_eq!(target.of("a"), upto(4));
}

#[tokio::test(start_paused = true)]
async fn a_skip_outlives_a_crash_while_the_checkpoint_is_behind_it() {
    let (rig, target) = (rig().await, Target::default());
    rig.add("stalled", 1).await;
    rig.add("a", 3).await;
    target.refuse("a", 2);
    let shared = target.clone();
    let stalling = Consumer::new("c").attempts(1).timeout(Duration::MAX);
    let stalling = stalling.on(move |event: Recorded<Tally>| {
        let taken = shared.take(&event);
        async move { if event.key == "a" { taken } else { std::future::pending().await } }
    });
    let consumer = rig.runtime.consume(stalling).await.unwrap();
    idle().await;
    consumer.skip(&consumer.parked(1).await.unwrap()[0]).await.unwrap();
    idle().await;
    let consumer = rig.crash(simulated()).await.drain(target.consumer()).await;
    assert_eq!((target.of("a"), consumer.status().failures), (vec![1, 3, 3], 0));
}

#[tokio::test(start_paused = true)]
async fn a_crash_between_passing_an_event_and_parking_it_skips_nothing() {
    // The commits that are stored after the consumer's start, before all others are lost.
    for stored in 0..3 {
        let (rig, target) = (rig().await, Target::default());
        target.refuse("a", 2);
        rig.add("a", 3).await;
        rig.add("b", 1).await;
        let mut commits = 0;
        rig.faults.intercept(move |op| {
            commits += u32::from(op == Op::Commit);
            (op == Op::Commit && commits > stored + 1).then_some(StoreFault::LostThenUnknown)
        });
        rig.runtime.consume(target.consumer()).await.unwrap();
        idle().await;
        assert_eq!((target.of("a"), target.of("b")), (vec![1], vec![1]));

        let (rig, target) = (rig.crash(simulated()).await, Target::default());
        let consumer = rig.drain(target.consumer()).await;
        for key in consumer.parked(9).await.unwrap() {
            consumer.retry(&key).await.unwrap();
        }
        rig.wait(&consumer).await;
        assert!(target.of("a").ends_with(&[2, 3]), "{stored} commits: {:?}", target.of("a"));
    }
}

#[tokio::test(start_paused = true)]
async fn bad_keys_among_good_ones_are_all_parked() {
    let (rig, target) = (rig().await, Target::default());
    for key in 0..50 {
        if key % 5 == 0 {
            target.refuse(&key.to_string(), 1);
        }
        rig.add(&key.to_string(), 1).await;
    }
    let consumer = rig.drain(target.consumer()).await;
    assert_eq!((consumer.status().parked, consumer.parked(4).await.unwrap().len()), (10, 4));
}

#[tokio::test(start_paused = true)]
async fn a_failed_batch_parks_only_the_key_at_fault() {
    let (rig, target) = (rig().await, Target::default());
    for key in ["a", "b", "c", "d"] {
        rig.add(key, 3).await;
    }
    let shared = target.clone();
    let consumer = Consumer::new("c").attempts(2).on_batch(99, move |events: Vec<Recorded<_>>| {
        std::future::ready(match events.iter().any(|it| it.key == "b" && it.event == 2) {
            true => Err("the batch is rolled back".into()),
            false => events.iter().try_for_each(|event| shared.take(event)),
        })
    });
    let consumer = rig.drain(consumer).await;
    assert_eq!(["a", "b", "c", "d"].map(|key| target.of(key)), [3, 1, 3, 3].map(upto));
    assert_eq!(u64::from(consumer.parked(9).await.unwrap()[0].version), 2);
}

/// Takes the place of [`Tally`], and cannot read its events.
#[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
struct Misfit;

impl Entity for Misfit {
    const KIND: &'static str = Tally::KIND;
    type Key = String;
    type Command = ();
    type Event = Vec<String>;
    type Reply = ();
    type Rejection = ();

    fn handle(&self, (): (), _: &mut Context<Self>) -> Result<(), ()> {
        Ok(())
    }

    fn apply(&mut self, _: &Vec<String>) {}
}

#[tokio::test(start_paused = true)]
async fn events_that_do_not_decode_park_their_keys_and_are_no_outage() {
    let rig = rig().await;
    for key in ["a", "b", "c", "d"] {
        rig.add(key, 1).await;
    }
    let rig = rig.restart(common::builder().register::<Misfit>().simulated(7)).await;
    let consumer = Consumer::new("c").attempts(2).on::<Misfit, _>(|_| async { Ok(()) });
    let parked = rig.drain(consumer).await.parked(9).await.unwrap();
    assert_eq!(parked.len(), 4);
    assert!(parked[0].reason.contains("cannot be read at version 1"), "{parked:?}");
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_on_parked_keys_a_failing_one_is_retried() {
    let (rig, target) = (rig().await, Target::default());
    for key in ["a", "b"] {
        target.refuse(key, 1);
        rig.add(key, 1).await;
    }
    let consumer = rig.runtime.consume(target.consumer().most_parked(1)).await.unwrap();
    idle().await;
    let status = consumer.status();
    assert!(status.parked == 1 && status.lag > 0 && status.failures > 6, "{status:?}");
    target.mend();
    rig.wait(&consumer).await;
    assert_eq!((target.of("a").len() + target.of("b").len(), consumer.status().parked), (1, 1));
}
