//! The ready-made entities, with no runtime.

mod counter;
mod lease;
mod queue;
mod revisions;
