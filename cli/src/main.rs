//! The `annalist` command. It uses only the library's public API, and none of a service's types.

mod args;
mod bench;
mod events;
mod failure;
mod folder;
mod output;
mod overview;
mod progress;
mod safe;
mod source;
mod table;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::args::{Args, Command};
use crate::failure::Failure;
use crate::output::Output;

fn main() -> ExitCode {
    let Args { command, json } = Args::parse();
    let mut out = Output::new(json);
    let ran = run(command, &mut out);
    match ran.and(out.flush()) {
        Ok(()) | Err(Failure::ClosedPipe) => ExitCode::SUCCESS,
        Err(Failure::Exit(code, message)) => {
            let _ = writeln!(std::io::stderr(), "annalist: {}", safe::text(&message));
            ExitCode::from(code as u8)
        }
    }
}

fn run(command: Command, out: &mut Output) -> Result<(), Failure> {
    match command {
        Command::Info { dir } => overview::info(&dir, out),
        Command::List { dir, kind } => overview::list(&dir, kind, out),
        Command::History { dir, kind, key, after, last } => {
            events::history(&dir, &kind, &key, after, last, out)
        }
        Command::Tail { dir, last, after, follow } => events::tail(&dir, last, after, follow, out),
        Command::Export { dir, kind, after } => events::export(&dir, kind, after, out),
        Command::Consumers { dir, parked } => overview::consumers(&dir, parked, out),
        Command::Timers { dir, parked } => overview::timers(&dir, parked, out),
        Command::Verify { dir } => folder::verify(&dir, out),
        Command::Backup { dir, to, keep } => folder::backup(&dir, &to, keep, out),
        Command::Backups { from } => folder::backups(&from, out),
        Command::Restore { dir, from, number } => folder::restore(&dir, &from, number, out),
        Command::Salvage { dir, to } => folder::salvage(&dir, &to, out),
        Command::Bench(options) => bench::run(&options, out),
    }
}
