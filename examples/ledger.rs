//! Transfers that all pay one fee account. Each is one atomic command, and is sent twice, as a
//! client that missed its answer would.

use annalist::{AnyRejection, Error, Runtime};
use annalist_examples::account::{Account, Command, Refusal};
use futures::future::try_join_all;

const CUSTOMERS: u64 = 20;
const OPENING: u64 = 500;
const FEE: u64 = 1;
const CALLERS: u64 = 50;
const TRANSFERS_EACH: u64 = 20;

type Failure = Box<dyn std::error::Error + Send + Sync>;

fn customer(number: u64) -> String {
    format!("customer-{}", number % CUSTOMERS)
}

/// False if the payer cannot afford it.
async fn transfer(runtime: &Runtime, id: u64) -> Result<bool, Error<AnyRejection>> {
    let account = |key: String| runtime.entity::<Account>(key);
    let (payer, payee, amount) = (customer(id), customer(id * 7 / 3), 1 + id * 31 % 200);
    let transfer = runtime.atomic((
        account(payer).send(Command::Withdraw { amount: amount + FEE }),
        account(payee).send(Command::Deposit { amount }),
        account("fees".into()).send(Command::Deposit { amount: FEE }),
    ));
    match transfer.idempotency_key(format!("transfer-{id}")).await {
        Ok(_) => Ok(true),
        Err(Error::Rejected { reason, .. }) if reason.get() == Some(&Refusal::Overdrawn) => {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

/// How many of its transfers were paid.
async fn caller(runtime: Runtime, caller: u64) -> Result<u64, Failure> {
    let mut paid = 0;
    for id in (0..TRANSFERS_EACH).map(|n| caller * TRANSFERS_EACH + n) {
        let answer = transfer(&runtime, id).await?;
        assert_eq!(transfer(&runtime, id).await?, answer, "a retry gets the first answer");
        paid += u64::from(answer);
    }
    Ok(paid)
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let folder = tempfile::tempdir()?;
    let open = || Runtime::builder().register::<Account>().open(folder.path());
    let runtime = open().await?;
    let openings = (0..CUSTOMERS)
        .map(|n| runtime.entity::<Account>(customer(n)).send(Command::Deposit { amount: OPENING }));
    assert!(runtime.fan_out(openings).await.met);

    let callers = (0..CALLERS).map(|n| tokio::spawn(caller(runtime.clone(), n)));
    let paid: u64 = try_join_all(callers).await?.into_iter().sum::<Result<_, _>>()?;
    runtime.shutdown().await?;

    // The audit reads what is on disk.
    let runtime = open().await?;
    let balance = |key: String| runtime.entity::<Account>(key).read(|account| account.balance);
    let fees = balance("fees".into()).await?.value;
    let mut total = fees;
    for number in 0..CUSTOMERS {
        total += balance(customer(number)).await?.value;
    }
    let refused = CALLERS * TRANSFERS_EACH - paid;
    assert!(paid > 0 && refused > 0);
    assert_eq!((total, fees), (CUSTOMERS * OPENING, paid * FEE));
    println!(
        "{paid} transfers paid {fees} in fees, {refused} were refused, and {total} is still there"
    );
    Ok(runtime.shutdown().await?)
}

#[test]
fn the_books_balance() {
    main().unwrap();
}
