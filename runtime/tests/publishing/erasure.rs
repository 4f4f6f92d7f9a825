//! An erasure reaches every consumer and view, however far behind it is.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use annalist::{Consumer, EntityId, Erasure, Recorded};
use tokio::sync::Semaphore;

use crate::support::*;

type Heard = (Option<String>, EntityId);

#[derive(Clone, Default)]
struct Erasures(Arc<Mutex<Vec<Heard>>>);

impl Erasures {
    fn of(&self, consumer: Consumer) -> Consumer {
        let heard = self.0.clone();
        consumer.on_erasure(move |erasure: Erasure<Tally>| {
            heard.lock().unwrap().push((erasure.key, erasure.entity));
            async { Ok(()) }
        })
    }

    fn heard(&self) -> Vec<Heard> {
        self.0.lock().unwrap().clone()
    }
}

#[tokio::test(start_paused = true)]
async fn running_readers_hear_the_key_before_the_purge_takes_it() {
    let (rig, target, erasures) = (rig().await, Target::default(), Erasures::default());
    rig.add("a", 2).await;
    rig.add("b", 1).await;
    rig.drain(erasures.of(target.consumer())).await;
    let view = rig.build(counts(1, 1)).await;
    rig.tally("a").erase().await.unwrap();
    rig.runtime.purge().await.unwrap();
    assert_eq!(erasures.heard(), [(Some("a".into()), rig.tally("a").id())]);
    assert_eq!(rows(&view).await, [("b".into(), 1)]);
}

#[tokio::test(start_paused = true)]
async fn stopped_readers_catch_up_before_or_after_the_purge() {
    for purges in [false, true] {
        let (rig, target, erasures) = (rig().await, Target::default(), Erasures::default());
        target.refuse("a", 2);
        rig.add("a", 2).await;
        rig.add("b", 1).await;
        rig.drain(erasures.of(target.consumer())).await;
        rig.build(counts(1, 1)).await;
        let rig = rig.restart(simulated()).await;
        rig.tally("a").erase().await.unwrap();
        if purges {
            rig.runtime.purge().await.unwrap();
        }
        let consumer = rig.drain(erasures.of(target.consumer())).await;
        assert_eq!(erasures.heard(), [((!purges).then(|| "a".into()), rig.tally("a").id())]);
        assert!(consumer.parked(9).await.unwrap().is_empty());
        assert_eq!(rows(&rig.build(counts(1, 1)).await).await, [("b".into(), 1)]);
        let rig = rig.restart(simulated()).await;
        assert_eq!(rows(&rig.build(counts(2, 1)).await).await, [("b".into(), 1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_erasure_is_not_parked_behind_an_event_that_it_removed() {
    // In the key's lane, and left in the store behind a full one.
    for events in [2, 5000] {
        let (rig, target, erasures) = (rig().await, Target::default(), Erasures::default());
        target.refuse("a", 1);
        rig.add("a", events).await;
        let pause = Duration::from_secs(12);
        let consumer = erasures.of(target.consumer()).attempts(2).backoff(pause, pause);
        let consumer = rig.runtime.consume(consumer).await.unwrap();
        idle().await;
        assert_eq!(target.calls(), 1);
        rig.tally("a").erase().await.unwrap();
        rig.wait(&consumer).await;
        assert_eq!((erasures.heard().len(), consumer.status().parked, target.calls()), (1, 0, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_parked_erasure_outlives_the_purge_without_its_key() {
    let (rig, erasures) = (rig().await, Erasures::default());
    rig.add("a", 1).await;
    rig.tally("a").erase().await.unwrap();
    let failing = Consumer::new("c").attempts(1);
    rig.drain(failing.on_erasure::<Tally, _>(|_| async { Err("not a".into()) })).await;
    rig.runtime.purge().await.unwrap();

    let rig = rig.restart(simulated()).await;
    let consumer = rig.drain(erasures.of(Consumer::new("c"))).await;
    let parked = consumer.parked(9).await.unwrap().remove(0);
    assert!(parked.entity.key().is_empty() && !parked.reason.contains("not a"));
    consumer.retry(&parked).await.unwrap();
    rig.wait(&consumer).await;
    assert_eq!(erasures.heard(), [(None, rig.tally("a").id())]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_retried_after_its_erasure_does_not_go_on_past_a_gap() {
    let (rig, target, erasures) = (rig().await, Target::default(), Erasures::default());
    target.refuse("a", 2);
    rig.add("a", 2).await;
    let consumer = rig.drain(erasures.of(target.consumer())).await;
    consumer.pause().await.unwrap();
    // The consumer reads this one ahead, and so still has it after the erasure.
    rig.add("a", 1).await;
    idle().await;
    rig.tally("a").erase().await.unwrap();
    consumer.retry(&consumer.parked(1).await.unwrap()[0]).await.unwrap();
    consumer.resume().await.unwrap();
    rig.wait(&consumer).await;
    assert_eq!((target.of("a"), erasures.heard().len()), (vec![1], 1));
}

/// Each of its calls takes its event, and then waits until the gate is closed.
fn gated(target: &Target) -> (Consumer, Arc<Semaphore>) {
    let (target, gate) = (target.clone(), Arc::new(Semaphore::new(0)));
    let shared = gate.clone();
    let consumer = Consumer::new("c").attempts(1).timeout(Duration::MAX);
    let consumer = consumer.on(move |event: Recorded<Tally>| {
        let (taken, gate) = (target.take(&event), shared.clone());
        async move {
            let _ = gate.acquire().await;
            taken
        }
    });
    (consumer, gate)
}

#[tokio::test(start_paused = true)]
async fn events_that_wait_in_a_consumer_are_dropped_at_their_erasure() {
    for pauses in [false, true] {
        let (rig, target, erasures) = (rig().await, Target::default(), Erasures::default());
        let (consumer, gate) = gated(&target);
        rig.add("queued", 3).await;
        rig.add("kept", 3).await;
        let consumer = rig.runtime.consume(erasures.of(consumer)).await.unwrap();
        idle().await;
        if pauses {
            consumer.pause().await.unwrap();
            rig.add("read ahead", 1).await;
            idle().await;
        }
        rig.tally("queued").erase().await.unwrap();
        rig.tally("read ahead").erase().await.unwrap();
        idle().await;
        gate.close();
        idle().await;
        consumer.resume().await.unwrap();
        rig.wait(&consumer).await;
        assert_eq!(["queued", "read ahead", "kept"].map(|key| target.of(key)), [1, 0, 3].map(upto));
        assert_eq!(erasures.heard().len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_too_full_to_read_an_erasure_neither_handles_nor_parks_what_was_purged() {
    let (rig, target, erasures) = (rig().await, Target::default(), Erasures::default());
    let (consumer, gate) = gated(&target);
    target.refuse("failing", 1);
    rig.add("failing", 1).await;
    rig.add("queued", 3).await;
    for key in 0..9 {
        rig.add(&key.to_string(), 4000).await;
    }
    rig.add("read ahead", 1).await;
    let consumer = rig.runtime.consume(erasures.of(consumer)).await.unwrap();
    idle().await;
    for key in ["failing", "queued", "read ahead"] {
        rig.tally(key).erase().await.unwrap();
    }
    rig.runtime.purge().await.unwrap();
    assert!(erasures.heard().is_empty(), "the consumer was not full");

    let mut parked = 0;
    gate.close();
    while consumer.status().lag > 0 {
        parked = parked.max(consumer.status().parked);
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(["queued", "read ahead", "8"].map(|key| target.of(key)), [1, 0, 4000].map(upto));
    assert_eq!((parked, erasures.heard().len()), (0, 3));
}

#[tokio::test(start_paused = true)]
async fn a_paused_consumer_does_not_store_a_purged_key_again() {
    let (rig, target) = (rig().await, Target::default());
    let (consumer, gate) = gated(&target);
    target.refuse("secret", 1);
    rig.add("secret", 1).await;
    let consumer = rig.runtime.consume(consumer).await.unwrap();
    idle().await;
    consumer.pause().await.unwrap();
    rig.tally("secret").erase().await.unwrap();
    rig.runtime.purge().await.unwrap();
    gate.close();
    idle().await;
    assert_eq!((consumer.status().failures, consumer.parked(9).await.unwrap().len()), (1, 0));
}
