//! The publisher. The log is the outbox: streams, consumers and views pull from it by position,
//! through one follower, and a commit only wakes them. So no event is published before it is
//! durable, none is skipped, and a slow reader costs the writers nothing.

pub(crate) mod consumer;
pub(crate) mod follow;
pub(crate) mod readers;
pub(crate) mod recorded;
mod routes;
pub(crate) mod stream;
pub(crate) mod view;

/// What a consumer's or a view's handler may fail with.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
