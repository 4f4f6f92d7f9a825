//! A sharded counter as a whole.

use futures::future::try_join_all;

use super::counter::{SHARDS, Shard};
use crate::{Error, Handle, Request, Runtime};

/// A counter whose adds never conflict, even inside atomic commands and transactions. Register
/// [`Shard`] to use it. It cannot keep a bound such as "never below zero"; one entity can.
#[derive(Clone, Debug)]
pub struct Counter {
    shards: Vec<Handle<Shard>>,
}

impl Counter {
    /// The counter with this name. It starts at 0.
    pub fn new(runtime: &Runtime, name: &str) -> Self {
        Self { shards: (0..SHARDS).map(|shard| runtime.entity((name, shard))).collect() }
    }

    /// Adds to the shard of `source`, such as a user's or a request's id. A retry with an
    /// idempotency key must name the same source.
    pub fn add(&self, source: &str, amount: i64) -> Request<Shard> {
        self.shards[usize::from(Shard::key("", source).1)].send(amount)
    }

    /// Counts every add that was answered before this call, and perhaps some that are under way.
    /// It holds up no one, but reads the shards at different moments.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn quick_total(&self) -> Result<i128, Error> {
        let reads = self.shards.iter().map(|shard| shard.read(Shard::sum).into_future());
        Ok(try_join_all(reads).await?.iter().map(|sum| sum.value).sum())
    }

    /// The total at one moment. Adds wait while it has the shards locked.
    ///
    /// # Cancel safety
    /// It changes nothing, and dropping the future ends its lock.
    pub async fn exact_total(&self) -> Result<i128, Error> {
        let locking = self.shards[1..].iter().fold(self.shards[0].lock(), |all, it| all.and(it));
        let lock = locking.await?;
        let reads = self.shards.iter().map(|shard| lock.read(shard, Shard::sum));
        Ok(try_join_all(reads).await?.iter().map(|sum| sum.value).sum())
    }
}
