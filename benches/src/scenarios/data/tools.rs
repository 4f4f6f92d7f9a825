//! Opening a store, and the `annalist` command on it, at two sizes.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use crate::account::{Bank, builder};
use crate::process;
use crate::round::Round;
use crate::row::Row;

const COMMANDS: [&str; 4] = ["info", "verify", "export", "backup"];

struct Costs {
    open: Duration,
    commands: Vec<Ran>,
}

struct Ran {
    time: Duration,
    peak: u64,
    lines: u64,
}

pub async fn run(round: &Round) -> Result<Vec<Row>> {
    let events = round.scaled(1_000_000);
    let (small, large) = (costs(round, events).await?, costs(round, 10 * events).await?);
    let linear = |what: &str, large: Duration, small: Duration| {
        let row = Row::new(format!("{what}, 10 million events"), large);
        row.against("1 million", Some(small)).at_most(10.0)
    };
    let mut rows = vec![linear("opening a runtime", large.open, small.open)];
    for ((command, large), small) in COMMANDS.iter().zip(large.commands).zip(small.commands) {
        rows.push(linear(&format!("annalist {command}"), large.time, small.time));
        rows.push(Row::level("its peak memory", large.peak, "1 million", small.peak));
    }
    Ok(rows)
}

async fn costs(round: &Round, events: u64) -> Result<Costs> {
    let program = program()?;
    let mut bank = Bank::filled(round, builder(), round.scaled(10_000), events).await?;
    bank.runtime.shutdown().await?;
    let (backups, mut commands) = (round.folder(), Vec::new());
    for command in COMMANDS {
        let to = (command == "backup").then_some(&backups);
        let ran = watch(Command::new(&program).arg(command).arg(&bank.folder).args(to))?;
        ensure!(command != "export" || ran.lines == events, "export gave {} lines", ran.lines);
        commands.push(ran);
    }

    let start = Instant::now();
    bank.runtime = builder().open(&bank.folder).await?;
    let open = start.elapsed();

    // The store that is checked is the one that the backup gives.
    let restored = round.folder();
    watch(Command::new(&program).arg("restore").args([&restored, &backups]))?;
    bank.runtime.shutdown().await?;
    [&bank.folder, &backups].into_iter().try_for_each(fs::remove_dir_all)?;
    Bank { folder: restored, ..bank }.check().await?;
    Ok(Costs { open, commands })
}

/// The command that was built with the same profile as this program.
fn program() -> Result<PathBuf> {
    Some(env::current_exe()?.with_file_name("annalist"))
        .filter(|path| Path::exists(path))
        .context("build the command first: ./dev cargo build --release --package annalist-cli")
}

/// Runs a command to its successful end.
fn watch(command: &mut Command) -> Result<Ran> {
    let start = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let mut output = BufReader::with_capacity(1 << 16, child.stdout.take().context("no output")?);
    let lines = thread::spawn(move || {
        std::iter::from_fn(|| output.skip_until(b'\n').ok().filter(|bytes| *bytes > 0)).count()
    });
    let mut peak = 0;
    let status = loop {
        // A process that has ended has no peak to read.
        peak = process::peak_of(child.id()).unwrap_or(peak);
        match child.try_wait()? {
            Some(status) => break status,
            None => thread::sleep(Duration::from_millis(1)),
        }
    };
    let time = start.elapsed();
    ensure!(status.success() && peak > 0, "{command:?} ended with {status}, and {peak} bytes");
    Ok(Ran { time, peak, lines: lines.join().expect("counting does not panic") as u64 })
}
