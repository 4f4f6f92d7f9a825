//! Annalist in a service: behind HTTP, with metrics, and beside a flood.

use std::time::Duration;

use annalist::bench::{Call, Keys, Load};
use annalist::http::Routes;
use anyhow::{Context, Result, ensure};
use axum::routing::post;
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::{Scenario, scenario};
use crate::account::{self, Account, Bank, Command, all_committed, deposit, name};
use crate::round::Round;
use crate::row::{Figure, Row};

pub const SCENARIOS: &[Scenario] = &[
    scenario!("http", http, "wrk posts to one key, beside a route that echoes"),
    scenario!("metrics", metrics, "1 key with the Prometheus recorder, and without"),
    scenario!("flood", flood, "quiet keys, beside one that has 8,192 callers"),
];

const CONNECTIONS: u64 = 256;

const WRK_SCRIPT: &str = r#"
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = '{"Deposit":{"amount":1,"reference":11400714819323198485}}'

function done(run, latency)
  local e = run.errors
  io.write(string.format("\n[%d,%d,%d,%d,%d]", run.requests, run.duration,
    latency:percentile(50), latency:percentile(99),
    e.connect + e.read + e.write + e.status + e.timeout))
end
"#;

async fn http(round: &Round) -> Result<Vec<Row>> {
    let mut bank = Bank::open(round, Keys::Hot).await?;
    let (ours, answered) =
        serve(round, Routes::<Account>::new(&bank.runtime).into_router()).await?;
    // Each of wrk's two runs hangs up on one request for each connection, which may be committed.
    let balance = bank.runtime.entity::<Account>(name(0)).read(|it| it.balance).await?.value;
    let committed = (balance - bank.balance) as u64;
    let possible = answered..=answered + 2 * CONNECTIONS;
    ensure!(possible.contains(&committed), "{answered} were answered, and {committed} committed");
    bank.deposited(committed);
    bank.check().await?;

    let echo = Router::new().route("/{key}", post(async |command: Json<Command>| command));
    let echo = round.peer(serve(round, echo)).await?.map(|(rate, _)| rate);
    let row = Row::new("POST to 1 key, 256 connections", ours);
    Ok(vec![row.against("a route that echoes the JSON", echo).at_least(0.7)])
}

/// Serves on loopback while wrk warms up and then measures. Returns all that it got answered too.
async fn serve(round: &Round, routes: Router) -> Result<(Figure, u64)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/account/{}", listener.local_addr()?, name(0));
    let (stop, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, Router::new().nest("/account", routes));
    let server =
        tokio::spawn(server.with_graceful_shutdown(async { _ = stopped.await }).into_future());
    let (_, warm_up) = wrk(round, &url, round.time() / 4).await?;
    let (rate, answered) = wrk(round, &url, round.time()).await?;
    drop(stop);
    server.await??;
    Ok((rate, warm_up + answered))
}

async fn wrk(round: &Round, url: &str, time: Duration) -> Result<(Figure, u64)> {
    let script = round.folder().with_extension("lua");
    std::fs::write(&script, WRK_SCRIPT)?;
    let mut wrk = tokio::process::Command::new("wrk");
    wrk.args(["--threads=1", "--timeout=30", &format!("--connections={CONNECTIONS}")]);
    wrk.arg(format!("--duration={}", time.as_secs_f64().ceil()))
        .arg("--script")
        .arg(script)
        .arg(url);
    let output = wrk.output().await.context("cannot run wrk")?;
    ensure!(output.status.success(), "wrk failed: {}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout)?;
    let [answered, time, p50, p99, errors]: [u64; 5] =
        serde_json::from_str(text.lines().last().unwrap_or_default())?;
    ensure!(errors == 0 && answered > 0, "requests failed:\n{text}");
    let [time, p50, p99] = [time, p50, p99].map(Duration::from_micros);
    Ok((Figure::rate(answered, time).with_latency(p50, p99), answered))
}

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
