//! The one seam to the world: time, randomness and the running of store calls. In a simulation
//! all three come from a seed, and everything runs on one thread.

use std::time::Duration;

use annalist_entities::catch;
use annalist_storage::StoreError;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::clock::Clock;

#[derive(Default)]
pub(crate) struct Env {
    pub clock: Clock,
    simulation: Option<Mutex<fastrand::Rng>>,
    /// In a script, each write hands over a sender here, and waits until that is dropped.
    pub writes: Option<mpsc::UnboundedSender<oneshot::Sender<()>>>,
}

impl Env {
    #[cfg(feature = "testkit")]
    pub fn simulate(&mut self, seed: u64) {
        self.simulation = Some(Mutex::new(fastrand::Rng::with_seed(seed)));
    }

    pub fn is_simulated(&self) -> bool {
        self.simulation.is_some()
    }

    /// A number from 0 up to 1.
    pub fn random(&self) -> f64 {
        self.simulation.as_ref().map_or_else(fastrand::f64, |rng| rng.lock().f64())
    }

    /// The pause before a retry: `first`, doubled for each failure since, and jittered so that
    /// those who failed together do not retry together.
    pub fn backoff(&self, first: Duration, most: Duration, failures: u32) -> Duration {
        let full = first.saturating_mul(1 << failures.saturating_sub(1).min(30)).min(most);
        full.mul_f64(0.5 + self.random() / 2.0)
    }

    /// Runs a call that may block, away from tokio's workers.
    pub async fn blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        if self.is_simulated() {
            self.dawdle().await;
            let result = guarded(call);
            self.dawdle().await;
            return result;
        }
        // Only tokio's own shutdown cancels it.
        tokio::task::spawn_blocking(|| guarded(call)).await.unwrap_or(Err(StoreError::Closed))
    }

    /// In a simulation, the wait between taking a group and writing it.
    pub async fn before_write(&self) {
        let Some(writes) = &self.writes else { return self.dawdle().await };
        let (held, released) = oneshot::channel();
        drop(writes.send(held));
        let _ = released.await;
    }

    /// In a simulation, lets other tasks overtake this one: mostly a few, sometimes all.
    pub async fn dawdle(&self) {
        if !self.is_simulated() {
            return;
        }
        match (self.random() * 64.0) as u64 {
            turns @ 0..48 => {
                for _ in 0..turns % 4 {
                    tokio::task::yield_now().await;
                }
            }
            63 => tokio::time::sleep(Duration::from_millis(200).mul_f64(self.random())).await,
            short => tokio::time::sleep(Duration::from_millis(short % 4)).await,
        }
    }
}

/// A store that panics has failed, and no more than that.
pub(crate) fn guarded<T>(call: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    catch(call).unwrap_or_else(|panic| Err(StoreError::Io(panic.to_string())))
}
