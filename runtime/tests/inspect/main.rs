//! Reading a store without its types, and checking new types against it.

mod check;
#[path = "../common/mod.rs"]
mod common;
mod payloads;
mod reading;
mod verifying;

#[allow(dead_code, reason = "the fixture's own test reads the rest")]
#[path = "../format_1/kinds.rs"]
mod kinds;
#[path = "../format_1/story.rs"]
mod story;
