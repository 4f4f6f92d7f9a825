//! Annalist in a service: with metrics, and beside a flood.

use std::time::Duration;

use annalist::bench::{Call, Keys, Load};
use anyhow::{Result, ensure};
use metrics_exporter_prometheus::PrometheusBuilder;

use super::{Scenario, scenario};
use crate::account::{self, Bank, all_committed, deposit};
use crate::round::Round;
use crate::row::Row;

pub const SCENARIOS: &[Scenario] = &[
    scenario!("metrics", metrics, "1 key with the Prometheus recorder, and without"),
    scenario!("flood", flood, "quiet keys, beside one that has 8,192 callers"),
];

/// A recorder cannot be taken out again, so here the other side runs first.
async fn metrics(round: &Round) -> Result<Vec<Row>> {
    let without = round.peer(account::plain(round, Keys::Hot)).await?;
    let recorder = PrometheusBuilder::new().install_recorder()?;
    let scraped = recorder.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            scraped.run_upkeep();
            scraped.render();
        }
    });
    let run = account::plain(round, Keys::Hot).await?;
    let page = recorder.render();
    let line = page.lines().find(|line| line.contains(r#"outcome="committed""#));
    let counted = line.and_then(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
    ensure!(
        counted == Some(run.committed() + 1),
        "{} were committed:\n{page}",
        run.committed() + 1
    );
    Ok(vec![
        Row::new("1 key, scraped each second", run)
            .against("with no recorder", without)
            .at_least(0.9),
    ])
}

/// There are 16 quiet keys, so that some share the flooded key's partition.
async fn flood(round: &Round) -> Result<Vec<Row>> {
    let mut bank = Bank::open(round, Keys::Uniform(17)).await?;
    let (runtime, flood) = (bank.runtime.clone(), round.timed(Load::closed(8192)));
    let trickle = round.timed(Load::at_rate(1000.0).keys(Keys::Uniform(16)).progress(false));
    let quiet = trickle.drive(move |mut call: Call| {
        call.key += 1;
        deposit(&runtime, call)
    });
    let (quiet, flooded) = tokio::join!(quiet, bank.deposits(&flood, deposit));
    let (quiet, flooded) = (all_committed(quiet?)?, flooded?);
    bank.deposited(quiet.committed());
    bank.check().await?;
    let row = Row::new("the quiet keys' p99", quiet.latency.p99);
    Ok(vec![
        row.against("the flooded key's p50", Some(flooded.latency.p50)).at_most(1.0),
        Row::new("the quiet keys", quiet),
        Row::new("the flooded key", flooded),
    ])
}
