//! Runs the seeded simulation.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Instant;

use annalist_proof::{orders, workload};
use clap::Parser;

/// Runs the real runtime through faults and crashes on a simulated clock, and checks its promises.
#[derive(Parser)]
struct Options {
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Replay one seed, and print its trace
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// Run each seed twice, and require the same trace
    #[arg(long)]
    twice: bool,
    /// Instead of seeds, run every order of up to this many concurrent calls
    #[arg(long, value_name = "CALLS", exclusive = true)]
    orders: Option<u64>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    options.orders.map_or_else(|| run_seeds(&options), run_orders)
}

fn run_orders(most: u64) -> ExitCode {
    for (calls, entities) in [(orders::ONE, "one entity"), (orders::TWO, "two entities")] {
        match orders::explore(calls, most) {
            Ok(count) => {
                println!("{count} orders of up to {most} calls on {entities}: none failed")
            }
            Err(problem) => {
                println!("{problem}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

fn run_seeds(options: &Options) -> ExitCode {
    let began = Instant::now();
    let (first, count) = options.seed.map_or((options.from, options.seeds), |seed| (seed, 1));
    let (mut tallies, mut failures) = (BTreeMap::<_, u64>::new(), 0);
    for seed in (0..count).map(|offset| first.wrapping_add(offset)) {
        let ran = workload::run(seed);
        if options.seed.is_some() {
            print!(
                "{}",
                ran.as_ref().map_or_else(|failure| &failure.trace, |report| &report.trace)
            );
        }
        match ran {
            Ok(report) if options.twice && workload::run(seed).ok().as_ref() != Some(&report) => {
                println!("seed {seed}: a second run has another trace");
                failures += 1;
            }
            Ok(report) => {
                report
                    .tallies
                    .into_iter()
                    .for_each(|(what, n)| *tallies.entry(what).or_default() += n);
            }
            Err(failure) => {
                println!("{failure}\n  replay it: ./dev simulate --seed {seed}");
                failures += 1;
            }
        }
    }
    tallies.iter().for_each(|(what, count)| println!("{count:>12}  {what}"));
    println!("{count} seeds from {first} in {:.1?}: {failures} failed", began.elapsed());
    ExitCode::from(u8::from(failures > 0))
}
