//! What Linux says about a process.

use std::fs;

use anyhow::{Context, Result};

/// This process's resident set, in bytes.
pub fn resident() -> Result<u64> {
    status(std::process::id(), "VmRSS:")
}

/// The most that this process's resident set has been.
pub fn peak() -> Result<u64> {
    status(std::process::id(), "VmHWM:")
}

fn status(process: u32, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))
        .context("memory is read from /proc, which needs Linux")?;
    let line =
        status.lines().find_map(|line| line.strip_prefix(field)).context("no resident set")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<u64>()? << 10)
}
