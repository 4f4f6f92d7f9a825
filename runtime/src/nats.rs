//! Publishes events to NATS JetStream, as an ordinary [`Consumer`].
//!
//! A handler returns only once the broker has acknowledged its message. So the checkpoint passes
//! nothing else, and a key's next event is not sent before then, which keeps the key's order
//! through any reconnect. A message that is sent again has the same id, by which the broker drops it.

use std::error::Error as _;
use std::sync::Arc;
use std::time::SystemTime;

pub use async_nats;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, ErrorCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::publish::consumer::BadEvent;
use crate::{
    BoxError, Consumer, Entity, EntityId, Erasure, Error, Key, Metadata, Position, Recorded,
    TargetDown, Version, clock,
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// The most bytes in a prefix, and in a key's token. A server drops the connection of a client
/// whose subject passes its limit on a line, which is 4 KiB by default.
const LONGEST: usize = 256;

/// Where events go: a JetStream context, and the start of every subject. Give it to
/// [`Consumer::to_nats`].
#[derive(Clone, Debug)]
pub struct Publisher {
    jetstream: jetstream::Context,
    prefix: Arc<str>,
}

/// A message's JSON.
#[derive(Serialize)]
struct Body<'a, T> {
    id: Position,
    r#type: &'static str,
    kind: &'static str,
    key: Option<String>,
    entity: String,
    version: Version,
    time_micros: u64,
    #[serde(flatten)]
    details: Option<Details<'a, T>>,
}

/// What an event has, and an erasure has not.
#[derive(Serialize)]
struct Details<'a, T> {
    commit: Position,
    metadata: &'a Metadata,
    event: &'a T,
}

impl Publisher {
    /// Publishes to `PREFIX.KIND.KEY`. Make a stream that takes `PREFIX.>`; until there is one,
    /// the consumer backs off.
    ///
    /// # Errors
    /// [`Error::Misuse`] unless `prefix` is words of ASCII letters, digits, `_` and `-`, joined by
    /// dots, of at most 256 bytes in all.
    pub fn new(jetstream: jetstream::Context, prefix: &str) -> Result<Self, Error> {
        let plain = |word: &str| !word.is_empty() && escape(word) == word;
        if prefix.len() > LONGEST || !prefix.split('.').all(plain) {
            return Err(Error::misuse(format!(
                "{:?} is no prefix for subjects: use up to {LONGEST} ASCII letters, digits, '_' and '-', with single dots between words",
                format!("{prefix:.80}")
            )));
        }
        Ok(Self { jetstream, prefix: prefix.into() })
    }

    /// Encodes at once, so the future holds nothing of the event.
    fn publish<T: Serialize>(
        &self,
        body: Body<T>,
    ) -> impl Future<Output = Result<(), BoxError>> + use<T> {
        let token = body.key.as_deref().map(escape).filter(|token| token.len() <= LONGEST);
        // No escaped key has a `~`, so a hash is never taken for one.
        let token = token.unwrap_or_else(|| format!("~{}", body.entity));
        let subject = format!("{}.{}.{token}", self.prefix, body.kind);
        // No user's text goes in a header.
        let message = PublishMessage::build()
            .message_id(body.id.to_string())
            .header("Content-Type", "application/json")
            .header("Annalist-Type", body.r#type)
            .header("Annalist-Kind", body.kind)
            .header("Annalist-Entity", body.entity.as_str())
            .header("Annalist-Version", body.version.to_string());
        let (jetstream, json) = (self.jetstream.clone(), serde_json::to_vec(&body));
        async move {
            let json = json.map_err(|error| BadEvent(error.into()))?;
            let sent = jetstream.send_publish(subject, message.payload(json.into())).await;
            sent.map_err(blame)?.await.map_err(blame)?;
            Ok(())
        }
    }
}

impl<'a, T> Body<'a, T> {
    fn of<E: Entity>(
        id: Position,
        key: Option<&E::Key>,
        entity: EntityId,
        version: Version,
        time: SystemTime,
        details: Option<Details<'a, T>>,
    ) -> Self {
        let (key, entity, time_micros) =
            (key.map(Key::to_text), entity.to_string(), clock::micros(time));
        let (r#type, kind) = (if details.is_some() { "event" } else { "erasure" }, E::KIND);
        Self { id, r#type, kind, key, entity, version, time_micros, details }
    }
}

impl Consumer {
    /// Publishes the events and erasures of kind `E` to NATS JetStream.
    ///
    /// Only an event that is too large for the broker, or has no JSON form, can park its key. Keep
    /// the consumer's [`timeout`](Self::timeout) above twice the JetStream context's, as it is by
    /// default: a call that the consumer has to end counts against its event.
    pub fn to_nats<E: Entity>(self, publisher: &Publisher) -> Self {
        let (events, erasures) = (publisher.clone(), publisher.clone());
        self.on(move |event: Recorded<E>| {
            let Recorded { position, key, entity, version, time, commit, metadata, event } = event;
            let details = Some(Details { commit, metadata: &metadata, event: &event });
            events.publish(Body::of::<E>(position, Some(&key), entity, version, time, details))
        })
        .on_erasure(move |Erasure::<E> { position, key, entity, version, time }| {
            erasures.publish::<()>(Body::of::<E>(
                position,
                key.as_ref(),
                entity,
                version,
                time,
                None,
            ))
        })
    }
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Whatever is not about this very message is the broker's trouble, and must park nothing.
fn blame(error: PublishError) -> BoxError {
    let refusal = error.source().and_then(|cause| cause.downcast_ref::<jetstream::Error>());
    let too_large = error.kind() == PublishErrorKind::MaxPayloadExceeded
        || refusal.is_some_and(|it| it.error_code() == ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM);
    if too_large { BadEvent(error.into()).into() } else { TargetDown::new(error).into() }
}
