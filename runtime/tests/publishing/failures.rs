//! A consumer rides out failures of its handlers, its target, its store and its process.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use annalist::store::Store;
use annalist::testkit::{Op, StoreFault};
use annalist::{Consumer, ReaderState, Recorded, TargetDown};
use tokio::time::sleep;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn a_panic_parks_its_key_and_a_hang_is_retried() {
    let (rig, panics, hangs) = (rig().await, Target::default(), Target::default());
    rig.add("a", 5).await;
    rig.add("b", 5).await;
    let is_third = |event: &Recorded<Tally>| event.key == "a" && event.event == 3;
    let target = panics.clone();
    let panicking = Consumer::new("panics").attempts(2).on(move |event| {
        let target = target.clone();
        async move {
            tokio::task::yield_now().await;
            assert!(!is_third(&event), "the third");
            target.take(&event)
        }
    });
    let (target, hung) = (hangs.clone(), AtomicBool::new(false));
    let hanging = Consumer::new("hangs").timeout(Duration::from_secs(2)).on(move |event| {
        let (target, hang) = (target.clone(), is_third(&event) && !hung.swap(true, SeqCst));
        async move {
            if hang {
                std::future::pending::<()>().await;
            }
            target.take(&event)
        }
    });
    let (panicking, _) = tokio::join!(rig.drain(panicking), rig.drain(hanging));

    assert_eq!((panics.of("a"), panics.of("b")), (upto(2), upto(5)));
    assert_eq!((hangs.of("a"), hangs.of("b")), (upto(5), upto(5)));
    let [hangs, panics] = &rig.runtime.readers()[..] else { panic!("there are two") };
    assert_eq!((hangs.parked, hangs.failures, panics.parked, panics.failures), (0, 1, 1, 2));
    assert!(hangs.last_error.as_ref().unwrap().contains("longer than 2s"));
    let [parked] = &panicking.parked(9).await.unwrap()[..] else { panic!("one is parked") };
    assert_eq!((parked.entity.key(), u64::from(parked.version)), ("a", 3));
    assert!(parked.reason.contains("the third"));
}

#[tokio::test(start_paused = true)]
async fn an_hour_of_outage_is_met_with_backoff_rather_than_parking() {
    let (rig, target) = (rig().await, Target::default());
    for key in 0..200 {
        rig.add(&key.to_string(), 2).await;
    }
    target.set_down(true);
    let consumer = rig.runtime.consume(target.consumer()).await.unwrap();
    sleep(HOUR).await;
    assert_eq!((consumer.status().state, consumer.status().parked), (ReaderState::BackingOff, 0));
    assert!((100..300).contains(&target.calls()), "{} calls", target.calls());

    target.set_down(false);
    sleep(Duration::from_secs(31)).await;
    assert_eq!((consumer.status().state, consumer.status().lag), (ReaderState::Running, 0));
    (0..200).for_each(|key| assert_eq!(target.of(&key.to_string()), [1, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_target_that_comes_back_for_a_moment_parks_nothing() {
    let rig = rig().await;
    for key in 0..100 {
        rig.add(&key.to_string(), 1).await;
    }
    let calls = AtomicUsize::new(0);
    let consumer = Consumer::new("c").attempts(3).on::<Tally, _>(move |_| {
        // By then, every key has failed several times.
        let up = calls.fetch_add(1, SeqCst) == 400;
        async move { if up { Ok(()) } else { Err("down".into()) } }
    });
    let consumer = rig.runtime.consume(consumer).await.unwrap();
    sleep(4 * HOUR).await;
    assert!(consumer.status().failures > 500);
    assert_eq!(consumer.status().parked, 0);
}

#[tokio::test(start_paused = true)]
async fn many_calls_that_fail_together_cost_one_short_pause() {
    let (rig, target) = (rig().await, Target::default());
    for key in 0..16 {
        rig.add(&key.to_string(), 1).await;
    }
    let shared = target.clone();
    let consumer = Consumer::new("c").on(move |event| {
        let (first, taken) = (shared.calls() < 16, shared.take(&event));
        async move {
            sleep(Duration::from_millis(5)).await;
            if first { Err("a blip".into()) } else { taken }
        }
    });
    let consumer = rig.runtime.consume(consumer).await.unwrap();
    idle().await;
    assert_eq!((consumer.status().failures, consumer.status().lag), (16, 0));
}

#[tokio::test(start_paused = true)]
async fn target_down_parks_not_even_a_lone_key_and_keeps_a_batch_whole() {
    let (rig, target) = (rig().await, Target::default());
    rig.add("a", 3).await;
    target.set_down(true);
    let shared = target.clone();
    let consumer = Consumer::new("c").attempts(1).on_batch(9, move |events: Vec<_>| {
        assert_eq!(events.len(), 3);
        let taken = events.iter().try_for_each(|event| shared.take(event));
        async move { Ok(taken.map_err(TargetDown::new)?) }
    });
    let consumer = rig.runtime.consume(consumer).await.unwrap();
    sleep(HOUR).await;
    assert_eq!((consumer.status().state, consumer.status().parked), (ReaderState::BackingOff, 0));
    assert!(target.calls() < 300);
    target.set_down(false);
    rig.wait(&consumer).await;
    assert_eq!(target.of("a"), upto(3));
}

#[tokio::test(start_paused = true)]
async fn an_effect_without_its_checkpoint_comes_again_with_the_same_id() {
    let (rig, ids) = (rig().await, Arc::new(Mutex::new(Vec::new())));
    let consumer = |dies: Option<annalist::store::MemoryStore>| {
        let ids = ids.clone();
        Consumer::new("c").on(move |event: Recorded<Tally>| {
            ids.lock().unwrap().push(event.id());
            dies.iter().for_each(|data| data.close().unwrap());
            async { Ok(()) }
        })
    };
    let id = rig.add("a", 1).await.to_string();
    rig.drain(consumer(Some(rig.data.clone()))).await;
    idle().await;
    rig.crash(simulated()).await.drain(consumer(None)).await;
    assert_eq!(*ids.lock().unwrap(), [id.clone(), id]);
}

#[tokio::test(start_paused = true)]
async fn readers_wait_for_a_failing_store_without_spinning() {
    let faults: [fn(Op) -> bool; 3] =
        [|op| op == Op::Log, |op| op == Op::Commit, |op| op != Op::Log];
    for fails in faults {
        let (rig, target) = (rig().await, Target::default());
        let (consumer, view) = (rig.drain(target.consumer()).await, rig.build(counts(1, 1)).await);
        let calls = Arc::new(AtomicUsize::new(0));
        let (counter, mut stored) = (calls.clone(), false);
        rig.faults.intercept(move |op| {
            counter.fetch_add(1, SeqCst);
            let fault = (stored && fails(op)).then_some(StoreFault::Fail);
            stored |= op == Op::Commit;
            fault
        });
        let position = rig.add("a", 3).await;
        // Paused time would never get here past a task that spins.
        sleep(Duration::from_secs(60)).await;
        assert!(calls.load(SeqCst) < 2000, "{calls:?} calls to the store");
        assert!(view.status().last_error.is_some());

        rig.faults.intercept(|_| None);
        rig.wait(&consumer).await;
        view.wait_for(position).await.unwrap();
        assert_eq!((target.of("a"), view.get("a").await.unwrap()), (upto(3), Some(3)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_of_a_closed_store_does_not_spin() {
    let (rig, target) = (rig().await, Target::default());
    rig.add("a", 1).await;
    let (data, reads) = (rig.data.clone(), Arc::new(AtomicUsize::new(0)));
    let counter = reads.clone();
    rig.faults.intercept(move |op| {
        // It gives in at last, so that a fault here is no hang.
        if op == Op::Log && counter.fetch_add(1, SeqCst) > 100 {
            return Some(StoreFault::Fail);
        }
        (op == Op::Log).then(|| data.close().unwrap()).and(None)
    });
    rig.runtime.consume(target.consumer()).await.unwrap();
    idle().await;
    assert!((1..30).contains(&reads.load(SeqCst)), "{reads:?} reads");
}
