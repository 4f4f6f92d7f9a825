use std::time::Duration;

use annalist::testkit::StoreFault;
use annalist::{Error, Outcome};
use futures::future::join_all;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn others_wait_for_the_lock_until_their_deadline() {
    let rig = Rig::open(simulated(1)).await;
    let a = rig.account("a");
    let lock = a.lock().await.unwrap();
    let waiting = start(a.send(Deposit(10)));
    assert_err!(
        a.lock().timeout(SECOND).await,
        Error::TimedOut { outcome: Outcome::NotCommitted, .. }
    );
    assert_eq!(lock.send(a.send(Deposit(1))).await.unwrap().reply, 1);
    assert_err!(lock.send(a.send(Withdraw(2))).await, Error::Rejected { .. });
    assert_eq!(lock.read(&a, |it| it.balance).await.unwrap().value, 1);
    drop(lock);
    assert_eq!(waiting.await.unwrap().reply, 11);
}

#[tokio::test(start_paused = true)]
async fn an_expired_holder_is_fenced_before_and_after_its_successor_writes() {
    let rig = Rig::open(simulated(1)).await;
    let a = rig.account("a");
    let sleeper = a.lock().hold_for(SECOND).await.unwrap();
    sleep(SECOND).await;
    assert_eq!(sleeper.remaining(), Duration::ZERO);
    assert_err!(sleeper.send(a.send(Deposit(1))).await, Error::Fenced { .. });

    let successor = a.lock().await.unwrap();
    successor.send(a.send(Deposit(10))).await.unwrap();
    assert_err!(sleeper.send(a.send(Deposit(1))).await, Error::Fenced { .. });
    assert_err!(sleeper.read(&a, |_| ()).await, Error::Fenced { .. });
    // Its end does not end its successor's lock.
    drop(sleeper);
    assert_err!(a.send(Deposit(1)).timeout(SECOND).await, Error::TimedOut { .. });
    drop(successor);
    assert_eq!(rig.balance("a").await, (10, 1));
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_fences_the_holder() {
    let rig = Rig::open(simulated(1)).await;
    let a = rig.account("a");
    let lock = a.lock().await.unwrap();
    rig.faults.fail_next_commit(StoreFault::LostThenUnknown);
    assert_err!(lock.send(a.send(Deposit(5))).await, Error::Unavailable { .. });
    assert_err!(lock.read(&a, |it| it.balance).await, Error::Fenced { .. });
    assert_eq!(rig.balance("a").await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn locks_taken_in_any_order_do_not_deadlock() {
    let rig = &Rig::open(simulated(1)).await;
    let orders = [["a", "b", "c"], ["c", "b", "a"], ["b", "a", "a"]].into_iter().cycle().take(30);
    join_all(orders.map(|keys| async move {
        let [x, y, z] = keys.map(|key| rig.account(key));
        let lock = x.lock().and(&y).and(&z).hold_for(3600 * SECOND).await.unwrap();
        let seen = lock.read(&rig.account("a"), |_| ()).await.unwrap().version;
        sleep(SECOND / 10).await;
        lock.send(rig.account("a").send(Deposit(1)).expect_version(seen)).await.unwrap();
    }))
    .await;
    assert_eq!(rig.balance("a").await, (30, 30));
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_times_out_keeps_nothing() {
    for (busy, free) in [("a", "b"), ("b", "a")] {
        let rig = Rig::open(simulated(1)).await;
        let (busy, free) = (rig.account(busy), rig.account(free));
        let _lock = busy.lock().await.unwrap();
        assert_err!(free.lock().and(&busy).timeout(SECOND).await, Error::TimedOut { .. });
        free.send(Deposit(1)).timeout(SECOND).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_cannot_work_is_a_mistake() {
    let rig = Rig::open(simulated(1)).await;
    let (a, b) = (rig.account("a"), rig.account("b"));
    assert_err!(a.lock().and(&b).hold_for(Duration::ZERO).await, Error::Misuse { .. });
    assert_err!(a.lock().await.unwrap().send(b.send(Deposit(1))).await, Error::Misuse { .. });
}

#[tokio::test(start_paused = true)]
async fn a_rejection_ends_the_hold_on_an_entity_that_took_part_twice() {
    let rig = Rig::open(simulated(1)).await;
    let (a, b) = (rig.account("a"), rig.account("b"));
    let lock = a.lock().and(&b).await.unwrap();
    let commands = [b.send(Deposit(1)), a.send(Deposit(1)), a.send(Withdraw(2))];
    assert_err!(lock.send(commands).await, Error::Rejected { .. });
    assert_err!(lock.read(&a, |_| ()).await, Error::Fenced { .. });
    assert_eq!(lock.send(b.send(Deposit(5))).await.unwrap().reply, 5);
    drop(lock);
    assert_eq!(rig.balance("a").await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_later_entity_whose_line_outlasts_the_hold_starves_the_call() {
    let mut starved = Vec::new();
    // Only one of the two comes later in the canonical order.
    for busy in ["a", "b"] {
        let rig = Rig::open(simulated(1).hold_for(SECOND)).await;
        for busy in [rig.account(busy), rig.account(busy)] {
            tokio::spawn(async move {
                while let Ok(_lock) = busy.lock().hold_for(3 * SECOND).await {
                    sleep(2 * SECOND).await;
                }
            });
        }
        sleep(SECOND).await;
        let (a, b) = (rig.account("a"), rig.account("b"));
        let atomic = rig.runtime.atomic([a.send(Deposit(1)), b.send(Deposit(1))]).await;
        let lock = a.lock().and(&b).await.map(drop);
        starved.push([
            matches!(atomic, Err(Error::TimedOut { .. })),
            matches!(lock, Err(Error::TimedOut { .. })),
        ]);
        drop(a.lock().and(&b).hold_for(10 * SECOND).await.unwrap());
    }
    starved.sort();
    assert_eq!(starved, [[false; 2], [true; 2]]);
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_times_out_is_counted() {
    let rig = Rig::open(simulated(1)).await;
    let _lock = rig.account("a").lock().await.unwrap();
    assert_err!(rig.account("a").lock().timeout(SECOND).await, Error::TimedOut { .. });
    assert_eq!(rig.runtime.stats().kinds.iter().map(|kind| kind.failed).sum::<u64>(), 1);
}
