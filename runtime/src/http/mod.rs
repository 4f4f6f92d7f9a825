//! Entities over HTTP, with [axum]. Nothing is exposed unless you mount it, and your own tower
//! layers authorize it.
//!
//! [`Routes`] is a ready router for one kind. For routes of your own, it is made of three
//! extractors, [`Keyed`], [`Call`] and [`JsonBody`], and three responses, [`Tagged`],
//! [`EventStream`] and [`Problem`]. [`status_page`] is for operators.
//!
//! An ETag holds the store's incarnation and the entity's version, so one from history that a
//! restore lost never matches. Preconditions are evaluated in the entity's turn, so nothing comes
//! between the check and the command.

mod call;
mod events;
mod headers;
mod json;
mod keyed;
mod problem;
mod routes;
mod status;
mod tag;

pub use self::call::{Call, Tagged};
pub use self::events::EventStream;
pub use self::json::JsonBody;
pub use self::keyed::Keyed;
pub use self::problem::Problem;
pub use self::routes::Routes;
pub use self::status::status_page;
