//! A flash sale. Holds on seats expire, and a payment that comes too late is refunded, with a
//! restart in the middle of it all.

mod purchase;
mod show;

use std::time::SystemTime;

use annalist::{Outcome, Runtime, TestClock};
use annalist_examples::account::{self, Account};

use crate::purchase::{PRICE, Purchase, Stage};
use crate::show::{HOLD, SEATS, Show};

const SHOW: &str = "premiere";
const FANS: usize = 200;

type Done<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// All ask for a seat at once. Returns those who got a hold, and the rest.
async fn rush(runtime: &Runtime, fans: Vec<String>) -> (Vec<String>, Vec<String>) {
    let show = runtime.entity::<Show>(SHOW);
    let holds = fans.iter().map(|fan| show.send(show::Command::Hold(fan.clone())));
    let mut answers = runtime.fan_out(holds).await.branches.into_iter();
    fans.into_iter().partition(|_| answers.next().unwrap().outcome() == Outcome::Committed)
}

async fn start_buying(runtime: &Runtime, fans: &[String], funds: u64) -> Done {
    for fan in fans {
        runtime.entity::<Account>(fan).send(account::Command::Deposit { amount: funds }).await?;
        runtime.entity::<Purchase>((SHOW, fan.as_str())).send(Stage::Charging).await?;
    }
    Ok(())
}

/// Waits until each fan's purchase has this end, and checks what the fan has left.
async fn expect(runtime: &Runtime, fans: &[String], end: Stage, left: u64) -> Done {
    for fan in fans {
        let purchase = runtime.entity::<Purchase>((SHOW, fan.as_str()));
        purchase.wait_until(move |it| it.stage.filter(|stage| *stage == end)).await?;
        assert_eq!(runtime.entity::<Account>(fan).read(|it| it.balance).await?.value, left);
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Done {
    let (folder, clock) = (tempfile::tempdir()?, TestClock::at(SystemTime::now()));
    let open = || {
        let kinds = Runtime::builder().register::<Show>().register::<Purchase>();
        kinds.register::<Account>().clock(clock.clone()).open(folder.path())
    };
    let runtime = open().await?;
    let (holders, waiting) = rush(&runtime, (0..FANS).map(|n| format!("fan-{n}")).collect()).await;
    let (prompt, broke, slow) = (&holders[..10], &holders[10..20], &holders[20..]);
    assert_eq!(holders.len(), SEATS);

    // The sagas that are under way, and the holds' timers, outlive the runtime.
    start_buying(&runtime, broke, PRICE - 1).await?;
    start_buying(&runtime, prompt, PRICE).await?;
    runtime.shutdown().await?;
    let runtime = open().await?;
    expect(&runtime, prompt, Stage::Seated, 0).await?;
    expect(&runtime, broke, Stage::Declined, PRICE - 1).await?;

    // The slow fans' holds expire, and others get those seats.
    let show = runtime.entity::<Show>(SHOW);
    clock.advance(HOLD);
    show.wait_until(|show| show.held.is_empty().then_some(())).await?;
    let (lucky, _) = rush(&runtime, waiting).await;
    start_buying(&runtime, slow, PRICE).await?;
    start_buying(&runtime, &lucky, PRICE).await?;
    expect(&runtime, slow, Stage::Refunded, PRICE).await?;
    expect(&runtime, &lucky, Stage::Seated, 0).await?;

    let sold = show.read(|show| show.sold.clone()).await?.value;
    assert_eq!(sold, prompt.iter().chain(&lucky).cloned().collect());
    assert_eq!(sold.len(), SEATS);
    let (declined, refunded) = (broke.len(), slow.len());
    println!("{FANS} fans, {SEATS} seats sold, {declined} declined, {refunded} refunded");
    Ok(runtime.shutdown().await?)
}

#[test]
fn no_seat_is_sold_twice_and_no_one_pays_for_nothing() {
    main().unwrap();
}
