//! What happened in the stored fixture.

use std::path::Path;
use std::time::Duration;

use annalist::{BoxError, Consumer, Recorded, TestClock};

use super::kinds::{Command::*, Gauge, Wallet, activity, builder, start};

/// Makes a store that has one of everything, and leaves a log of 18 entries.
pub async fn write(folder: &Path) -> Result<(), BoxError> {
    let runtime = builder(&TestClock::at(start())).snapshot_every(4).open(folder).await?;
    let [ann, bob, gone, going] =
        ["ann", "bob", "gone", "going"].map(|key| runtime.entity::<Wallet>(key));

    // These are purged, so they lie in the tables and the index, with gaps between them.
    ann.send(Deposit { amount: 100 }).metadata("user", "u-1").idempotency_key("first").await?;
    for amount in 1..=3 {
        ann.send(Deposit { amount }).await?;
    }
    gone.send(Deposit { amount: 9 }).await?;
    gone.erase().await?;
    let gauge = runtime.entity::<Gauge>(("hall:a", 7));
    for number in 1..=6 {
        gauge.send(number).await?;
    }
    gauge.trim().await?;
    runtime.purge().await?;

    ann.send(Withdraw { amount: 6 }).await?;
    ann.send(Withdraw { amount: 500 }).idempotency_key("refused").await.expect_err("it is short");
    // Large enough for its commit to be compressed.
    bob.send(Deposit { amount: 20 }).metadata("note", "ab".repeat(1500)).await?;
    bob.send(Deposit { amount: 30 }).await?;
    going.send(Deposit { amount: 9 }).await?;
    going.erase().await?;
    ann.send(DepositInAnHour { amount: 7 }).await?;
    bob.send(Pay { till: 1, amount: 15 }).await?;
    while runtime.parked(1).await?.is_empty() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }

    let mailer = Consumer::new("mailer").attempts(1).on(|event: Recorded<Wallet>| async move {
        let bounces = event.key == "bob" && event.version == 2.into();
        if bounces { Err("no such address".into()) } else { Ok(()) }
    });
    let (mailer, view) = (runtime.consume(mailer).await?, runtime.view(activity()).await?);
    mailer.wait_for(runtime.position()).await?;
    view.wait_for(runtime.position()).await?;
    mailer.stop().await?;

    // The consumer is one event behind.
    view.wait_for(ann.send(Deposit { amount: 50 }).await?.position).await?;
    Ok(runtime.shutdown().await?)
}
