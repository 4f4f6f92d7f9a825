//! Errors as the problem details of RFC 9457.
//!
//! A client is told only what is written here, what it sent, and its rejection. Any cause that the
//! store or the entity's code gives may hold a path or a secret, so it goes to the log.

use std::fmt::{self, Display};

use annalist_entities::Fault;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::call::Stamp;
use super::headers::Failed;
use super::json;
use crate::{AnyRejection, Error, Outcome};

/// An error response: `application/problem+json` with the call's `outcome` and a `remedy`. Every
/// [`Error`] converts to one, so `?` works in a handler.
#[derive(Debug)]
pub struct Problem(Box<Details>);

#[derive(Debug, Serialize)]
struct Details {
    r#type: String,
    title: String,
    status: u16,
    detail: String,
    outcome: String,
    remedy: &'static str,
    #[serde(flatten)]
    more: Map<String, Value>,
    #[serde(skip)]
    stamp: Option<Stamp>,
}

const REPORT: &str = "tell the service's operator, whose log has the cause";
const PAUSE: &str = "retry after a pause";
const READ_AGAIN: &str = "read the entity and decide again";
const SETTLE: &str = "retry with the same Idempotency-Key, or read the entity first";
const NEVER_AGAIN: &str = "do not send it again";

impl Problem {
    /// `name` is the end of its type, and in words its title.
    pub(super) fn new(status: u16, name: &str, detail: impl Display, remedy: &'static str) -> Self {
        Self(Box::new(Details {
            r#type: format!("urn:annalist:{name}"),
            title: name[..1].to_uppercase() + &name[1..].replace('-', " "),
            status,
            // A parser's message can quote a whole body.
            detail: detail.to_string().chars().take(1500).collect(),
            outcome: Outcome::NotCommitted.to_string(),
            remedy,
            more: Map::new(),
            stamp: None,
        }))
    }

    fn with(mut self, name: &str, value: Value) -> Self {
        self.0.more.insert(name.into(), value);
        self
    }

    fn with_outcome(mut self, outcome: Outcome) -> Self {
        self.0.outcome = outcome.to_string();
        self
    }

    pub(super) fn stamped(mut self, stamp: Stamp) -> Self {
        self.0.stamp = Some(stamp);
        self
    }

    fn caused_by(self, cause: impl Display) -> Self {
        tracing::error!(problem = self.0.r#type, cause = cause.to_string(), "a request failed");
        self
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string(&self.0).expect("it is made of JSON values")
    }

    pub(super) fn bad_key(detail: impl Display) -> Self {
        Self::new(400, "bad-key", detail, "check the key")
    }

    pub(super) fn bad_header(name: &str, expected: &str) -> Self {
        Self::new(400, "bad-header", format_args!("{name} must be {expected}"), "mend the header")
    }

    pub(super) fn bad_query(detail: impl Display) -> Self {
        Self::new(400, "bad-query", detail, "mend the query")
    }

    pub(super) fn bad_json(error: serde_json::Error) -> Self {
        Self::new(400, "bad-json", &error, "mend the body")
            .with("line", json!(error.line()))
            .with("column", json!(error.column()))
    }

    pub(super) fn broken_body() -> Self {
        Self::new(400, "broken-body", "the body did not arrive whole", "send it again")
    }

    pub(super) fn not_json() -> Self {
        let remedy = "send it with Content-Type: application/json";
        Self::new(415, "unsupported-media-type", "the body must be JSON", remedy)
    }

    pub(super) fn precondition_required() -> Self {
        let remedy = "send If-Match with the entity's ETag, or If-None-Match: * to create it";
        Self::new(428, "precondition-required", "this route takes no blind commands", remedy)
    }

    pub(super) fn precondition_failed(failed: Failed) -> Self {
        let detail = match failed {
            Failed::IfMatch => "If-Match does not match the entity",
            Failed::IfNoneMatch => "If-None-Match matches the entity",
        };
        Self::new(412, "precondition-failed", detail, READ_AGAIN)
    }

    pub(super) fn lost_history(detail: impl Display) -> Self {
        Self::new(410, "lost-history", detail, "read the state again, and go on from there")
    }

    pub(super) fn unrepresentable(what: &str, outcome: Outcome, cause: &str) -> Self {
        let remedy = if outcome == Outcome::Committed { NEVER_AGAIN } else { REPORT };
        Self::new(500, "unrepresentable", format_args!("JSON cannot hold the {what}"), remedy)
            .with_outcome(outcome)
            .caused_by(cause)
    }

    /// Proxies and client libraries retry a 503 by themselves, so only what is safe to retry is one.
    fn interrupted(status: u16, name: &str, detail: &str, outcome: Outcome) -> Self {
        match outcome {
            Outcome::NotCommitted => Self::new(503, name, detail, PAUSE),
            Outcome::Unknown => Self::new(status, name, detail, SETTLE),
            Outcome::Committed => Self::new(status, name, detail, NEVER_AGAIN),
        }
    }

    fn internal(name: &str, detail: &str, cause: impl Display) -> Self {
        Self::new(500, name, detail, REPORT).caused_by(cause)
    }

    fn invalid(fault: Fault) -> Self {
        let (status, name) = match &fault {
            Fault::Panic(_) => return Self::internal("faulty", "the service's code failed", fault),
            Fault::TooLarge { what: "body" | "command", .. } => (413, "too-large"),
            Fault::TooLarge { what: "key", .. } => (414, "too-large"),
            _ => (400, "invalid"),
        };
        Self::new(status, name, fault, "change the input")
    }

    fn of(error: Error<Option<Value>>) -> Self {
        let outcome = error.outcome();
        let problem = match error {
            Error::Rejected { entity, reason, .. } => {
                let detail = format_args!("{entity} rejected the command");
                let remedy = "change the command, or send it anew once the entity has changed";
                let problem = Self::new(409, "rejected", detail, remedy);
                reason.into_iter().fold(problem, |problem, it| problem.with("rejection", it))
            }
            Error::Conflict { entity, actual, .. } => {
                let detail = format_args!("{entity} is at version {actual}, not as expected");
                Self::new(409, "conflict", detail, READ_AGAIN)
            }
            Error::Fenced { entity } => {
                Self::new(409, "fenced", format_args!("the hold on {entity} ended"), READ_AGAIN)
            }
            Error::NotFound { entity } => {
                Self::new(404, "not-found", format_args!("{entity} has no events"), "check the key")
            }
            Error::Erased { entity, .. } => {
                Self::new(410, "erased", format_args!("{entity} is erased"), "use another key")
            }
            Error::LostPosition { position } => {
                Self::lost_history(format_args!("{position} is not in this store's history"))
            }
            Error::KeyReused { entity } => {
                let detail = format_args!("{entity} got this Idempotency-Key with another command");
                Self::new(422, "idempotency-key-reused", detail, "use a new Idempotency-Key")
            }
            Error::Invalid { fault } => Self::invalid(fault),
            Error::Overloaded { entity } => {
                Self::new(503, "overloaded", format_args!("{entity} is overloaded"), PAUSE)
            }
            Error::Closed => Self::new(503, "closed", "the service is shutting down", PAUSE),
            Error::TimedOut { .. } => {
                Self::interrupted(504, "timed-out", "the call passed its deadline", outcome)
            }
            Error::Unavailable { cause, .. } | Error::Open { cause } => {
                Self::interrupted(500, "unavailable", "the store failed", outcome).caused_by(cause)
            }
            Error::ReceiptUnreadable { cause, .. } => {
                let detail = "this Idempotency-Key has been answered, but the answer is unreadable";
                Self::new(500, "receipt-unreadable", detail, NEVER_AGAIN).caused_by(cause)
            }
            Error::Faulty { fault, .. } => {
                Self::internal("faulty", "the entity's code failed", fault)
            }
            Error::Unreadable { entity, version, cause } => {
                let detail = format!("{entity} cannot be read at version {version}");
                Self::internal("unreadable", &detail, cause)
            }
            Error::Misuse { problem } => {
                Self::internal("misuse", "the service is set up wrongly", problem)
            }
        };
        problem.with_outcome(outcome)
    }
}

impl<R: Serialize> From<Error<R>> for Problem {
    fn from(error: Error<R>) -> Self {
        // It is still a rejection where JSON cannot hold its reason.
        Self::of(error.map_rejection(|reason| {
            let json = json::encode(&reason)
                .inspect_err(|cause| tracing::error!(cause, "JSON cannot hold a rejection"));
            serde_json::from_slice(&json.ok()?).ok()
        }))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::of(error.widen())
    }
}

/// The problem has no `rejection`. To give one, use [`Error::map_rejection`] first.
impl From<Error<AnyRejection>> for Problem {
    fn from(error: Error<AnyRejection>) -> Self {
        Self::of(error.map_rejection(|_| None))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).expect("a problem has a valid status");
        // Caches keep a 404 or a 410 unless they are told not to.
        let headers = [(CONTENT_TYPE, "application/problem+json"), (CACHE_CONTROL, "no-store")];
        let mut response = (status, headers, self.to_json()).into_response();
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if let Some(stamp) = self.0.stamp {
            stamp.put_on(&mut response);
        }
        response
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}: {})", self.0.detail, self.0.outcome, self.0.remedy)
    }
}

impl std::error::Error for Problem {}
