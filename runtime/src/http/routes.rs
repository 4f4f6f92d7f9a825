//! The ready router for one kind.

use std::marker::PhantomData;
use std::time::Duration;

use annalist_entities::Entity;
use axum::Router;
use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::get;
use futures::FutureExt;
use futures::future::{BoxFuture, pending};

use super::events::KEEP_ALIVE;
use super::{Call, EventStream, JsonBody, Keyed, Problem, Tagged, json};
use crate::Runtime;

/// A router for the entities of kind `E`, to nest under a path of your choice.
///
/// | Route | Answer |
/// |---|---|
/// | `GET /{key}` | The state and its ETag |
/// | `POST /{key}` | The reply to a JSON command, and the new ETag |
/// | `GET /{key}/events` | An [`EventStream`] |
///
/// It takes every variant of the kind's command. Where some are for timers or other entities
/// alone, write a route of your own with [`Call`].
#[must_use]
pub struct Routes<E> {
    runtime: Runtime,
    requires_precondition: bool,
    keep_alive: Duration,
    streams_end: BoxFuture<'static, ()>,
    kind: PhantomData<fn() -> E>,
}

impl<E: Entity> Routes<E> {
    /// The routes of a kind that this runtime hosts.
    pub fn new(runtime: &Runtime) -> Self {
        Self {
            runtime: runtime.clone(),
            requires_precondition: false,
            keep_alive: KEEP_ALIVE,
            streams_end: pending().boxed(),
            kind: PhantomData,
        }
    }

    /// Refuses, with 428, a `POST` that has neither `If-Match` nor `If-None-Match: *`.
    pub fn require_precondition(self) -> Self {
        Self { requires_precondition: true, ..self }
    }

    /// Ends every event stream once `signal` resolves. Give it the signal of the server's graceful
    /// shutdown, which would otherwise wait for each stream's client to leave.
    pub fn streams_until(self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { streams_end: signal.boxed(), ..self }
    }

    /// See [`EventStream::keep_alive`].
    pub fn keep_alive(self, interval: Duration) -> Self {
        Self { keep_alive: interval, ..self }
    }

    /// The router. It fits into one with any state.
    pub fn into_router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let Self { runtime, requires_precondition, keep_alive, streams_end, .. } = self;
        let streams_end = streams_end.shared();
        let events = move |Keyed(entity): Keyed<E>, request: Parts| async move {
            let events = EventStream::resume(&entity, &request).await?;
            Ok::<_, Problem>(events.keep_alive(keep_alive).until(streams_end))
        };
        let send = move |Keyed(entity): Keyed<E>, call: Call, JsonBody(command)| async move {
            let call = if requires_precondition { call.require_precondition()? } else { call };
            call.send(entity.send(command)).await
        };
        Router::new()
            .route("/{key}", get(read::<E>).post(send))
            .route("/{key}/events", get(events))
            .method_not_allowed_fallback(async || {
                Problem::new(405, "method-not-allowed", "no such method here", "see Allow")
            })
            .with_state(runtime)
    }
}

async fn read<E: Entity>(Keyed(entity): Keyed<E>, call: Call) -> Result<Response, Problem> {
    // A state need not be `Clone`, so it is encoded where it lives.
    call.read(&entity, |state| json::encode(state)).await.map(Tagged::respond)
}
