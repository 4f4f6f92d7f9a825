//! Every committed event reaches whoever depends on it, in order, and no other event does.

#[path = "../common/mod.rs"]
mod common;
mod support;

mod consumers;
mod erasure;
mod failures;
#[cfg(feature = "nats")]
mod nats;
mod outages;
mod parking;
mod steering;
mod storms;
mod streams;
mod trimming;
mod views;
