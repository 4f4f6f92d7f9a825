use annalist::testkit::StoreFault;
use annalist::{Atomic, Error, Fault, Outcome, Request};
use futures::FutureExt;
use futures::future::join_all;

use crate::common::Account;
use crate::support::*;

fn transfer(rig: &Rig, from: &str, to: &str, amount: u64) -> Atomic<[Request<Account>; 2]> {
    let (from, to) = (rig.account(from), rig.account(to));
    rig.runtime.atomic([from.send(Withdraw(amount)), to.send(Deposit(amount))])
}

#[tokio::test(flavor = "multi_thread")]
async fn opposed_transfers_neither_deadlock_nor_lose_money() {
    // A hold that never expires, so that expiry cannot break a deadlock.
    let rig = Rig::open(threaded().hold_for(3600 * SECOND)).await;
    rig.fund("a", 50).await;
    rig.fund("b", 50).await;
    let pairs = [("a", "b"), ("b", "a"), ("a", "a")].into_iter().cycle().take(3000);
    let calls = pairs.map(|(from, to)| tokio::spawn(transfer(&rig, from, to, 7).into_future()));
    let mut committed = 0;
    for result in join_all(calls).await {
        match result.unwrap() {
            Ok(_) => committed += 1,
            refused => assert_err!(refused, Error::Rejected { .. }),
        }
    }
    let rig = rig.restart(threaded()).await;
    let (a, b) = (rig.balance("a").await, rig.balance("b").await);
    assert!(committed > 0);
    assert_eq!((a.0 + b.0, a.1 + b.1), (100, 2 + 2 * committed));
}

#[tokio::test(start_paused = true)]
async fn replies_are_typed_across_kinds() {
    let rig = Rig::open(simulated(1)).await;
    let commands = (rig.account("a").send(Deposit(5)), rig.puppet("p").send(Do::Note(1)));
    let (paid, noted) = rig.runtime.atomic(commands).await.unwrap();
    assert_eq!((paid.reply, noted.reply), (5, "p".to_owned()));
    assert_eq!((paid.version, noted.version), (1.into(), 1.into()));
    assert_eq!((paid.position, noted.position), (rig.runtime.position(), rig.runtime.position()));
}

#[tokio::test(start_paused = true)]
async fn the_error_names_who_refused_and_nothing_is_stored() {
    let rig = Rig::open(simulated(1)).await;
    let (account, puppet) = (rig.account("a"), rig.puppet("p"));
    let busy = || puppet.send(Do::All(vec![Do::Note(1), send("q", Do::Note(2))]));

    let rejected = rig.runtime.atomic((busy(), account.send(Withdraw(1)))).await;
    assert_err!(rejected, Error::Rejected { entity, reason, .. }
        if *entity == account.address() && reason.get() == Some(&Overdrawn));
    let stale = rig.runtime.atomic((busy(), account.send(Deposit(1)).expect_version(3))).await;
    assert_err!(stale, Error::Conflict { entity, .. } if *entity == account.address());
    account.erase().await.unwrap();
    let erased = rig.runtime.atomic((busy(), account.send(Deposit(1)))).await;
    assert_err!(erased, Error::Erased { entity, .. } if *entity == account.address());
    assert_eq!((rig.final_notes("p").await, rig.notes("q").await), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_version_check_rules_out_write_skew() {
    let rig = Rig::open(simulated(1)).await;
    rig.fund("ana", 1).await;
    rig.fund("bo", 1).await;
    let leave = |me, other| {
        let participants = (rig.account(me).send(Withdraw(1)), rig.account(other).unchanged(1));
        rig.runtime.atomic(participants).into_future()
    };
    let (ana, bo) = tokio::join!(leave("ana", "bo"), leave("bo", "ana"));
    assert_ne!(ana.is_ok(), bo.is_ok());
    assert_err!(ana.and(bo), Error::Conflict { .. });
    let mut doctors = [rig.balance("ana").await, rig.balance("bo").await];
    doctors.sort();
    assert_eq!(doctors, [(0, 2), (1, 1)]);
}

#[tokio::test(start_paused = true)]
async fn an_entity_that_takes_part_twice_sees_itself_and_a_rejection_undoes_both() {
    let rig = Rig::open(simulated(1)).await;
    let a = rig.account("a");
    let twice = |amount| rig.runtime.atomic([a.send(Deposit(5)), a.send(Withdraw(amount))]);
    assert_eq!(
        twice(2).await.unwrap().map(|it| (it.reply, it.version.into())),
        [(5, 1u64), (3, 2)]
    );
    for replay in [false, true] {
        assert_err!(twice(9).idempotency_key("k").await,
            Error::Rejected { replayed, version, .. } if *replayed == replay && *version == 2.into());
        assert_eq!(rig.balance("a").await, (3, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_one_participant_changes_none() {
    let rig = Rig::open(simulated(1)).await;
    rig.fund("a", 5).await;
    for faulty in [Do::Fragile(1), Do::Poison] {
        let commands = (rig.account("a").send(Withdraw(1)), rig.puppet("p").send(faulty));
        assert_err!(rig.runtime.atomic(commands).await,
            Error::Faulty { entity, fault: Fault::Panic(_), .. } if entity.key() == "p");
        assert_eq!((rig.balance("a").await, rig.notes("p").await), ((5, 1), vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_takes_effect_once_among_duplicates_and_across_a_restart() {
    for seed in 0..10 {
        let rig = Rig::open(simulated(seed)).await;
        rig.fund("a", 10).await;
        let pay = |rig: &Rig, to, amount| transfer(rig, "a", to, amount).idempotency_key("k");
        let copies = join_all((0..20).map(|_| pay(&rig, "b", 3).into_future())).await;
        assert_eq!(copies.iter().filter(|it| !it.as_ref().unwrap()[0].replayed).count(), 1);

        let rig = rig.restart(simulated(seed)).await;
        let again = pay(&rig, "b", 3).await.unwrap();
        assert_eq!(again.map(|it| (it.reply, it.replayed)), [(7, true), (3, true)]);
        assert_err!(pay(&rig, "b", 4).await, Error::KeyReused { .. });
        // Another set of entities is another scope.
        assert!(!pay(&rig, "c", 3).await.unwrap()[0].replayed);
        assert_eq!(rig.balance("a").await, (4, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_settles_a_failed_write() {
    for (fault, outcome, stored) in [
        (StoreFault::Fail, Outcome::NotCommitted, false),
        (StoreFault::LostThenUnknown, Outcome::Unknown, false),
        (StoreFault::WrittenThenUnknown, Outcome::Unknown, true),
        (StoreFault::UnknownUntilReopen, Outcome::Unknown, true),
    ] {
        let rig = Rig::open(simulated(1)).await;
        rig.fund("a", 10).await;
        rig.faults.fail_next_commit(fault);
        let pay = || transfer(&rig, "a", "b", 3).idempotency_key("k");
        assert_eq!(pay().await.unwrap_err().outcome(), outcome);
        assert_eq!(pay().await.unwrap()[0].replayed, stored);
        assert_eq!((rig.balance("a").await, rig.balance("b").await), ((7, 2), (3, 1)));
    }
}

#[tokio::test]
async fn it_lets_go_before_the_sync_and_answers_after_it() {
    let rig = Rig::open(threaded()).await;
    rig.fund("a", 5).await;
    rig.fund("b", 5).await;
    let held = rig.hold_commits();
    let mut first = tokio::spawn(transfer(&rig, "a", "b", 5).into_future());
    held.reached().await;
    drop(rig.account("a").lock().and(&rig.account("b")).await.unwrap());
    // Its rejection rests on the first, so it must share that one's fate.
    let second = start(transfer(&rig, "a", "b", 5));
    assert!((&mut first).now_or_never().is_none());
    held.fail(StoreFault::Fail);
    assert_err!(first.await.unwrap(), Error::Unavailable { .. });
    assert!(!matches!(second.await, Err(Error::Rejected { .. })));
}

#[tokio::test(start_paused = true)]
async fn dropping_it_at_any_await_leaves_all_or_nothing() {
    let mut ends = std::collections::BTreeSet::new();
    for polls in 1..10 {
        let rig = Rig::open(simulated(polls)).await;
        rig.fund("a", 10).await;
        let mut call = transfer(&rig, "a", "b", 3).idempotency_key("k").into_future();
        for _ in 0..polls {
            tokio::time::sleep(SECOND / 2).await;
            if (&mut call).now_or_never().is_some() {
                break;
            }
        }
        drop(call);
        // Sooner than a hold would expire.
        transfer(&rig, "a", "b", 1).timeout(2 * SECOND).await.unwrap();
        let rig = rig.restart(simulated(0)).await;
        ends.insert((rig.balance("a").await, rig.balance("b").await));
    }
    assert_eq!(Vec::from_iter(ends), [((6, 3), (4, 2)), ((9, 2), (1, 1))]);
}

#[tokio::test(start_paused = true)]
async fn one_whose_first_hold_expires_takes_it_again() {
    // Either account may come first in the canonical order.
    for (locked, other) in [("a", "b"), ("b", "a")] {
        let rig = Rig::open(simulated(1).hold_for(SECOND)).await;
        rig.fund("a", 10).await;
        let lock = rig.account(locked).lock().hold_for(20 * SECOND).await.unwrap();
        let call = tokio::spawn(transfer(&rig, "a", "b", 3).into_future());
        tokio::time::sleep(SECOND / 2).await;
        rig.fund(other, 100).await;
        assert!(!call.is_finished());
        drop(lock);
        call.await.unwrap().unwrap();
        let (a, b) = (rig.balance("a").await, rig.balance("b").await);
        assert_eq!((a.0 + b.0, a.1 + b.1), (110, 4));
    }
}

#[tokio::test(start_paused = true)]
async fn one_whose_hold_has_expired_at_its_deadline_times_out() {
    for locked in ["a", "b"] {
        let rig = Rig::open(simulated(1).hold_for(2 * SECOND)).await;
        rig.fund("a", 10).await;
        let lock = rig.account(locked).lock().hold_for(20 * SECOND).await.unwrap();
        let mut call = transfer(&rig, "a", "b", 3).timeout(5 * SECOND).into_future();
        tokio::time::timeout(SECOND, &mut call).await.unwrap_err();
        // It is given the entity, but is not polled until it is too late.
        drop(lock);
        quiesce().await;
        assert_err!(call.await, Error::TimedOut { outcome: Outcome::NotCommitted, .. });
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_expires_while_it_decides_loses_nothing() {
    let rig = Rig::open(simulated(1)).await;
    rig.fund("a", 10).await;
    let (a, b) = (rig.account("a"), rig.account("b"));
    let lock = a.lock().and(&b).hold_for(SECOND).await.unwrap();
    let rival = tokio::spawn(a.send(Deposit(100)).into_future());

    // It decides on a thread of its own, and stops there between two meetings with this one.
    let (meet, meeting) = std::sync::mpsc::sync_channel(0);
    let pause = move |_| meet.send(()).and_then(|()| meet.send(())).is_ok();
    let call = lock.send((a.send(Withdraw(3)).expect(pause), b.send(Deposit(3))));
    let tokio = tokio::runtime::Handle::current();
    let decider = std::thread::spawn(move || {
        let _entered = tokio.enter();
        start(call)
    });
    meeting.recv().unwrap();
    // Paused time moves only when the actor has done all that it can about the expiry.
    tokio::time::sleep(2 * SECOND).await;
    assert!(lock.remaining().is_zero() && !rival.is_finished());
    meeting.recv().unwrap();

    decider.join().unwrap().await.unwrap();
    assert_eq!(rival.await.unwrap().unwrap().version, 3.into());
    assert_eq!(rig.runtime.stats().lock_expiries, 1);
    drop(lock);
    let rig = rig.restart(simulated(1)).await;
    assert_eq!((rig.balance("a").await, rig.balance("b").await), ((107, 3), (3, 1)));
}

#[tokio::test(start_paused = true)]
async fn it_takes_a_thousand_entities_and_no_more() {
    let rig = Rig::open(simulated(1).hold_for(60 * SECOND).timeout(60 * SECOND)).await;
    let deposits = |count: u32| {
        let accounts = (0..count).map(|n| rig.account(&n.to_string()));
        rig.runtime
            .atomic(Vec::from_iter(accounts.map(|it| (it.unchanged(0), it.send(Deposit(1))))))
    };
    assert_err!(
        deposits(1001).into_future().now_or_never().unwrap(),
        Error::Invalid { fault: Fault::TooManyParticipants(1000), .. }
    );
    assert_eq!(deposits(1000).await.unwrap().len(), 1000);
}

#[tokio::test(start_paused = true)]
async fn a_participant_with_its_own_key_or_runtime_is_a_mistake() {
    let (rig, other) = (Rig::open(simulated(1)).await, Rig::open(simulated(1)).await);
    let keyed = rig.account("a").send(Deposit(1)).idempotency_key("k");
    for participant in [keyed, other.account("a").send(Deposit(1))] {
        assert_err!(rig.runtime.atomic(participant).await, Error::Misuse { .. });
    }
}
