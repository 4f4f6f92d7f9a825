//! For tests of a service: stores that fail on demand, and a runtime that runs from a seed.

pub use annalist_storage::{Fault as StoreFault, FaultyStore, Held, Op, conformance};

use crate::{Builder, Runtime};

impl Builder {
    /// Runs the store's calls on the caller's tokio runtime, in an order that `seed` decides. On a
    /// current-thread runtime with paused time, the same seed then gives the same run.
    pub fn simulated(mut self, seed: u64) -> Self {
        self.env.simulate(seed);
        self
    }
}

impl Runtime {
    /// Kills the actor of one partition, counted round from 0. Its supervisor restarts it.
    pub fn kill_partition(&self, partition: usize) {
        let partitions = &self.core().router.partitions;
        partitions[partition % partitions.len()].kill();
    }
}
