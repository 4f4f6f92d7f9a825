//! The log as an outbox. A service mails a receipt for each deposit, and keeps balances in SQLite.
//! It is run three times, and crashes in the first two, each at the worst moment. No receipt and
//! no deposit is then missing or doubled.

mod balances;
mod mail;

use std::path::Path;
use std::{env, process};

use annalist::{BoxError, Consumer, Recorded, Runtime};
use annalist_examples::account::{Account, Command, Event};
use futures::StreamExt;

use crate::balances::Balances;
use crate::mail::Mail;

const DEPOSITS: u64 = 100;
const OWNERS: [&str; 4] = ["ana", "ben", "cho", "dev"];

fn owner(deposit: u64) -> &'static str {
    OWNERS[deposit as usize % OWNERS.len()]
}

#[tokio::main]
async fn service(folder: &Path, crash: &str) -> Result<(), BoxError> {
    let runtime = Runtime::builder().register::<Account>().open(folder.join("events")).await?;

    // A consumer gets each event at least once, so its effect goes by the event's id.
    let (mail, crashes) = (Mail::open(folder)?, crash == "mail");
    let receipts = Consumer::new("receipts").on(move |it: Recorded<Account>| {
        let mail = mail.clone();
        async move {
            mail.send(&it.id(), &format!("{}: {:?}", it.key, it.event)).await?;
            if crashes && it.event == (Event::Deposited { amount: 40 }) {
                println!("crashing: a receipt is sent, and the consumer has not said so");
                process::abort();
            }
            Ok(())
        }
    });
    let receipts = runtime.consume(receipts).await?;

    // Each run sends them all, as a client would that does not know which went through.
    for amount in 1..=DEPOSITS {
        let deposit = runtime.entity::<Account>(owner(amount)).send(Command::Deposit { amount });
        deposit.idempotency_key(format!("deposit-{amount}")).await?;
    }
    let head = runtime.position();
    receipts.wait_for(head).await?;

    // A database that stores the position together with the rows gets each event exactly once.
    let mut balances = Balances::open(folder)?;
    println!("SQLite goes on after event {}", balances.position()?.index());
    let mut batches = runtime.events::<Account>(balances.position()?).ready_chunks(16);
    // A real service would loop until the stream ends.
    while balances.position()? < head {
        let batch = batches.next().await.ok_or("the runtime has shut down")?;
        let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
        tokio::task::block_in_place(|| {
            let transaction = balances.stage(&batch)?;
            if crash == "sqlite" && batch.iter().any(|it| it.position.index() == 70) {
                println!("crashing: balances are changed, and their transaction is still open");
                process::abort();
            }
            Ok::<_, BoxError>(transaction.commit()?)
        })?;
    }
    Ok(runtime.shutdown().await?)
}

fn main() -> Result<(), BoxError> {
    if let (Some(folder), Ok(crash)) = (env::var_os("OUTBOX_FOLDER"), env::var("OUTBOX_CRASH")) {
        return service(folder.as_ref(), &crash);
    }
    let folder = tempfile::tempdir()?;
    for crash in ["mail", "sqlite", "never"] {
        let mut service = process::Command::new(env::current_exe()?);
        service.env("OUTBOX_FOLDER", folder.path()).env("OUTBOX_CRASH", crash).current_dir(&folder);
        // A process that aborts has no exit code.
        assert_eq!(service.status()?.code(), (crash == "never").then_some(0));
    }

    let (requests, mut receipts) = Mail::open(folder.path())?.audit()?;
    let receipt = |amount| format!("{}: {:?}", owner(amount), Event::Deposited { amount });
    let mut expected = Vec::from_iter((1..=DEPOSITS).map(receipt));
    receipts.sort();
    expected.sort();
    assert_eq!(receipts, expected);
    assert!(requests > DEPOSITS, "the crash made no event come again");
    println!("{requests} requests made {} receipts, one for each deposit", receipts.len());

    let balances = Balances::open(folder.path())?;
    for name in OWNERS {
        let deposited: u64 = (1..=DEPOSITS).filter(|amount| owner(*amount) == name).sum();
        assert_eq!(balances.of(name)?, i64::try_from(deposited)?);
    }
    println!("every balance in SQLite is the sum of its deposits");
    Ok(())
}
