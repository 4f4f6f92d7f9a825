//! Trimming never passes a consumer, a parked key or a view.

use crate::common::Rig;
use crate::support::*;

/// Once checkpoints are stored, trims the key, and returns the last version that went.
async fn trim(rig: &Rig, key: &str) -> u64 {
    idle().await;
    rig.tally(key).trim().await.unwrap().into()
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_stopped_consumer_until_that_is_removed() {
    let (rig, target) = (rig().await, Target::default());
    rig.add("a", 3).await;
    rig.drain(target.consumer()).await.stop().await.unwrap();
    rig.add("a", 4).await;
    assert_eq!(trim(&rig, "a").await, 3);
    rig.drain(target.consumer()).await.stop().await.unwrap();
    assert_eq!(target.of("a"), upto(7));
    rig.add("a", 3).await;
    rig.runtime.remove_consumer("c").await.unwrap();
    assert_eq!(trim(&rig, "a").await, 9);
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_parked_key_and_for_its_retry() {
    let (rig, target) = (rig().await, Target::default());
    target.refuse("a", 3);
    rig.add("a", 9).await;
    rig.add("b", 9).await;
    let consumer = rig.drain(target.consumer()).await;
    assert_eq!((trim(&rig, "a").await, trim(&rig, "b").await), (2, 8));
    target.mend();
    consumer.pause().await.unwrap();
    consumer.retry(&consumer.parked(1).await.unwrap()[0]).await.unwrap();
    assert_eq!(trim(&rig, "a").await, 0);
    consumer.resume().await.unwrap();
    assert_eq!((trim(&rig, "a").await, target.of("a")), (8, upto(9)));
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_view() {
    let rig = rig().await;
    rig.add("a", 3).await;
    rig.build(counts(1, 1)).await;
    let rig = rig.restart(simulated()).await;
    rig.add("a", 4).await;
    assert_eq!(trim(&rig, "a").await, 3);
    assert_eq!(rig.build(counts(1, 1)).await.get("a").await.unwrap(), Some(7));
    assert_eq!(trim(&rig, "a").await, 6);
}
