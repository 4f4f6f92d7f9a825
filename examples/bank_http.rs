//! The account of `bank.rs` as a service, with Prometheus metrics and the status page.
//!
//! ```text
//! bank_http --listen 127.0.0.1:8080 --data bank-data
//! curl localhost:8080/account/alice --json '{"Deposit": {"amount": 100}}'
//! ```
//!
//! It authorizes no one, so keep it on loopback.

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use annalist::Runtime;
use annalist::http::{Routes, status_page};
use annalist_examples::account::Account;
use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use clap::Parser;
use futures::FutureExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

/// How long a shutdown waits for clients that neither finish nor leave.
const GRACE: Duration = Duration::from_secs(5);

/// Serves accounts under /account, with /metrics and /status.
#[derive(Parser)]
#[command(name = "bank_http")]
struct Args {
    /// The address to listen on. Port 0 takes a free one.
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// The store's folder.
    #[arg(long)]
    data: PathBuf,
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let served = serve(Args::parse()).await.inspect_err(|error| eprintln!("bank_http: {error}"));
    if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn serve(Args { listen, data }: Args) -> Result<(), Box<dyn Error>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let stop = stop.shared();
    let listener = TcpListener::bind(listen).await.map_err(|error| format!("{listen}: {error}"))?;

    // The runtime registers its metrics as it opens, so the recorder comes first.
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        // Timings would otherwise pile up until someone scrapes them.
        loop {
            sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    let runtime = Runtime::builder().register::<Account>().open(data).await?;

    let accounts = Routes::<Account>::new(&runtime).streams_until(stop.clone());
    let app = Router::new()
        .nest("/account", accounts.into_router())
        .route("/metrics", get(async move || metrics.render()))
        .merge(status_page(&runtime, "/status"));

    println!("listening on http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    // The server stops first, so that the requests under way still have a runtime.
    tokio::select! {
        served = axum::serve(listener, app).with_graceful_shutdown(stop.clone()) => served?,
        () = stop.then(|()| sleep(GRACE)) => tracing::warn!("some clients were still connected"),
    }
    Ok(runtime.shutdown().await?)
}
