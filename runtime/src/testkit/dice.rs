//! Every random choice of a run.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

/// Random numbers from a seed. Its clones draw from one sequence.
#[derive(Clone, Debug)]
pub struct Dice(Arc<Mutex<fastrand::Rng>>);

impl Dice {
    /// The same seed gives the same numbers.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))))
    }

    /// A number from 0 up to, but not including, `bound`. Panics if that is 0.
    pub fn below(&self, bound: u64) -> u64 {
        self.0.lock().u64(..bound)
    }

    /// True with this probability.
    pub fn chance(&self, probability: f64) -> bool {
        self.0.lock().f64() < probability
    }

    /// One of `choices`. Panics if there are none.
    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    /// Up to `most` milliseconds. Short spans are likelier, since most races are close ones.
    pub fn millis(&self, most: u64) -> Duration {
        Duration::from_millis(self.below(self.below(most + 1) + 1))
    }

    /// Lets other tasks run: for a few turns, or for up to `most` milliseconds.
    pub async fn pause(&self, most: u64) {
        if self.chance(0.5) {
            return tokio::time::sleep(self.millis(most)).await;
        }
        for _ in 0..self.below(4) {
            tokio::task::yield_now().await;
        }
    }
}
