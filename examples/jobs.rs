//! Competing workers that crash, some before their job's effect and some after it. Every job is
//! still paid out once, and the one that can never work ends as a dead letter.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use annalist::Runtime;
use annalist::kit::queue::{Claim, Command, Job, Queue};
use annalist_examples::account::{self, Account};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

const JOBS: u64 = 100;
const WORKERS: usize = 4;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Payout {
    amount: u64,
}

impl Job for Payout {
    const KIND: &'static str = "payouts";
    const CLAIM_FOR: Duration = Duration::from_secs(1);

    fn backoff(attempt: u32) -> Duration {
        attempt * Duration::from_millis(10)
    }
}

/// Kills a worker the first time that it reaches certain jobs.
#[derive(Default)]
struct Gremlin {
    struck: Mutex<BTreeSet<u64>>,
}

impl Gremlin {
    async fn strike(&self, amount: u64, crash: &Notify) {
        if self.struck.lock().unwrap().insert(amount) {
            crash.notify_one();
            pending().await
        }
    }
}

/// Starts a new worker whenever the last one has crashed.
async fn supervise(runtime: Runtime, gremlin: Arc<Gremlin>) -> Result<(), Failure> {
    let (runtime, gremlin, crash) = (&runtime, &gremlin, &Notify::new());
    let pay = |Claim { job: Payout { amount }, ticket, .. }| async move {
        if amount == 0 {
            return Err(Failure::from("there is nothing to pay"));
        }
        if amount % 10 == 3 {
            gremlin.strike(amount, crash).await;
        }
        // A job can run twice, so its effect carries its queue's name and its id there.
        let deposit = runtime.entity::<Account>("paid").send(account::Command::Deposit { amount });
        deposit.idempotency_key(format!("payout-daily-{}", ticket.id)).await?;
        if amount % 10 == 7 {
            gremlin.strike(amount, crash).await;
        }
        Ok(())
    };
    loop {
        tokio::select! {
            ended = annalist::kit::work(runtime.entity("daily"), pending(), pay) => return Ok(ended?),
            () = crash.notified() => {}
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let folder = tempfile::tempdir()?;
    let builder = Runtime::builder().register::<Queue<Payout>>().register::<Account>();
    let runtime = builder.open(folder.path()).await?;
    let queue = runtime.entity::<Queue<Payout>>("daily");
    let payouts = (0..=JOBS).map(|amount| queue.send(Command::Enqueue(Payout { amount })));
    assert!(runtime.fan_out(payouts).await.met);

    let gremlin = Arc::new(Gremlin::default());
    let hire = |_| tokio::spawn(supervise(runtime.clone(), gremlin.clone()));
    let workers: Vec<_> = (0..WORKERS).map(hire).collect();
    let drained = queue.wait_until(|it| (it.unfinished() == 0).then(|| it.dead_letters().clone()));
    let dead = drained.await?.value;

    let paid = runtime.entity::<Account>("paid").read(|account| account.balance).await?;
    let crashes = gremlin.struck.lock().unwrap().len() as u64;
    assert_eq!((paid.value, paid.version, crashes), ((1..=JOBS).sum(), JOBS.into(), JOBS / 5));
    assert_eq!(Vec::from_iter(dead.values().map(|letter| letter.job.amount)), [0]);
    println!("{JOBS} jobs were each paid once through {crashes} crashes, and 1 is a dead letter");

    runtime.shutdown().await?;
    for worker in workers {
        worker.await??;
    }
    Ok(())
}

#[test]
fn every_job_is_paid_once() {
    main().unwrap();
}
