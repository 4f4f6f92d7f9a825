//! A load driver, for your own entity on your own disk.
//!
//! A [`Load`] says how calls arrive and which keys they pick. A [`Bench`] runs each of its loads
//! on a scratch store of its own, and returns a [`Report`]. [`Load::drive`] runs a load on any
//! async call, so that another system can be measured in the same way.

mod disk;
mod drive;
mod keys;
mod load;
mod measured;
mod pace;
mod plot;
mod report;
mod scratch;
mod tally;

use std::io;
use std::path::PathBuf;

pub use self::disk::Disk;
pub use self::keys::Keys;
pub use self::load::{Call, Load};
pub use self::measured::{Counts, Ending, Latency, Measured};
#[doc(hidden)]
pub use self::plot::Plot;
pub use self::report::Report;
pub use self::scratch::Scratch;
use crate::{Builder, Error, Runtime};

/// Why a benchmark could not run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BenchError {
    /// A setting makes no sense.
    #[error("{0}")]
    Setting(&'static str),
    /// The folder is in this store.
    #[error("{} is a store, and a benchmark stays out of it: name another folder", .0.display())]
    ExistingStore(PathBuf),
    /// This folder is missing or cannot be written.
    #[error("cannot work in {}: {}", .0.display(), .1)]
    Folder(PathBuf, io::Error),
    /// The scratch store did not open or close.
    #[error(transparent)]
    Runtime(#[from] Error),
    /// A plot could not be drawn.
    #[error("cannot draw the plot: {0}")]
    Plot(String),
}

/// Loads to run, one after another, each on a new store.
#[derive(Clone, Debug)]
#[must_use]
pub struct Bench {
    folder: PathBuf,
    loads: Vec<Load>,
}

impl Bench {
    /// Measures on the disk that has this folder. The stores go in a [`Scratch`] folder in it.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), loads: Vec::new() }
    }

    /// Adds a load, which is one line of the report and one point of its plot.
    pub fn load(mut self, load: Load) -> Self {
        self.loads.push(load);
        self
    }

    /// Opens a runtime from `builder` for each load, and awaits what `call` makes for each call.
    ///
    /// # Errors
    /// A call that fails is counted, and is no error. Nothing runs if a setting is wrong.
    ///
    /// # Cancel safety
    /// Dropping the future stops the load and removes the scratch folder, apart from any file
    /// that the store is making at that moment.
    pub async fn run<F>(
        self,
        builder: impl Fn() -> Builder,
        call: impl Fn(&Runtime, Call) -> F + Clone + Send + 'static,
    ) -> Result<Report, BenchError>
    where
        F: IntoFuture<Output: Into<Ending>, IntoFuture: Send> + 'static,
    {
        if self.loads.is_empty() {
            return Err(BenchError::Setting("a benchmark needs at least one load"));
        }
        self.loads.iter().try_for_each(Load::check)?;
        let disk = Disk::probe(&self.folder).await?;
        let mut runs = Vec::new();
        for load in &self.loads {
            let scratch = Scratch::new(&self.folder)?;
            let runtime = builder().open(&scratch).await?;
            let (target, call) = (runtime.clone(), call.clone());
            runs.push(load.drive(move |next| call(&target, next)).await?);
            runtime.shutdown().await?;
        }
        Ok(Report::new(disk, runs))
    }
}
