//! A process under load is killed, and everything that it answered is found.

#![cfg(unix)]

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;

use crate::support::*;

const CALLERS: u64 = 64;
const KEYS: u64 = 4;

/// Each amount is sent once, so it tells its event from all others.
fn deposit(runtime: &Runtime, amount: u64) -> annalist::Request<Account> {
    let account = runtime.entity::<Account>((amount % KEYS).to_string());
    account.send(Deposit(amount)).idempotency_key(amount.to_string())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "another test runs it, as a process"]
async fn deposit_until_killed() {
    let Some(folder) = Job::folder() else { return };
    let runtime = builder().snapshot_every(50).open(folder).await.unwrap();
    let base = runtime.position().index() << 24;
    let callers = (0..CALLERS).map(|caller| {
        let runtime = runtime.clone();
        tokio::spawn(async move {
            for amount in (base + caller..).step_by(CALLERS as usize) {
                let answer = deposit(&runtime, amount).await.unwrap();
                Job::report(format_args!("{amount} {} {}", answer.version, answer.position));
            }
        })
    });
    try_join_all(callers).await.unwrap();
}

#[tokio::test]
async fn every_answered_command_survives_kill_9() {
    let (folder, mut answered) = (tempdir().unwrap(), Vec::new());
    for answers in [1, 70, 300, 1000, 10, 2500] {
        let mut job = Job::start("kills::deposit_until_killed", folder.path());
        answered.extend(job.reports().take(answers));
        job.kill();
        let (last, status) = job.end();
        assert_eq!(status.signal(), Some(9));
        answered.extend(last);
    }

    let runtime = builder().open(folder.path()).await.unwrap();
    let mut stored = HashMap::new();
    for key in 0..KEYS {
        let account = runtime.entity::<Account>(key.to_string());
        let events: Vec<_> = account.history(..).try_collect().await.unwrap();
        let mut balance = 0;
        for (version, event) in (1..).zip(events) {
            let Event::Deposited(amount) = event.event else { panic!("{event:?}") };
            assert_eq!(event.version, version.into());
            let earlier = stored.insert(format!("{amount} {version} {}", event.position), amount);
            assert_eq!(earlier, None);
            balance += amount;
        }
        assert_eq!(account.read(|account| account.balance).await.unwrap().value, balance);
    }
    assert_eq!(answered.iter().find(|answer| !stored.contains_key(*answer)), None);

    // Answered or not, an event is never stored without its receipt.
    let retries = stored.values().map(|amount| deposit(&runtime, *amount).into_future());
    assert!(try_join_all(retries).await.unwrap().iter().all(|answer| answer.replayed));
}
