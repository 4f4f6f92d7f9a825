//! An erasure reaches every consumer and view, however far behind it is.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use annalist::{Consumer, EntityId, Erasure};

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
        assert_eq!((erasures.heard().len(), consumer.status().parked, target.calls()), (1, 0, 2));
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
