use std::time::{Duration, SystemTime};

use annalist::testkit::StoreFault;
use annalist::{Error, Fault, TestClock};
use futures::future::join_all;

use crate::support::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

async fn rig(seed: u64) -> (Rig, TestClock) {
    let clock = standing_clock();
    (Rig::open(simulated(seed).clock(clock.clone())).await, clock)
}

fn note_in(seconds: u32, note: u32) -> Do {
    timer("t", epoch() + seconds * SECOND, Do::Note(note))
}

#[tokio::test(start_paused = true)]
async fn only_the_last_setting_of_a_name_fires() {
    let (rig, clock) = rig(1).await;
    for (seconds, note) in [(1, 1), (3, 2), (2, 3)] {
        rig.tell("p", note_in(seconds, note)).await;
    }
    clock.advance(SECOND);
    assert!(rig.final_notes("p").await.is_empty());
    clock.advance(DAY);
    assert_eq!(rig.final_notes("p").await, [3]);
}

#[tokio::test(start_paused = true)]
async fn one_that_is_cancelled_or_replaced_while_its_firing_is_queued_does_not_fire() {
    for (change, later) in [(Do::Cancel("t".into()), vec![]), (note_in(9, 2), vec![2])] {
        let (rig, clock) = rig(1).await;
        rig.tell("p", note_in(1, 1)).await;
        let lock = rig.puppet("p").lock().await.unwrap();
        let change = start(rig.puppet("p").send(change));
        clock.advance(SECOND);
        tokio::time::sleep(2 * SECOND).await;
        drop(lock);
        change.await.unwrap();
        assert!(rig.final_notes("p").await.is_empty());
        clock.advance(DAY);
        assert_eq!(rig.final_notes("p").await, later);
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_its_own_handler_sets_again_survives() {
    let (rig, clock) = rig(1).await;
    rig.tell("p", timer("t", epoch(), Do::All(vec![Do::Note(1), note_in(1, 2)]))).await;
    assert_eq!(rig.final_notes("p").await, [1]);
    clock.advance(SECOND);
    assert_eq!(rig.final_notes("p").await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn each_fires_once_and_never_early_across_restarts_and_clock_steps() {
    let (rig, clock) = rig(1).await;
    let at = |note: u32, due| timer(&note.to_string(), due, Do::Note(note));
    let (past, tick) = (SystemTime::UNIX_EPOCH, Duration::from_micros(1));
    rig.tell("p", Do::All(vec![at(1, past), at(2, epoch() + DAY), at(3, epoch() + 60 * DAY)]))
        .await;
    assert_err!(
        rig.puppet("p").send(at(9, epoch() + 4_000_000 * DAY)).await,
        Error::Faulty { fault: Fault::TimerTooLate(_), .. }
    );
    assert_eq!(rig.final_notes("p").await, [1]);

    rig.runtime.shutdown().await.unwrap();
    clock.advance(2 * DAY);
    let rig = rig.restart(simulated(2).clock(clock.clone())).await;
    assert_eq!(rig.final_notes("p").await, [1, 2]);

    // Before one that has already fired.
    clock.rewind(2 * DAY);
    rig.tell("p", at(4, epoch() + SECOND)).await;
    assert_eq!(rig.final_notes("p").await, [1, 2]);
    clock.advance(60 * DAY - tick);
    assert_eq!(rig.final_notes("p").await, [1, 2, 4]);
    clock.advance(tick);
    assert_eq!(rig.final_notes("p").await, [1, 2, 4, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_queued_firing_waits_if_the_clock_steps_back() {
    let (rig, clock) = rig(1).await;
    rig.tell("p", note_in(1, 1)).await;
    let lock = rig.puppet("p").lock().await.unwrap();
    clock.advance(SECOND);
    tokio::time::sleep(2 * SECOND).await;
    clock.rewind(SECOND);
    drop(lock);
    assert!(rig.final_notes("p").await.is_empty());
    clock.advance(SECOND);
    assert_eq!(rig.final_notes("p").await, [1]);
}

#[tokio::test(start_paused = true)]
async fn it_fires_once_whatever_becomes_of_its_write() {
    use StoreFault::*;
    for fault in [Fail, LostThenUnknown, WrittenThenUnknown, UnknownUntilReopen] {
        let (rig, clock) = rig(1).await;
        rig.tell("p", note_in(1, 1)).await;
        rig.faults.fail_next_commit(fault);
        clock.advance(SECOND);
        assert_eq!(rig.final_notes("p").await, [1]);
        assert_eq!(rig.runtime.stats().failed_writes, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_sets_no_timer_and_an_erasure_stops_one() {
    let (rig, clock) = rig(1).await;
    let tell_q = timer("t", epoch() + SECOND, send("q", Do::Note(1)));
    rig.puppet("p").send(Do::All(vec![tell_q.clone(), Do::Reject])).await.unwrap_err();
    rig.tell("gone", tell_q).await;
    rig.puppet("gone").erase().await.unwrap();
    clock.advance(DAY);
    assert!(rig.final_notes("q").await.is_empty());
    assert!(rig.final_parked().await.is_empty());
}

#[tokio::test]
async fn a_hundred_thousand_due_after_an_outage_fire_while_commands_are_served() {
    let clock = standing_clock();
    let builder = || threaded().clock(clock.clone()).timeout(600 * SECOND);
    let rig = Rig::open(builder()).await;
    let keys = Vec::from_iter((0..100).map(|n: u32| n.to_string()));
    let timers = (0..1000).map(|n| timer(&n.to_string(), epoch() + DAY, Do::Note(n)));
    let timers = Do::All(timers.collect());
    join_all(keys.iter().map(|key| rig.tell(key, timers.clone()))).await;
    rig.runtime.shutdown().await.unwrap();
    clock.advance(DAY);

    let rig = rig.restart(builder()).await;
    let fired = || {
        let kinds = rig.runtime.stats().kinds;
        kinds.iter().find(|it| it.kind == "puppet").unwrap().committed
    };
    let (mut served, mut last, mut longest_run) = (0, 0, 0);
    while last < 100_000 {
        rig.fund("a", 1).await;
        let now = fired();
        served += u32::from(now > 0);
        (longest_run, last) = (longest_run.max(now - last), now);
    }
    assert!(served >= 5 && longest_run < 25_000, "{served} served, {longest_run} in a row");
    for key in &keys {
        let mut notes = rig.notes(key).await;
        notes.sort();
        assert_eq!(notes, Vec::from_iter(0..1000));
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_backlog_the_lateness_of_each_is_recorded() {
    let rig = Rig::open(simulated(1).clock(standing_clock())).await;
    let timers = (0..5).map(|n| timer(&n.to_string(), epoch(), Do::Note(n)));
    rig.tell("p", Do::All(timers.collect())).await;
    rig.puppet("p").wait_until(|it| (it.notes.len() == 5).then_some(())).await.unwrap();
    assert_eq!(rig.runtime.stats().timer_lateness.count, 5);
}
