//! Kills a real process at random moments.

use std::process::ExitCode;

use annalist::BoxError;
use annalist_proof::torture;
use clap::Parser;

/// Kills a ledger on RocksDB during start-up, work and backups, cuts its power and fails its syncs.
/// Nothing answered may be lost, nothing may happen twice, and the total must be kept.
#[derive(Parser)]
struct Options {
    /// How many times to kill it
    #[arg(long, default_value_t = 100)]
    kills: u64,
    /// Decides the moments and the faults
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Be the ledger: its folder, its first order, and the order to retry around
    #[arg(long, hide = true, num_args = 3)]
    child: Vec<String>,
}

fn run(options: Options) -> Result<(), BoxError> {
    if let [root, first, retry] = &options.child[..] {
        let ledger = torture::child(root.as_ref(), first.parse()?, retry.parse()?);
        return tokio::runtime::Runtime::new()?.block_on(ledger);
    }
    let tallies = torture::run(&std::env::current_exe()?, options.kills, options.seed)?;
    tallies.iter().for_each(|(what, count)| println!("{count:>12}  {what}"));
    println!(
        "{} kills: nothing was lost, nothing happened twice, and the total was kept",
        options.kills
    );
    Ok(())
}

fn main() -> ExitCode {
    let failed =
        run(Options::parse()).inspect_err(|problem| eprintln!("torture: {problem}")).is_err();
    ExitCode::from(u8::from(failed))
}
