use std::time::Duration;

use annalist_entities::codec;
use annalist_entities::kit::queue::{Claim, Command, Job, JobId, Queue, Refusal, Reply};
use annalist_entities::testing::Scenario;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Mail(String);

impl Job for Mail {
    const KIND: &'static str = "mail";
    const ATTEMPTS: u32 = 3;
    const CAPACITY: usize = 3;
    const CAPACITY_BYTES: usize = 1000;
}

type Mails = Scenario<Queue<Mail>>;

fn queue_of(jobs: &[&str]) -> Mails {
    let mut queue = Mails::new("outbox");
    for job in jobs {
        queue.when(Command::Enqueue(Mail(job.to_string()))).into_result().unwrap();
    }
    queue
}

fn dead(queue: &Mails) -> JobId {
    *queue.state().dead_letters().keys().next().unwrap()
}

fn claim(queue: &mut Mails) -> Claim<Mail> {
    queue.when(Command::Claim).into_result().unwrap().into_claim().unwrap()
}

#[test]
fn jobs_are_claimed_in_order_and_each_by_one_worker() {
    let mut queue = queue_of(&["a", "b"]);
    let claims = [claim(&mut queue), claim(&mut queue)];
    assert_eq!(claims.each_ref().map(|claim| &*claim.job.0), ["a", "b"]);
    queue.when(Command::Claim).then_rejected(Refusal::Idle);
    for Claim { ticket, .. } in claims {
        queue.when(Command::Acknowledge(ticket)).then_reply(Reply::Done);
        queue.when(Command::Acknowledge(ticket)).then_rejected(Refusal::StaleClaim);
    }
    assert_eq!((queue.state().unfinished(), queue.state().next_due()), (0, None));
}

#[test]
fn a_stale_claim_can_do_nothing_before_or_after_the_next_one() {
    let mut queue = queue_of(&["a", "b"]);
    let ticket = claim(&mut queue).ticket;
    queue.advance(Mail::CLAIM_FOR);
    queue.when(Command::Acknowledge(ticket)).then_rejected(Refusal::StaleClaim);
    let second = claim(&mut queue);
    assert_eq!((second.ticket.id, second.attempt), (ticket.id, 2));
    assert!(second.ticket.token > ticket.token);
    let fail = Command::Fail { ticket, reason: "late".into() };
    for late in [Command::Acknowledge(ticket), Command::Heartbeat(ticket), fail] {
        queue.when(late).then_rejected(Refusal::StaleClaim);
    }
}

#[test]
fn a_heartbeat_keeps_the_claim() {
    let mut queue = queue_of(&["a"]);
    let ticket = claim(&mut queue).ticket;
    for _ in 0..4 {
        queue.advance(Mail::CLAIM_FOR / 2);
        queue.when(Command::Claim).then_rejected(Refusal::Idle);
        queue.when(Command::Heartbeat(ticket)).then_reply(Reply::Done);
    }
}

#[test]
fn a_failing_job_backs_off_dies_and_can_be_revived() {
    let mut queue = queue_of(&["a"]);
    for pause in [1, 2, 1000] {
        let ticket = claim(&mut queue).ticket;
        queue.when(Command::Fail { ticket, reason: "bounced".into() }).then_reply(Reply::Done);
        queue.when(Command::Acknowledge(ticket)).then_rejected(Refusal::StaleClaim);
        queue.advance(Duration::from_millis(pause * 1000 - 1));
        queue.when(Command::Claim).then_rejected(Refusal::Idle);
        queue.advance(Duration::from_millis(1));
    }
    let id = dead(&queue);
    assert_eq!(queue.state().dead_letters()[&id].reason, "bounced");
    queue.when(Command::Revive(id)).then_reply(Reply::Done);
    queue.when(Command::Discard(id)).then_rejected(Refusal::NotDead);
    assert_eq!(claim(&mut queue).attempt, 1);
}

#[test]
fn a_job_that_kills_every_worker_becomes_a_dead_letter() {
    let mut queue = queue_of(&["poison", "b"]);
    for _ in 0..Mail::ATTEMPTS {
        assert_eq!(claim(&mut queue).job.0, "poison");
        queue.advance(Mail::CLAIM_FOR);
    }
    assert_eq!(claim(&mut queue).job.0, "b");

    let snapshot = codec::to_vec(queue.state(), usize::MAX).unwrap();
    assert_eq!(&codec::decode::<Queue<Mail>>(&snapshot).unwrap(), queue.state());
    queue.when(Command::Discard(dead(&queue))).then_reply(Reply::Done);
    assert!(queue.state().dead_letters().is_empty());
}

#[test]
fn it_refuses_what_is_past_its_limits() {
    let enqueue = |bytes| Command::Enqueue(Mail("x".repeat(bytes)));
    queue_of(&["a", "b", "c"]).when(enqueue(1)).then_rejected(Refusal::Full);
    queue_of(&[]).when(enqueue(Mail::MAX_BYTES)).then_rejected(Refusal::TooLarge);
}

#[test]
fn bytes_count_until_a_job_is_acknowledged_or_discarded() {
    let large = "x".repeat(600);
    let enqueue = || Command::Enqueue(Mail(large.clone()));
    let mut queue = queue_of(&[&large, "keeps the queue from being empty"]);
    let (first, _) = (claim(&mut queue).ticket, claim(&mut queue));
    queue.when(enqueue()).then_rejected(Refusal::Full);
    queue.when(Command::Acknowledge(first)).then_reply(Reply::Done);
    queue.when(enqueue()).into_result().unwrap();

    while queue.state().unfinished() > 0 {
        queue.when(Command::Claim).into_result().unwrap();
        if queue.state().next_due() > Some(queue.now()) {
            queue.advance(Mail::CLAIM_FOR);
        }
    }
    queue.when(enqueue()).then_rejected(Refusal::Full);
    let id = *queue.state().dead_letters().keys().last().unwrap();
    queue.when(Command::Discard(id)).then_reply(Reply::Done);
    queue.when(enqueue()).into_result().unwrap();
}
