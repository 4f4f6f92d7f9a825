//! Work that is stored for later: messages, timers and jobs.

use std::time::{Duration, Instant, SystemTime};

use annalist::bench::Call;
use annalist::kit::queue::{Command, Queue};
use annalist::{Builder, Runtime, TestClock};
use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;

use crate::account::{self, Bank, all_committed, batch, key_count, reference};
use crate::entities::{Agent, Errand, Task};
use crate::process;
use crate::round::Round;
use crate::row::{Figure, Row};
use crate::scenarios::reach;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn builder() -> Builder {
    account::builder().register::<Agent>().register::<Queue<Task>>()
}

/// Does a quarter of a million, and then a million, for the rate and to see that memory is level.
async fn a_million(
    round: &Round,
    work: &str,
    side: impl AsyncFn(u64) -> Result<Figure>,
) -> Result<Vec<Row>> {
    side(round.scaled(250_000)).await?;
    let early_peak = process::peak()?;
    let rate = Row::new(work, side(round.scaled(1_000_000)).await?);
    let memory = Row::level("peak memory", process::peak()?, "a quarter of a million", early_peak);
    let plain = round.peer(account::plain(round, round.many_keys())).await?;
    Ok(vec![rate.against("commands on 100,000 keys", plain).at_least(0.25), memory])
}

/// The time runs from the first command that sends one until the last has been handled.
pub async fn messages(round: &Round) -> Result<Vec<Row>> {
    let keys = key_count(round.many_keys());
    let side = async |count| {
        let mut bank = Bank::filled(round, builder(), keys, keys).await?;
        let runtime = bank.runtime.clone();
        let pay = move |call: Call| {
            let (account, reference) = (reference(call) % keys, reference(call));
            runtime.entity::<Agent>(call.key).send(Errand::Pay { account, reference })
        };
        let start = Instant::now();
        all_committed(batch(count).keys(round.many_keys()).drive(pay).await?)?;
        reach(keys + 2 * count, || bank.runtime.position().index()).await?;
        let rate = Figure::rate(count, start.elapsed());
        bank.deposited(count);
        bank.check().await.map(|()| rate)
    };
    a_million(round, "a million messages", side).await
}

pub async fn timers(round: &Round) -> Result<Vec<Row>> {
    let (keys, idle) = (key_count(round.many_keys()), std::cell::Cell::default());
    let side = async |count| {
        let (folder, due) = (round.folder(), SystemTime::now() + DAY);
        let runtime = builder().open(&folder).await?;
        let target = runtime.clone();
        let arm = move |call: Call| {
            let due = due + Duration::from_micros(call.number);
            target.entity::<Agent>(call.key).send(Errand::Arm { timer: call.number, due })
        };
        all_committed(batch(count).keys(round.many_keys()).drive(arm).await?)?;
        idle.set(idle_cpu(round).await?);
        ensure!(runtime.position().index() == count, "a timer fired early");
        runtime.shutdown().await?;

        let clock = TestClock::running_from(SystemTime::now());
        let runtime = builder().clock(clock.clone()).open(&folder).await?;
        runtime.warm::<Agent>(0..keys).await?;
        let start = Instant::now();
        clock.advance(2 * DAY);
        reach(2 * count, || runtime.position().index()).await?;
        let rate = Figure::rate(count, start.elapsed());
        runtime.shutdown().await?;

        let rung = rung(builder().open(&folder).await?, keys).await?;
        ensure!(rung == count, "{count} timers were set, and {rung} fired");
        Ok(rate)
    };
    let mut rows = a_million(round, "a million due timers", side).await?;
    // No CPU is taken to be a two-hundredth of one core.
    let limit = Duration::from_millis(5).into();
    rows.push(Row::new("CPU in a second, with a million waiting", idle.get()).within(limit));
    Ok(rows)
}

async fn rung(runtime: Runtime, keys: u64) -> Result<u64> {
    runtime.warm::<Agent>(0..keys).await?;
    let mut rung = 0;
    for key in 0..keys {
        rung += runtime.entity::<Agent>(key).read(|agent| agent.rung).await?.value;
    }
    runtime.shutdown().await?;
    Ok(rung)
}

/// The CPU time that a second takes, once the store has had up to ten to finish compacting.
async fn idle_cpu(round: &Round) -> Result<Duration> {
    let used_in = async |time: Duration| {
        let before = process::cpu_time()?;
        tokio::time::sleep(time).await;
        anyhow::Ok((process::cpu_time()? - before).div_f64(time.as_secs_f64()))
    };
    for _ in 0..50 {
        if used_in(Duration::from_millis(200)).await? < Duration::from_millis(20) {
            break;
        }
    }
    used_in(round.time()).await
}

pub async fn queue(round: &Round) -> Result<Vec<Row>> {
    let row =
        Row::new("a job, with a million waiting", job_cost(round, round.scaled(1_000_000)).await?);
    Ok(vec![row.against("with a thousand", round.peer(job_cost(round, 1000)).await?).at_most(3.0)])
}

/// The time for each job, when a thousand workers at once claim one and acknowledge it. Between
/// such waves, and off the clock, the queue is filled again.
async fn job_cost(round: &Round, waiting: u64) -> Result<Duration> {
    const WORKERS: u64 = 1000;
    let (folder, waves) = (round.folder(), round.scaled(1000));
    let runtime = builder().open(&folder).await?;
    let queue = runtime.entity::<Queue<Task>>("jobs");
    let enqueue = async |count| {
        let queue = queue.clone();
        let enqueue = move |call| queue.send(Command::Enqueue(Task(reference(call))));
        all_committed(batch(count).progress(count > WORKERS).drive(enqueue).await?)
    };
    let work = async |_| {
        let claim = queue.send(Command::Claim).await?.reply.into_claim().context("no job")?;
        anyhow::Ok(queue.send(Command::Acknowledge(claim.ticket)).await?)
    };
    let (waiting, mut time) = (waiting.max(WORKERS), Duration::ZERO);
    enqueue(waiting).await?;
    for _ in 0..waves {
        let start = Instant::now();
        try_join_all((0..WORKERS).map(work)).await?;
        time += start.elapsed();
        enqueue(WORKERS).await?;
    }
    runtime.shutdown().await?;

    let runtime = builder().open(&folder).await?;
    let left = runtime.entity::<Queue<Task>>("jobs").read(Queue::unfinished).await?;
    let (found, expected) =
        ((left.value as u64, left.version.into()), (waiting, waiting + 3 * waves * WORKERS));
    ensure!(found == expected, "jobs and events: {expected:?} answered, {found:?} stored");
    runtime.shutdown().await?;
    Ok(time.div_f64((waves * WORKERS) as f64))
}
