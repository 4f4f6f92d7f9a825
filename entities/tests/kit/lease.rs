use std::time::Duration;

use annalist_entities::kit::Token;
use annalist_entities::kit::lease::{Command, Event, Grant, Lease, Refusal};
use annalist_entities::testing::Scenario;

const TERM: Duration = Duration::from_secs(10);

fn acquire(holder: &str) -> Command {
    Command::Acquire { holder: holder.into(), term: TERM }
}

fn held() -> (Scenario<Lease>, Grant) {
    let mut lease = Scenario::<Lease>::new("leader");
    let grant = lease.when(acquire("a")).into_result().unwrap();
    (lease, grant)
}

#[test]
fn it_has_one_holder_until_it_is_released() {
    let (mut lease, Grant { holder, token, expires, .. }) = held();
    lease.when(acquire("b")).then_rejected(Refusal::Held { holder, expires });
    lease.when(Command::Guard { token }).then_events([]);
    lease.when(Command::Release { token }).then_events([Event::Released]);
    assert_eq!(lease.timer("expiry"), None);
    assert!(lease.when(acquire("b")).into_result().unwrap().token > token);
    lease.when(Command::Release { token }).then_rejected(Refusal::Fenced);
}

#[test]
fn renewing_keeps_the_token_and_puts_off_the_expiry() {
    let (mut lease, Grant { token, .. }) = held();
    lease.advance(TERM / 2);
    let renewed = lease.when(Command::Renew { token, term: TERM }).into_result().unwrap();
    assert_eq!((renewed.token, renewed.expires), (token, lease.now() + TERM));
    assert!(lease.advance(TERM / 2).is_empty());
    lease.advance(TERM / 2).remove(0).then_events([Event::Expired]);
    assert_eq!(lease.state().grant(), None);
}

#[test]
fn the_term_ends_on_time_even_if_its_timer_is_late() {
    let (_, grant) = held();
    let token = grant.token;
    // Given events set no timer.
    let mut lease = Scenario::<Lease>::new("leader").given([Event::Acquired(grant)]);
    assert!(lease.advance(TERM).is_empty());
    lease.when(Command::Guard { token }).then_rejected(Refusal::Fenced);
    lease.when(Command::Renew { token, term: TERM }).then_rejected(Refusal::Fenced);
    assert!(lease.when(acquire("b")).into_result().unwrap().token > token);
}

#[test]
fn a_term_must_be_usable() {
    for term in [Duration::ZERO, Duration::MAX] {
        let acquire = Command::Acquire { holder: "a".into(), term };
        Scenario::<Lease>::new("leader").when(acquire).then_rejected(Refusal::BadTerm);
    }
}

#[test]
fn a_token_sorts_alike_as_a_number_and_as_text() {
    let tokens = [9, 10, 16, u64::MAX.into(), 1 << 64, u128::MAX].map(Token::from);
    assert!(tokens.is_sorted() && tokens.map(String::from).is_sorted());
    assert!(tokens.iter().all(|token| token.to_string().parse() == Ok(*token)));
    assert!(["", "17", &"g".repeat(32)].iter().all(|text| text.parse::<Token>().is_err()));
}
