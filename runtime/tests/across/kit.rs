use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use annalist::kit::counter::Shard;
use annalist::kit::lease::{self, Lease};
use annalist::kit::queue::{self, Claim, Job, Queue};
use annalist::kit::{Counter, Token, work};
use annalist::testkit::StoreFault;
use annalist::{Error, Handle, Runtime, TestClock, store};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::support::*;

async fn acquire(runtime: &Runtime) -> Token {
    let acquire = lease::Command::Acquire { holder: "me".into(), term: 10 * SECOND };
    runtime.entity::<Lease>("leader").send(acquire).await.unwrap().reply.token
}

#[tokio::test(start_paused = true)]
async fn a_lease_fences_an_atomic_command_before_and_after_its_successor() {
    let clock = standing_clock();
    let rig = Rig::open(simulated(1).register::<Lease>().clock(clock.clone())).await;
    let guarded = |token| {
        let guard = rig.runtime.entity::<Lease>("leader").send(lease::Command::Guard { token });
        rig.runtime.atomic((guard, rig.account("a").send(Deposit(1))))
    };
    let sleeper = acquire(&rig.runtime).await;
    guarded(sleeper).await.unwrap();
    clock.advance(10 * SECOND);
    let fenced = Some(&lease::Refusal::Fenced);
    assert_err!(guarded(sleeper).await, Error::Rejected { reason, .. } if reason.get() == fenced);
    guarded(acquire(&rig.runtime).await).await.unwrap();
    assert_err!(guarded(sleeper).await, Error::Rejected { reason, .. } if reason.get() == fenced);
    assert_eq!(rig.balance("a").await, (2, 2));
}

#[tokio::test]
async fn tokens_rise_across_restarts_and_restores() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), standing_clock());
    let path = |name| folder.path().join(name);
    let open = |name| threaded().register::<Lease>().clock(clock.clone()).open(path(name));
    let mut tokens = Vec::new();
    for opening in 0..3 {
        let runtime = open("live").await.unwrap();
        tokens.push(acquire(&runtime).await);
        runtime.shutdown().await.unwrap();
        if opening == 0 {
            store::backup(path("live"), path("backup"), |_| {}).unwrap();
        }
        clock.advance(10 * SECOND);
    }

    // Even within its term, the restored grant is over: it had successors.
    clock.rewind(30 * SECOND);
    store::restore(path("backup"), path("restored"), |_| {}).unwrap();
    let runtime = open("restored").await.unwrap();
    let guard = runtime.entity::<Lease>("leader").send(lease::Command::Guard { token: tokens[0] });
    assert_err!(guard.await, Error::Rejected { reason: lease::Refusal::Fenced, .. });
    clock.advance(10 * SECOND);
    tokens.push(acquire(&runtime).await);
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
}

#[tokio::test(start_paused = true)]
async fn the_exact_total_never_sees_half_of_an_atomic_command() {
    let rig = Rig::open(simulated(1).register::<Shard>()).await;
    let counter = Counter::new(&rig.runtime, "stock");
    counter.add("opening", 100).await.unwrap();
    let moves = async {
        for n in 0..200 {
            let adds = [counter.add(&format!("from {n}"), -1), counter.add(&format!("to {n}"), 1)];
            rig.runtime.atomic(adds).await.unwrap();
        }
    };
    let totals = async {
        for _ in 0..20 {
            assert_eq!(counter.exact_total().await.unwrap(), 100);
        }
    };
    tokio::join!(moves, totals);
    for _ in 0..2 {
        counter.add("ana", 5).idempotency_key("k").await.unwrap();
    }
    assert_eq!(counter.quick_total().await.unwrap(), 105);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Chore {
    Takes(Duration),
    Fails,
    Panics,
}

impl Job for Chore {
    const KIND: &'static str = "chores";
    const CLAIM_FOR: Duration = Duration::from_secs(6);
    const ATTEMPTS: u32 = 3;
}

struct Shop {
    rig: Rig,
    clock: TestClock,
    queue: Handle<Queue<Chore>>,
    started: Arc<Mutex<Vec<Claim<Chore>>>>,
    finished: Arc<Mutex<Vec<u32>>>,
}

impl Shop {
    async fn open() -> Self {
        let clock = TestClock::running_from(epoch());
        let rig = Rig::open(simulated(1).register::<Queue<Chore>>().clock(clock.clone())).await;
        let (started, finished) = Default::default();
        Self { queue: rig.runtime.entity("q"), rig, clock, started, finished }
    }

    async fn enqueue(&self, chore: Chore) {
        self.queue.send(queue::Command::Enqueue(chore)).await.unwrap();
    }

    fn hire(&self, stop: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        let (started, finished) = (self.started.clone(), self.finished.clone());
        let worker = work(self.queue.clone(), stop, move |claim: Claim<Chore>| {
            started.lock().unwrap().push(claim.clone());
            let finished = finished.clone();
            async move {
                match claim.job {
                    Chore::Takes(time) => sleep(time).await,
                    Chore::Fails => return Err("it failed"),
                    Chore::Panics => panic!("it broke"),
                }
                finished.lock().unwrap().push(claim.attempt);
                Ok(())
            }
        });
        tokio::spawn(async { worker.await.unwrap() })
    }

    /// How many claims there were, and which attempts finished, once the queue is empty.
    async fn drained(&self) -> (usize, Vec<u32>) {
        let empty = self.queue.wait_until(|queue| (queue.unfinished() == 0).then_some(()));
        empty.timeout(600 * SECOND).await.unwrap();
        (self.started.lock().unwrap().len(), self.finished.lock().unwrap().clone())
    }
}

#[tokio::test(start_paused = true)]
async fn heartbeats_keep_a_long_job_with_one_worker_even_through_a_failed_write() {
    let shop = Shop::open().await;
    let workers = [shop.hire(pending()), shop.hire(pending())];
    sleep(100 * SECOND).await;
    shop.enqueue(Chore::Takes(60 * SECOND)).await;
    sleep(10 * SECOND).await;
    shop.rig.faults.fail_next_commit(StoreFault::LostThenUnknown);
    assert_eq!(shop.drained().await, (1, vec![1]));
    shop.rig.runtime.shutdown().await.unwrap();
    futures::future::try_join_all(workers).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_dead_workers_job_is_handed_out_again_and_its_late_ack_is_refused() {
    let shop = Shop::open().await;
    shop.enqueue(Chore::Takes(4 * SECOND)).await;
    let doomed = shop.hire(pending());
    sleep(SECOND).await;
    shop.hire(pending());
    doomed.abort();
    sleep(7 * SECOND).await;
    let [first, _] = shop.started.lock().unwrap().clone().try_into().unwrap();
    assert_err!(
        shop.queue.send(queue::Command::Acknowledge(first.ticket)).await,
        Error::Rejected { reason: queue::Refusal::StaleClaim, .. }
    );
    assert_eq!(shop.drained().await, (2, vec![2]));
}

#[tokio::test(start_paused = true)]
async fn a_worker_drops_a_job_whose_claim_it_has_lost() {
    let shop = Shop::open().await;
    shop.enqueue(Chore::Takes(20 * SECOND)).await;
    shop.hire(pending());
    sleep(SECOND).await;
    shop.clock.advance(60 * SECOND);
    assert_eq!(shop.drained().await, (2, vec![2]));
}

#[tokio::test(start_paused = true)]
async fn jobs_that_fail_or_panic_end_as_dead_letters() {
    let shop = Shop::open().await;
    shop.enqueue(Chore::Fails).await;
    shop.enqueue(Chore::Panics).await;
    shop.hire(pending());
    assert_eq!(shop.drained().await, (6, vec![]));
    let dead = shop.queue.read(|queue| queue.dead_letters().clone()).await.unwrap().value;
    let [failed, broke] = Vec::from_iter(dead.into_values()).try_into().unwrap();
    assert!(failed.reason == "it failed" && broke.reason.contains("it broke"));
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_is_stopped_finishes_its_job_and_takes_no_other() {
    let shop = Shop::open().await;
    shop.enqueue(Chore::Takes(10 * SECOND)).await;
    shop.enqueue(Chore::Takes(10 * SECOND)).await;
    shop.hire(sleep(5 * SECOND)).await.unwrap();
    assert_eq!(shop.queue.read(Queue::unfinished).await.unwrap().value, 1);
    assert_eq!(shop.started.lock().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn claims_with_unknown_outcomes_spend_no_attempts() {
    use StoreFault::*;
    for fault in [WrittenThenUnknown, LostThenUnknown, UnknownUntilReopen] {
        let shop = Shop::open().await;
        shop.enqueue(Chore::Takes(SECOND)).await;
        (0..Chore::ATTEMPTS).for_each(|_| shop.rig.faults.fail_next_commit(fault));
        shop.hire(pending());
        assert_eq!(shop.drained().await, (1, vec![1]), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_claim_leaves_no_receipt() {
    let shop = Shop::open().await;
    let claim = || shop.queue.send(queue::Command::Claim).idempotency_key("k");
    assert_err!(claim().await, Error::Rejected { reason: queue::Refusal::Idle, .. });
    shop.enqueue(Chore::Fails).await;
    assert!(claim().await.unwrap().reply.into_claim().is_some());
}

#[tokio::test]
async fn a_job_id_that_a_restore_lost_is_not_used_again() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let enqueue = async |name| {
        let runtime = threaded().register::<Queue<Chore>>().open(path(name)).await.unwrap();
        let sent = runtime.entity::<Queue<Chore>>("q").send(queue::Command::Enqueue(Chore::Fails));
        let queue::Reply::Enqueued(id) = sent.await.unwrap().reply else { panic!("it has an id") };
        runtime.shutdown().await.unwrap();
        id
    };
    enqueue("live").await;
    store::backup(path("live"), path("backup"), |_| {}).unwrap();
    let lost = enqueue("live").await;
    store::restore(path("backup"), path("restored"), |_| {}).unwrap();
    assert!(enqueue("restored").await > lost);
}
