//! Most parsers are private, so this crate compiles their source files as modules of its own, and
//! stands in for the few names that they import. It needs neither RocksDB nor tokio.

#![allow(dead_code, unexpected_cfgs, reason = "it uses only the reading half of each module")]

extern crate self as annalist_storage;
extern crate self as axum;

#[path = "../../storage/src/error.rs"]
mod error;
#[path = "../../storage/src/rocks/format.rs"]
mod format;
#[path = "../../runtime/src/http/headers.rs"]
mod headers;
#[path = "../../storage/src/rocks/pack.rs"]
mod pack;
#[path = "../../runtime/src/position.rs"]
mod position;
#[path = "../../runtime/src/record.rs"]
mod record;
#[path = "../../storage/src/run.rs"]
mod run;
#[path = "../../runtime/src/http/tag.rs"]
mod tag;
mod targets;

pub use error::StoreError;
pub use http;
pub use run::{Run, StreamId};
pub use targets::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Incarnation {
    id: u64,
    after: u64,
}

pub struct Table(u8);

pub struct Problem;

impl Problem {
    fn bad_header(_name: &str, _expected: &str) -> Self {
        Self
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Misuse(String),
    #[error("{position} is lost")]
    LostPosition { position: position::Position },
}

impl Error {
    fn misuse(problem: String) -> Self {
        Self::Misuse(problem)
    }
}
