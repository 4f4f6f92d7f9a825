//! Carries a trace across a commit. A span cannot be stored, so its context goes in the metadata.

use std::sync::Arc;

use annalist_entities::{Metadata, catch};
use tracing::Span;

use crate::core::Core;
use crate::{Builder, record};

/// Connects Annalist to a tracing system such as OpenTelemetry, so that the spans of consumers,
/// timers and messages continue the trace of the command that caused them, even after a restart.
pub trait Propagator: Send + Sync + 'static {
    /// Adds the current span's context to a command's metadata. It runs on the caller's task.
    fn inject(&self, metadata: &mut Metadata);

    /// Makes the context in `metadata` the parent of `span`, which has not been entered yet.
    fn extract(&self, metadata: &Metadata, span: &Span);
}

impl Builder {
    /// Carries traces into consumers, timers and messages. Without it, their spans only record the
    /// `traceparent` that a caller put in the metadata.
    pub fn propagate_traces(mut self, propagator: impl Propagator) -> Self {
        self.config.propagator = Some(Arc::new(propagator));
        self
    }
}

impl Core {
    /// Makes `span` under the trace that this stored metadata belongs to, if it belongs to one.
    #[inline]
    pub(crate) fn continue_trace(&self, metadata: &[u8], span: impl FnOnce() -> Span) -> Span {
        if metadata.is_empty() || !tracing::span_enabled!(tracing::Level::INFO) {
            return span();
        }
        let metadata = record::read_metadata(metadata).unwrap_or_default();
        let (traceparent, propagator) = (metadata.get("traceparent"), &self.config.propagator);
        if traceparent.is_none() && propagator.is_none() {
            return span();
        }
        // At a level that services keep on, so that a handler's own spans find their parent.
        let parent = tracing::info_span!(parent: None, "annalist.continued", traceparent);
        propagator
            .iter()
            .for_each(|propagator| drop(catch(|| propagator.extract(&metadata, &parent))));
        parent.in_scope(|| span().or_current())
    }
}
