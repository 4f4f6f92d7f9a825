//! Counts a read's results against its [`Limit`].

use crate::{Limit, Run, StoreError};

/// What a read may still return. It always has room for a first result.
#[derive(Clone)]
pub(crate) struct Quota(Limit);

impl Quota {
    pub fn new(most: Limit) -> Self {
        Self(Limit { count: most.count.max(1), bytes: most.bytes.max(1) })
    }

    pub fn spend(&mut self, count: usize, bytes: usize) {
        self.0.count = self.0.count.saturating_sub(count);
        self.0.bytes = self.0.bytes.saturating_sub(bytes);
    }

    pub fn is_spent(&self) -> bool {
        self.0.count == 0 || self.0.bytes == 0
    }

    /// Moves `run` to `runs`, without its entries up to version `after`.
    pub fn take(&mut self, run: Run, after: u64, runs: &mut Vec<Run>) -> Result<(), StoreError> {
        if let Some(run) = run.after(after)? {
            self.spend(run.count as usize, run.size());
            runs.push(run);
        }
        Ok(())
    }
}

/// The last version of `run` whose position is at most `position`.
pub(crate) fn version_at(run: &Run, position: u64) -> u64 {
    run.version
        .saturating_add(position.saturating_add(1).saturating_sub(run.position))
        .saturating_sub(1)
}
