//! The entity that a path names.

use annalist_entities::{Entity, Key};
use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{FromRef, FromRequestParts, RawPathParams};
use axum::http::request::Parts;

use super::Problem;
use crate::{Error, Handle, Runtime};

/// Extracts the entity that the route's `{key}` names: the key's text form, percent-encoded. The
/// router's state must give a [`Runtime`].
#[derive(Debug)]
pub struct Keyed<E: Entity>(pub Handle<E>);

impl<E: Entity, S: Send + Sync> FromRequestParts<S> for Keyed<E>
where
    Runtime: FromRef<S>,
{
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let unrouted = || Problem::from(Error::misuse("`Keyed` needs a route with a {key}"));
        let params = match RawPathParams::from_request_parts(parts, state).await {
            Ok(params) => params,
            Err(RawPathParamsRejection::InvalidUtf8InPathParam(_)) => {
                return Err(Problem::bad_key("the path is not percent-encoded UTF-8"));
            }
            Err(_) => return Err(unrouted()),
        };
        // The last, because an outer router may have a `{key}` of its own.
        let text = params.iter().filter(|(name, _)| *name == "key").last().ok_or_else(unrouted)?.1;
        let key = E::Key::parse(text).map_err(Problem::bad_key)?;
        Ok(Self(Runtime::from_ref(state).entity::<E>(key)))
    }
}
