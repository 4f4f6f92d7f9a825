//! Loads are bounded, and never bring back a state that the store has moved on from.

use crate::puppet::*;
use crate::support::*;

#[tokio::test]
async fn a_cache_of_one_entity_uses_no_version_twice() {
    let rig = Rig::open(builder().memory_budget(0).partitions(1)).await;
    let loads = count_calls(&rig, is_load);
    let accounts = ["a", "b", "c"].map(|key| rig.account(key));
    for _ in 0..10 {
        let (held, mut calls) = (rig.hold_commits(), Vec::new());
        for account in accounts.iter().cycle().take(9) {
            calls.push(start(account.send(Deposit(1))));
            turns_taken(account).await;
        }
        drop(held);
        try_join_all(calls).await.unwrap();
        rig.balance("another").await;
    }
    assert!(loads() >= 30, "only {} loads, so little was evicted", loads());
    for account in &accounts {
        assert!(stored_versions(account).await.into_iter().eq(1..=30));
    }
}

#[tokio::test]
async fn a_call_during_a_reopening_sees_the_version_that_it_reveals() {
    let rig = Rig::open(builder()).await;
    let account = rig.account("a");
    try_join_all((0..5).map(|_| start(account.send(Deposit(1))))).await.unwrap();
    let reopening = rig.faults.hold(|op| op == Op::Reopen);
    rig.faults.fail_next_commit(StoreFault::UnknownUntilReopen);
    account.send(Deposit(1)).await.unwrap_err();
    reopening.reached().await;

    let loads = count_calls(&rig, is_load);
    let next = start(account.send(Deposit(1)));
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
    assert_eq!(loads(), 0, "a load now would read version 5");
    drop(reopening);
    assert_eq!(next.await.unwrap().version, 7.into());
}

#[tokio::test]
async fn a_load_from_before_a_reopening_is_discarded() {
    let counted = || builder().register::<Counted<0>>();
    let rig = Rig::open(counted()).await;
    try_join_all((0..5).map(|_| start(Counted::<0>::at(&rig, 1).send(true)))).await.unwrap();
    let rig = rig.restart(counted()).await;
    until(|| Live::<0>::count() == 0).await;
    let entity = Counted::<0>::at(&rig, 1);

    let stale = rig.faults.hold_after(first(is_load));
    let sixth = start(entity.send(true));
    stale.reached().await;
    rig.faults.fail_next_commit(StoreFault::Fail);
    rig.account("other").send(Deposit(1)).await.unwrap_err();
    assert_eq!(sixth.await.unwrap().version, 6.into());

    let with_both_states = Live::<0>::count();
    drop(stale);
    until(|| Live::<0>::count() < with_both_states).await;
    assert_eq!(entity.send(true).await.unwrap().version, 7.into());
}

#[tokio::test]
async fn ten_thousand_cold_keys_load_within_a_bound_though_a_tenth_fail() {
    let keys = Vec::from_iter((0..10_000).map(|key| key.to_string()));
    let deposits = |rig: &Rig| {
        let deposit = |key: &String| tokio::spawn(rig.account(key).send(Deposit(1)).into_future());
        Vec::from_iter(keys.iter().map(deposit))
    };
    let rig = Rig::open(builder()).await;
    assert!(try_join_all(deposits(&rig)).await.unwrap().iter().all(Result::is_ok));
    let rig = rig.restart(builder()).await;
    rig.account("warm").send(Deposit(1)).await.unwrap();

    let mut loads = 0;
    rig.faults.intercept(move |op| {
        loads += usize::from(is_load(op));
        let fault = if loads % 200 == 0 { StoreFault::Panic } else { StoreFault::Fail };
        (is_load(op) && loads % 10 == 0).then_some(fault)
    });
    let held = rig.faults.hold(is_load);
    let calls = deposits(&rig);
    // Spawned last, so it runs once all the others have been sent.
    let warm = tokio::spawn(rig.account("warm").send(Deposit(1)).into_future());
    assert_eq!(warm.await.unwrap().unwrap().reply, 2);
    until(|| held.waiting() >= 8).await;
    rig.balance("warm").await;
    assert_eq!(held.waiting(), 8);
    drop(held);

    let answers = try_join_all(calls).await.unwrap();
    rig.faults.intercept(|_| None);
    assert_eq!(answers.iter().filter(|answer| answer.is_err()).count(), 1000);
    for (key, answer) in keys.iter().zip(answers) {
        let answer = match answer {
            Err(Error::Unavailable { outcome: Outcome::NotCommitted, .. }) => {
                rig.account(key).send(Deposit(1)).await
            }
            other => other,
        };
        assert_eq!(answer.unwrap().reply, 2);
    }
}
