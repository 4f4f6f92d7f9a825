//! Ready-made entities, and the async code that goes with them. Register each like one of your own.

mod totals;
mod worker;

pub use annalist_entities::kit::*;

pub use self::totals::Counter;
pub use self::worker::work;
