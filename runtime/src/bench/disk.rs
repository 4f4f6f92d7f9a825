//! What the disk under a benchmark can do.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fmt, panic};

use serde::Serialize;

use super::measured::micros;
use super::{BenchError, Scratch};

/// The disk that a benchmark ran on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Disk {
    /// The median time to append 64 bytes to a file and sync them.
    #[serde(rename = "sync_us", serialize_with = "micros")]
    pub sync: Duration,
    /// It is a tmpfs or a ramfs. Only Linux tells.
    pub in_memory: bool,
}

impl Disk {
    /// Times 200 syncs, or a second's worth, in a [`Scratch`] folder in this one.
    pub async fn probe(folder: impl AsRef<Path>) -> Result<Self, BenchError> {
        let scratch = Scratch::new(&folder)?;
        let probed = tokio::task::spawn_blocking(move || {
            Ok(Self { sync: sync_time(scratch.as_ref())?, in_memory: in_memory(scratch.as_ref())? })
        });
        let probed = probed.await.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()));
        probed.map_err(|cause| BenchError::Folder(folder.as_ref().into(), cause))
    }

    /// Why figures from this disk and this build would mislead.
    pub fn warnings(&self) -> Vec<String> {
        let cases = [
            (self.in_memory, "this folder is in memory (tmpfs), where a sync costs nothing"),
            (cfg!(debug_assertions), "this is a debug build, many times slower than --release"),
        ];
        cases.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect()
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "An append and sync takes {:.1?} on this disk.", self.sync)
    }
}

fn sync_time(folder: &Path) -> io::Result<Duration> {
    let mut file = File::create_new(folder.join("probe"))?;
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || (times.len() < 200 && began.elapsed() < Duration::from_secs(1)) {
        let start = Instant::now();
        file.write_all(&[b'.'; 64])?;
        file.sync_data()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2])
}

#[cfg(target_os = "linux")]
fn in_memory(folder: &Path) -> io::Result<bool> {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    Ok(matches!(rustix::fs::statfs(folder)?.f_type as u32, TMPFS | RAMFS))
}

#[cfg(not(target_os = "linux"))]
fn in_memory(_: &Path) -> io::Result<bool> {
    Ok(false)
}
