//! What the examples share.

pub mod account;

#[cfg(doctest)]
#[doc = include_str!("../../docs/mechanisms.md")]
struct Mechanisms;

#[cfg(doctest)]
#[doc = include_str!("../../docs/evolving.md")]
struct Evolving;

#[cfg(doctest)]
#[cfg(feature = "nats")]
#[doc = include_str!("../../docs/publishing.md")]
struct Publishing;

#[cfg(doctest)]
#[doc = include_str!("../../docs/http.md")]
struct Http;

#[cfg(doctest)]
#[doc = include_str!("../../docs/observing.md")]
struct Observing;
