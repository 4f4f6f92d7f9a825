//! Timers and messages are one thing: a command that is stored for later.
//!
//! The scheduler reads their rows and posts each to its target. In the target's turn the row is
//! checked against staged and durable state, and is deleted in the command's own commit. So posting
//! one twice does no harm, and after any trouble the scheduler simply starts over.

pub(crate) mod deliver;
mod lane;
pub(crate) mod parked;
pub(crate) mod scheduler;
mod window;
