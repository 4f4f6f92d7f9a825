//! The loop of a job queue's worker.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use tokio::time::{Instant, sleep, timeout_at};

use super::queue::{Claim, Command, Job, Queue, Refusal, Ticket};
use crate::{Error, Fault, Handle, Outcome, clock};

/// How soon a call that failed for a passing reason is made again.
const RETRY: Duration = Duration::from_millis(100);
/// The most characters of a failure that the queue keeps.
const REASON: usize = 1000;

/// Claims jobs and runs them, one at a time, until `stop` resolves or the runtime closes. A job
/// under way at the stop is finished first. Run several of these for several jobs at a time.
///
/// It sends heartbeats while `run` awaits, and drops `run`'s future if the claim is lost. `Ok`
/// acknowledges the job; an error or a panic fails it. A job can run again after it has had its
/// effect, so make that safe, by its ticket's id and its queue's name.
///
/// # Errors
/// Only those that waiting cannot mend, such as a kind that is not registered.
///
/// # Cancel safety
/// Dropping it is like a crash: its job is handed out again when the claim ends.
pub async fn work<J: Job, Run: Future<Output = Result<(), E>>, E: Display>(
    queue: Handle<Queue<J>>,
    stop: impl Future<Output = ()>,
    mut run: impl FnMut(Claim<J>) -> Run,
) -> Result<(), Error<Refusal>> {
    let mut stop = pin!(stop);
    loop {
        let due = tokio::select! {
            biased;
            () = &mut stop => return Ok(()),
            due = until_due(&queue) => due,
        };
        let worked = async {
            due?;
            let Some((claim, asked)) = claim(&queue).await? else { return Ok(()) };
            let ticket = claim.ticket;
            let running = AssertUnwindSafe(async { run(claim).await.map_err(|e| e.to_string()) });
            let ended = tokio::select! {
                biased;
                () = keep_claim(&queue, ticket, asked) => return Ok(()),
                ended = running.catch_unwind() => ended,
            };
            report(&queue, ticket, ended.unwrap_or_else(|it| Err(Fault::panic(it).to_string())))
                .await
        };
        match worked.await {
            Ok(()) | Err(Error::Rejected { reason: Refusal::Idle | Refusal::StaleClaim, .. }) => {}
            Err(Error::Closed) => return Ok(()),
            Err(error) if error.is_transient() => sleep(RETRY).await,
            Err(error) => return Err(error),
        }
    }
}

/// Waits, without polling, until a job can be claimed.
async fn until_due<J: Job>(queue: &Handle<Queue<J>>) -> Result<(), Error> {
    let clock = &queue.runtime.core().env.clock;
    let mut due = queue.read(Queue::next_due).await?.value;
    loop {
        let sooner = queue.wait_until(move |queue| {
            queue.next_due().filter(|next| due.is_none_or(|due| *next < due))
        });
        let alarm = OptionFuture::from(due.map(|due| clock.sleep_until(clock::micros(due))));
        tokio::select! {
            biased;
            Some(()) = alarm => return Ok(()),
            sooner = sooner => match sooner {
                Err(Error::TimedOut { .. }) => {}
                sooner => due = Some(sooner?.value),
            },
        }
    }
}

/// Claims a job, and says since when at the earliest the claim runs. A claim that was stored but not
/// answered would spend an attempt on a job that never ran, so it is asked for again by its key.
async fn claim<J: Job>(
    queue: &Handle<Queue<J>>,
) -> Result<Option<(Claim<J>, Instant)>, Error<Refusal>> {
    // These numbers are never used twice in one store.
    let key = format!("annalist-claim-{}", queue.runtime.core().armings.fetch_add(1, Relaxed));
    let mut in_doubt_until = Instant::now();
    let (answer, mut asked) = loop {
        let asked = Instant::now();
        match queue.send(Command::Claim).idempotency_key(&key).await {
            Ok(answer) => break (answer, asked),
            Err(error) if error.outcome() == Outcome::Unknown && error.is_transient() => {
                in_doubt_until = Instant::now() + J::CLAIM_FOR;
            }
            Err(error) if error.is_transient() && Instant::now() < in_doubt_until => {}
            Err(error) => return Err(error),
        }
        sleep(RETRY).await;
    };
    let Some(claim) = answer.reply.into_claim() else { return Ok(None) };
    // Only the queue knows how much is left of a claim that came late.
    if answer.replayed || asked.elapsed() > J::CLAIM_FOR / 3 {
        let renewed = persist(queue, Command::Heartbeat(claim.ticket));
        let Ok(renewed) = tokio::time::timeout(J::CLAIM_FOR, renewed).await else {
            return Ok(None);
        };
        asked = renewed?;
    }
    Ok(Some((claim, asked)))
}

/// Sends heartbeats, and returns once the claim is lost or may be.
async fn keep_claim<J: Job>(queue: &Handle<Queue<J>>, ticket: Ticket, mut renewed: Instant) {
    loop {
        let beat = async {
            tokio::time::sleep_until(renewed + J::CLAIM_FOR / 3).await;
            persist(queue, Command::Heartbeat(ticket)).await
        };
        let Ok(Ok(asked)) = timeout_at(renewed + J::CLAIM_FOR, beat).await else { return };
        renewed = asked;
    }
}

async fn report<J: Job>(
    queue: &Handle<Queue<J>>,
    ticket: Ticket,
    ended: Result<(), String>,
) -> Result<(), Error<Refusal>> {
    let command = match ended {
        Ok(()) => Command::Acknowledge(ticket),
        Err(reason) => Command::Fail { ticket, reason: reason.chars().take(REASON).collect() },
    };
    // By then the claim has ended, and the queue hands the job out again.
    tokio::time::timeout(J::CLAIM_FOR, persist(queue, command))
        .await
        .map_or(Ok(()), |it| it.map(drop))
}

/// Repeats a command through passing trouble. A ticket makes that safe without a receipt.
/// Returns when the call that got through was made.
async fn persist<J: Job>(
    queue: &Handle<Queue<J>>,
    command: Command<J>,
) -> Result<Instant, Error<Refusal>> {
    loop {
        let asked = Instant::now();
        match queue.send(command.clone()).await {
            Err(error) if error.is_transient() => sleep(RETRY).await,
            answer => return answer.map(|_| asked),
        }
    }
}
