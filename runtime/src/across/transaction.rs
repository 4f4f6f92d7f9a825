//! Optimistic transactions: read, think, then an atomic command that validates what was read.

use std::sync::Arc;
use std::time::Duration;

use annalist_entities::Entity;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{AnyRejection, Error, Handle, Outcome, Participants, Runtime, Unchanged, Versioned};

/// What a transaction's body reads through, so that the commit can validate it.
#[derive(Clone, Default)]
pub struct Reads(Arc<Mutex<Vec<Unchanged>>>);

impl Reads {
    /// Reads an entity, and makes the commit require that it is still at that version.
    ///
    /// # Cancel safety
    /// A read that is dropped is not validated.
    pub async fn read<E: Entity, T: Send + 'static>(
        &self,
        entity: &Handle<E>,
        look: impl FnOnce(&E) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let Versioned { value, version } = entity.read(look).await?;
        self.0.lock().push(entity.unchanged(version));
        Ok(value)
    }
}

/// An optimistic transaction. Await it.
///
/// # Cancel safety
/// As for [`Atomic`](crate::Atomic): all of it happens, or none.
#[must_use = "a transaction runs only when it is awaited"]
pub struct Transaction<'a, P> {
    runtime: Runtime,
    /// Boxed, or the compiler cannot prove that a future which awaits a borrowing body is `Send`.
    body: Box<dyn FnMut(Reads) -> Run<'a, P> + Send + 'a>,
    attempts: u32,
    timeout: Option<Duration>,
}

type Run<'a, P> = BoxFuture<'a, Result<P, Error<AnyRejection>>>;

impl Runtime {
    /// Runs `body`, and commits the participants that it returns if nothing that it read has
    /// changed. Otherwise it runs `body` again, after a pause, and in the end fails with
    /// [`Error::Conflict`].
    ///
    /// So `body` may run more than once, and may see entities as of different moments. Only what
    /// it reads through its [`Reads`] is validated, and nothing is if it returns an error.
    ///
    /// It has no idempotency key, since a second run may decide otherwise. After an unknown
    /// outcome, `body` must be able to tell from what it reads whether its work is done.
    pub fn transaction<'a, F, Body, P>(&self, mut body: F) -> Transaction<'a, P>
    where
        F: FnMut(Reads) -> Body + Send + 'a,
        Body: Future<Output = Result<P, Error<AnyRejection>>> + Send + 'a,
        P: Participants,
    {
        Transaction {
            runtime: self.share(),
            body: Box::new(move |reads| Box::pin(body(reads))),
            attempts: 10,
            timeout: None,
        }
    }
}

impl<P> Transaction<'_, P> {
    /// How many times the body may run. 10 by default.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }

    /// Ends all attempts together after this long, instead of the runtime's default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }
}

impl<'a, P: Participants> IntoFuture for Transaction<'a, P> {
    type Output = Result<P::Output, Error<AnyRejection>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move {
            let core = self.runtime.core();
            let deadline = core.deadline(self.timeout);
            let mut attempt = 0;
            loop {
                attempt += 1;
                let reads = Reads::default();
                let timed_out = Error::TimedOut { entity: None, outcome: Outcome::NotCommitted };
                let body = timeout_at(deadline, (self.body)(reads.clone()));
                let participants = body.await.unwrap_or(Err(timed_out))?;
                let checks = std::mem::take(&mut *reads.0.lock());
                let left = deadline.saturating_duration_since(Instant::now());
                let pause =
                    core.env.backoff(Duration::from_millis(1), Duration::from_millis(250), attempt);
                match self.runtime.atomic((checks, participants)).timeout(left).await {
                    Err(Error::Conflict { .. })
                        if attempt < self.attempts && Instant::now() + pause < deadline => {}
                    ended => return ended.map(|(_, output)| output),
                }
                sleep_until(Instant::now() + pause).await;
            }
        })
    }
}
