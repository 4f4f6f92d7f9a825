//! Ready-made entities. They use only the public trait, so each is also an example of it.

pub mod counter;
pub mod lease;
pub mod queue;
pub mod revisions;
mod token;

pub use token::{Token, TokenError};
