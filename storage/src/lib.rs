//! Annalist's stores. A [`Store`] keeps one ordered log, the same entries by stream, and keyed
//! rows. It deals in bytes, and knows nothing of what they mean.

mod batch;
mod error;
mod run;
mod store;

pub use batch::{Batch, RowWrite};
pub use error::{CommitError, StoreError};
pub use run::{Entries, Run, StreamId};
pub use store::{Incarnation, Info, Limit, Page, Row, Store, Table};
