use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use annalist::{Error, Outcome, Reads, Returning};
use futures::future::join_all;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn one_of_two_doctors_stays_on_call() {
    for seed in 0..10 {
        let rig = &Rig::open(simulated(seed)).await;
        rig.fund("ana", 1).await;
        rig.fund("bo", 1).await;
        let leave = |me, other| {
            let body = move |reads: Reads| async move {
                let covered = reads.read(&rig.account(other), |it| it.balance == 1).await?;
                // Long enough for both to have read.
                tokio::time::sleep(SECOND).await;
                Ok(covered.then(|| rig.account(me).send(Withdraw(1))))
            };
            rig.runtime.transaction(body).into_future()
        };
        let (ana, bo) = tokio::join!(leave("ana", "bo"), leave("bo", "ana"));
        assert_ne!(ana.unwrap().is_some(), bo.unwrap().is_some());
        assert_eq!(rig.balance("ana").await.0 + rig.balance("bo").await.0, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn no_update_is_lost() {
    let rig = Rig::open(simulated(1)).await;
    rig.fund("a", 1).await;
    let a = &rig.account("a");
    let double =
        |reads: Reads| async move { Ok(a.send(Deposit(reads.read(a, |it| it.balance).await?))) };
    let results = join_all((0..8).map(|_| rig.runtime.transaction(double).into_future())).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(rig.balance("a").await, (256, 9));
}

#[tokio::test(start_paused = true)]
async fn running_out_of_attempts_is_a_conflict() {
    let (rig, runs) = (&Rig::open(simulated(1)).await, &AtomicU32::new(0));
    let overtaken = rig.runtime.transaction(|reads| async move {
        runs.fetch_add(1, SeqCst);
        reads.read(&rig.account("a"), |_| ()).await?;
        rig.fund("a", 1).await;
        Ok(rig.account("b").send(Deposit(1)))
    });
    assert_err!(overtaken.attempts(3).await, Error::Conflict { entity, .. } if entity.key() == "a");
    assert_eq!((runs.load(SeqCst), rig.balance("b").await), (3, (0, 0)));
}

#[tokio::test(start_paused = true)]
async fn only_what_it_read_is_validated_and_a_rejection_is_final() {
    let (rig, runs) = (&Rig::open(simulated(1)).await, &AtomicU32::new(0));
    let overdraw = rig.runtime.transaction(|reads| async move {
        runs.fetch_add(1, SeqCst);
        reads.read(&rig.account("a"), |_| ()).await?;
        rig.fund("b", 1).await;
        Ok(rig.account("b").send(Withdraw(2)))
    });
    assert_err!(overdraw.await, Error::Rejected { .. });
    assert_eq!(runs.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn one_that_only_reads_returns_one_moment() {
    let rig = &Rig::open(simulated(1)).await;
    rig.fund("a", 10).await;
    let total = rig.runtime.transaction(|reads| async move {
        let (a, b) = (rig.account("a"), rig.account("b"));
        let first = reads.read(&a, |it| it.balance).await?;
        if first == 10 {
            rig.runtime.atomic((a.send(Withdraw(4)), b.send(Deposit(4)))).await?;
        }
        Ok(Returning(first + reads.read(&b, |it| it.balance).await?))
    });
    assert_eq!(total.await.unwrap(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_hangs_ends_at_the_deadline() {
    let rig = Rig::open(simulated(1)).await;
    let hung = rig.runtime.transaction(|_| std::future::pending::<Result<Returning<()>, _>>());
    assert_err!(hung.timeout(SECOND).await, Error::TimedOut { outcome: Outcome::NotCommitted, .. });
}

#[tokio::test(start_paused = true)]
async fn a_body_that_borrows_can_run_in_a_spawned_task() {
    let rig = Rig::open(simulated(1)).await;
    let task = tokio::spawn(async move {
        let a = &rig.account("a");
        let body = |reads: Reads| async move {
            Ok(a.send(Deposit(1 + reads.read(a, |it| it.balance).await?)))
        };
        rig.runtime.transaction(body).await.unwrap().reply
    });
    assert_eq!(task.await.unwrap(), 1);
}
