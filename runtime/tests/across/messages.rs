use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use annalist::testkit::{Op, StoreFault};

use crate::support::*;

fn numbered(to: &str, notes: std::ops::Range<u32>) -> Do {
    Do::All(notes.map(|note| send(to, Do::Note(note))).collect())
}

#[tokio::test(start_paused = true)]
async fn the_sender_gets_the_follow_up_for_what_its_target_said() {
    let rig = Rig::open(simulated(1)).await;
    rig.puppet("gone").erase().await.unwrap();
    rig.tell("p", ask("q", Do::Note(9), Do::Note(1), Do::Note(0))).await;
    rig.tell("p", ask("q", Do::All(vec![Do::Note(8), Do::Reject]), Do::Note(0), Do::Note(2))).await;
    assert_eq!((rig.final_notes("p").await, rig.notes("q").await), (vec![1, 2], vec![9]));
    rig.tell("p", ask("gone", Do::Note(7), Do::Note(0), Do::Note(3))).await;
    assert_eq!(rig.final_notes("p").await, [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_follow_up_does_not_bring_back_an_erased_sender() {
    let rig = Rig::open(simulated(1)).await;
    let lock = rig.puppet("q").lock().await.unwrap();
    rig.tell("p", ask("q", Do::Note(1), send("r", Do::Note(2)), Do::Reject)).await;
    rig.puppet("p").erase().await.unwrap();
    drop(lock);
    assert_eq!((rig.final_notes("q").await, rig.notes("r").await), (vec![1], vec![]));
    assert!(rig.final_parked().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn they_keep_their_order_at_an_entity_too_busy_for_their_deadline() {
    for seed in 0..10 {
        let rig = Rig::open(simulated(seed).timeout(2 * SECOND)).await;
        let lock = rig.puppet("seat").lock().hold_for(60 * SECOND).await.unwrap();
        rig.tell("p", send("seat", Do::Note(1))).await;
        tokio::time::sleep(SECOND).await;
        rig.tell("p", send("seat", Do::Note(2))).await;
        // For some seeds the first has timed out by then, and the second has not.
        tokio::time::sleep(SECOND + SECOND / 4 * seed as u32).await;
        drop(lock);
        assert_eq!(rig.final_notes("seat").await, [1, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn they_arrive_once_and_in_order_across_failed_writes_and_reads() {
    use StoreFault::*;
    for seed in 0..30 {
        let rig = Rig::open(simulated(seed)).await;
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.faults.intercept(move |op| {
            let fault = rng.choice([Fail, LostThenUnknown, WrittenThenUnknown, UnknownUntilReopen]);
            fault.filter(|_| op != Op::Reopen && rng.u8(..8) == 0)
        });
        for batch in 0..20 {
            let (sender, command) = (rig.puppet("p"), numbered("q", batch * 3..batch * 3 + 3));
            while sender.send(command.clone()).idempotency_key(batch.to_string()).await.is_err() {}
        }
        rig.faults.intercept(|_| None);
        assert_eq!(rig.final_notes("q").await, Vec::from_iter(0..60), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_saga_compensates_once_with_a_crash_at_any_commit() {
    let compensate = ask("seat", Do::Note(2), Do::Note(3), Do::Reject);
    let saga =
        ask("seat", Do::Note(1), ask("card", Do::Reject, Do::Note(0), compensate), Do::Reject);
    // The three messages and their follow-ups make six commits.
    for (commits, fault) in (0..6).flat_map(|commits| {
        [StoreFault::LostThenUnknown, StoreFault::WrittenThenUnknown].map(|fault| (commits, fault))
    }) {
        let rig = Rig::open(simulated(commits)).await;
        let (crashed, mut left) = (Arc::new(AtomicBool::new(false)), commits + 1);
        let dead = crashed.clone();
        rig.faults.intercept(move |op| match op {
            _ if dead.load(SeqCst) => Some(StoreFault::Fail),
            Op::Commit if left == 0 => Some(fault).inspect(|_| dead.store(true, SeqCst)),
            Op::Commit => {
                left -= 1;
                None
            }
            _ => None,
        });
        rig.tell("order", saga.clone()).await;
        quiesce().await;
        assert!(crashed.load(SeqCst));
        let rig = rig.crash(simulated(0)).await;
        assert_eq!(
            (rig.final_notes("seat").await, rig.notes("order").await),
            (vec![1, 2], vec![3])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_for_a_locked_entity_stops_no_other() {
    let rig = Rig::open(simulated(1).clock(standing_clock())).await;
    let lock = rig.puppet("stuck").lock().hold_for(3600 * SECOND).await.unwrap();
    rig.tell("p", numbered("stuck", 0..6000)).await;
    rig.tell("p", send("q", Do::Note(1))).await;
    assert_eq!(rig.final_notes("q").await, [1]);
    rig.tell("q", timer("t", epoch(), Do::Note(2))).await;
    assert_eq!(rig.final_notes("q").await, [1, 2]);

    drop(lock);
    let all =
        rig.puppet("stuck").wait_until(|it| (it.notes.len() >= 6000).then(|| it.notes.clone()));
    assert_eq!(all.timeout(600 * SECOND).await.unwrap().value, Vec::from_iter(0..6000));
}

#[tokio::test(start_paused = true)]
async fn a_follow_up_outlives_the_purge_of_its_target() {
    let rig = Rig::open(simulated(1)).await;
    rig.puppet("gone").erase().await.unwrap();
    let sender = rig.puppet("p");
    let lock = sender.lock().hold_for(3600 * SECOND).await.unwrap();
    lock.send(sender.send(ask("gone", Do::Note(9), Do::Note(0), Do::Note(1)))).await.unwrap();
    quiesce().await;
    rig.runtime.purge().await.unwrap();
    drop(lock);
    assert_eq!(rig.final_notes("p").await, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_reaches_an_entity_that_is_locked_again_and_again() {
    let rig = Rig::open(simulated(1)).await;
    let busy = rig.puppet("busy");
    let mut lock = busy.lock().await.unwrap();
    rig.tell("p", numbered("busy", 0..6000)).await;
    for _ in 0..10 {
        tokio::time::sleep(3 * SECOND).await;
        drop(lock);
        lock = busy.lock().await.unwrap();
    }
    let notes = lock.read(&busy, |it| it.notes.clone()).await.unwrap().value;
    assert!(notes.iter().copied().eq(0..6000), "{} arrived", notes.len());
}
