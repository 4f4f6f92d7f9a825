//! Consumers: named async handlers with a durable checkpoint. They get each event at least once,
//! in order within a key, and work on several keys at a time.

mod control;
mod engine;
mod lanes;

use std::time::Duration;

use annalist_entities::Entity;
use futures::future::BoxFuture;

#[cfg(feature = "inspect")]
pub(crate) use self::control::parked_keys;
pub use self::control::{ConsumerHandle, ParkedKey};
use super::follow::Raw;
use super::recorded::Change;
use crate::kinds::Kinds;
use crate::position::Lineage;
use crate::{BoxError, Erasure, Error, Position, Recorded, address};

type Handling = BoxFuture<'static, Result<(), BoxError>>;
type Handler = dyn Fn(&[Raw], &Lineage) -> Result<Handling, Error> + Send + Sync;

/// A named handler of committed events. Give it to [`Runtime::consume`](crate::Runtime::consume).
///
/// An event whose handler fails, panics or times out is retried with backoff. After the last
/// attempt its key is *parked*: that key's events wait, durably, until someone retries or skips,
/// and other keys go on. When three keys fail with no success between, the consumer takes its
/// target to be down. It then parks nothing, and keeps trying one event at a time.
///
/// Handlers must not block: up to its first wait, a handler runs on the consumer's own task.
#[must_use]
pub struct Consumer {
    name: String,
    routes: Vec<Route>,
    start: Position,
    concurrency: usize,
    timeout: Duration,
    attempts: u32,
    backoff: (Duration, Duration),
}

struct Route {
    kind: &'static str,
    erasures: bool,
    /// The most entries in one call.
    batch: usize,
    require: fn(&Kinds) -> Result<(), Error>,
    handler: Box<Handler>,
}

impl Consumer {
    /// A consumer with no handlers yet. Its name is what its checkpoint is stored under.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            routes: Vec::new(),
            start: Position::START,
            concurrency: 16,
            timeout: Duration::from_secs(30),
            attempts: 10,
            backoff: (Duration::from_millis(100), Duration::from_secs(30)),
        }
    }

    /// Handles the events of kind `E`, one at a time for each key.
    pub fn on<E: Entity, F>(
        self,
        handler: impl Fn(Recorded<E>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.route::<E>(false, 1, move |raws, lineage| {
            Ok(Box::pin(handler(
                raws[0].decode(lineage)?.event().expect("the route is for events"),
            )))
        })
    }

    /// Handles the events of kind `E` in batches of up to `most`: those that wait, with no delay
    /// to fill one. A batch may mix keys, has each key's events in order, and shares no key with
    /// another that is running. After a failure, its events are retried one by one.
    pub fn on_batch<E: Entity, F>(
        self,
        most: usize,
        handler: impl Fn(Vec<Recorded<E>>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.route::<E>(false, most, move |raws, lineage| {
            let events =
                raws.iter().filter_map(|raw| raw.decode(lineage).map(Change::event).transpose());
            Ok(Box::pin(handler(events.collect::<Result<_, _>>()?)))
        })
    }

    /// Handles the erasures of kind `E`, each after the events of its key.
    pub fn on_erasure<E: Entity, F>(
        self,
        handler: impl Fn(Erasure<E>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.route::<E>(true, 1, move |raws, lineage| {
            Ok(Box::pin(handler(
                raws[0].decode(lineage)?.erasure().expect("the route is for erasures"),
            )))
        })
    }

    /// Where it begins the first time that it runs. The start of the log by default.
    pub fn start_at(mut self, position: Position) -> Self {
        self.start = position;
        self
    }

    /// How many calls of its handlers may run at once. 16 by default.
    pub fn concurrency(mut self, most: usize) -> Self {
        self.concurrency = most;
        self
    }

    /// How long one call may take before it is dropped and counts as failed. 30 seconds by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How many times an event is tried before its key is parked. 10 by default.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }

    /// The pause before the first retry, which doubles up to `longest`. 100 ms to 30 s by default.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = (first, longest);
        self
    }

    fn route<E: Entity>(
        mut self,
        erasures: bool,
        batch: usize,
        handler: impl Fn(&[Raw], &Lineage) -> Result<Handling, Error> + Send + Sync + 'static,
    ) -> Self {
        let (kind, require, handler) = (E::KIND, Kinds::require::<E> as _, Box::new(handler));
        self.routes.push(Route { kind, erasures, batch, require, handler });
        self
    }

    #[inline]
    fn route_of(&self, raw: &Raw) -> Option<usize> {
        let takes = |route: &Route| {
            route.erasures == raw.is_erasure() && address::is_of_kind(&raw.label, route.kind)
        };
        self.routes.iter().position(takes)
    }

    fn check(&self, kinds: &Kinds) -> Result<(), Error> {
        let mistake =
            |what: &str| Err(Error::misuse(format!("the consumer {:?} {what}", self.name)));
        for (index, route) in self.routes.iter().enumerate() {
            (route.require)(kinds)?;
            if self.routes[..index]
                .iter()
                .any(|it| (it.kind, it.erasures) == (route.kind, route.erasures))
            {
                return mistake(&format!("has two handlers for the kind {:?}", route.kind));
            }
        }
        if self.routes.is_empty() {
            return mistake("has no handler: give it one with `on`");
        }
        if self.concurrency == 0
            || self.attempts == 0
            || self.routes.iter().any(|route| route.batch == 0)
        {
            return mistake("needs a concurrency, attempts and batch size of at least 1");
        }
        Ok(())
    }
}
