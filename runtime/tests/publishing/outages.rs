//! Keys that fail do not hold up those that would succeed, and an outage is logged.

use std::future::ready;
use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use annalist::{Consumer, ReaderState, Recorded, TargetDown};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_good_key_does_not_wait_behind_a_run_of_bad_ones() {
    for batch in [1, 8] {
        let (rig, target) = (rig().await, Target::default());
        for key in 0..100 {
            rig.add(&key.to_string(), 1).await;
        }
        rig.add("good", 2).await;
        let shared = target.clone();
        let consumer = Consumer::new("c").on_batch(batch, move |events: Vec<Recorded<Tally>>| {
            ready(match events.iter().all(|it| it.key.starts_with("good")) {
                true => events.iter().try_for_each(|event| shared.take(event)),
                false => Err("bad".into()),
            })
        });
        let consumer = rig.runtime.consume(consumer).await.unwrap();
        idle().await;
        assert_eq!(target.of("good"), upto(2), "in batches of {batch}");

        // By now the pause between probes is at its longest.
        sleep(Duration::from_secs(600)).await;
        assert_eq!(consumer.status().state, ReaderState::BackingOff);
        rig.add("good too", 1).await;
        sleep(Duration::from_secs(61)).await;
        assert_eq!(target.of("good too"), [1], "in batches of {batch}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_is_down_for_one_key_slows_only_that_key() {
    let (rig, target) = (rig().await, Target::default());
    target.refuse("down", 1);
    rig.add("down", 1).await;
    let shared = target.clone();
    let consumer = Consumer::new("c").attempts(1);
    let consumer =
        consumer.on(move |it| ready(shared.take(&it).map_err(|it| TargetDown::new(it).into())));
    let consumer = rig.runtime.consume(consumer).await.unwrap();
    idle().await;
    for version in 1..=60 {
        rig.add("up", 1).await;
        sleep(Duration::from_secs(1)).await;
        let status = consumer.status();
        assert_eq!((target.of("up").len(), status.state), (version, ReaderState::Running));
    }
    let status = consumer.status();
    assert!((8..16).contains(&status.failures) && status.parked == 0, "{status:?}");
    target.mend();
    rig.wait(&consumer).await;
    assert_eq!(target.of("down"), [1]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_logged_once_at_each_end_without_its_reason() {
    let file = Arc::new(tempfile::tempfile().unwrap());
    // With only one subscriber, tracing lets other tests' threads decide that a line is unwanted.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _logging = tracing::subscriber::set_default(
        tracing_subscriber::fmt().with_writer(file.clone()).finish(),
    );
    let (rig, target) = (rig().await, Target::default());
    for key in ["a", "b", "c", "d"] {
        rig.add(key, 1).await;
    }
    target.set_down(true);
    let consumer = rig.runtime.consume(target.consumer()).await.unwrap();
    idle().await;
    target.set_down(false);
    rig.wait(&consumer).await;

    let mut log = String::new();
    (&*file).rewind().and_then(|()| (&*file).read_to_string(&mut log)).unwrap();
    let lines = Vec::from_iter(log.lines().filter(|line| line.contains("consumer=\"c\"")));
    let [down, back] = lines[..] else { panic!("{log}") };
    assert!(down.contains("WARN") && back.contains("INFO") && !log.contains("refused"), "{log}");
}
