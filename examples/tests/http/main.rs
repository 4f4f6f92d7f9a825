//! The HTTP routes and the `bank_http` example, over loopback sockets.

mod client;
mod conditions;
mod entities;
mod events;
mod idempotency;
mod problems;
mod routes;
mod service;
