//! JSON in and out.

use std::fmt;

use annalist_entities::{CodecError, Fault, catch, codec};
use axum::body::HttpBody;
use axum::extract::{FromRef, FromRequest, Request};
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::{self, DeserializeOwned, MapAccess, SeqAccess};
use serde::{Deserialize, Serialize};

use super::Problem;
use crate::{Error, Runtime};

pub(super) const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// Extracts a JSON body of at most the runtime's [`payload`](crate::Limits::payload) limit, and
/// refuses anything else with a [`Problem`]. The router's state must give a [`Runtime`].
#[derive(Debug)]
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T>
where
    Runtime: FromRef<S>,
{
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        // A page on another site can post any other type, or none, without asking first.
        if !request.headers().get(CONTENT_TYPE).is_some_and(is_json) {
            return Err(Problem::not_json());
        }
        let limit = Runtime::from_ref(state).core().config.limits.payload;
        let too_large = || Problem::from(Error::invalid(Fault::too_large("body", limit)));
        let body = request.into_body();
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let bytes = match Limited::new(body, limit).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return Err(too_large()),
            Err(_) => return Err(Problem::broken_body()),
        };
        let parsed = catch(|| serde_json::from_slice(&bytes)).map_err(Error::invalid)?;
        parsed.map(Self).map_err(Problem::bad_json)
    }
}

fn is_json(content_type: &HeaderValue) -> bool {
    let essence = |text: &str| {
        let essence = text.split(';').next().unwrap_or(text).trim().to_ascii_lowercase();
        let subtype = essence.strip_prefix("application/");
        subtype.is_some_and(|subtype| subtype == "json" || subtype.ends_with("+json"))
    };
    content_type == JSON || content_type.to_str().is_ok_and(essence)
}

/// The value as JSON, or why JSON cannot hold it. The reason is for the log.
pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>, String> {
    let encode = || {
        let json = serde_json::to_vec(value).map_err(|cause| cause.to_string())?;
        // serde_json writes NaN and the infinities as null, so where there is one, look closer.
        if json.windows(4).any(|word| word == b"null") && !is_finite(value) {
            return Err(NOT_FINITE.to_owned());
        }
        Ok(json)
    };
    catch(encode).unwrap_or_else(|panic| Err(panic.to_string()))
}

const NOT_FINITE: &str = "it has a number that is NaN or infinite";

fn is_finite(value: &impl Serialize) -> bool {
    let walked = codec::to_vec(value, usize::MAX)
        .and_then(|bytes| codec::decode_dropping_fields::<Finite>(&bytes));
    !matches!(walked, Err(CodecError::Other(cause)) if cause == NOT_FINITE)
}

/// Any value whose floats are all finite.
struct Finite;

impl<'de> Deserialize<'de> for Finite {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($Value:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $Value)?) -> Result<Self, E> {
            Ok(Self)
        }
    )*};
}

impl<'de> de::Visitor<'de> for Finite {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    accept! {
        visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_str(&str),
        visit_bytes(&[u8])
    }

    fn visit_f64<E: de::Error>(self, float: f64) -> Result<Self, E> {
        if float.is_finite() { Ok(Self) } else { Err(E::custom(NOT_FINITE)) }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(Self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        while entries.next_entry::<Self, Self>()?.is_some() {}
        Ok(Self)
    }
}
