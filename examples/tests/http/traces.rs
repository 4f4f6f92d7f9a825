use std::collections::HashMap;

use annalist::{Consumer, Metadata, Propagator, Recorded};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, TraceId, TracerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::level_filters::LevelFilter;
use tracing::{Instrument, Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::prelude::*;

use crate::client::soon;
use crate::entities::{Command, Oddity};
use crate::service::builder;

struct W3c;

impl Propagator for W3c {
    fn inject(&self, metadata: &mut Metadata) {
        let mut fields = HashMap::new();
        TraceContextPropagator::new().inject_context(&Span::current().context(), &mut fields);
        fields.into_iter().for_each(|(name, value)| metadata.insert(name, value));
    }

    fn extract(&self, metadata: &Metadata, span: &Span) {
        let fields: HashMap<String, String> =
            metadata.iter().map(|(name, value)| (name.into(), value.into())).collect();
        span.set_parent(TraceContextPropagator::new().extract(&fields)).unwrap();
    }
}

pub fn current_trace() -> String {
    info_span!("inner").context().span().span_context().trace_id().to_string()
}

#[tokio::test]
async fn one_trace_reaches_the_handler_a_timer_a_message_and_a_consumer() {
    let tracer = SdkTracerProvider::builder().build().tracer("test");
    let layer = tracing_opentelemetry::layer().with_tracer(tracer);
    tracing_subscriber::registry().with(LevelFilter::INFO).with(layer).init();
    let runtime = builder().propagate_traces(W3c).open_in_memory().await.unwrap();

    let mut traces = Vec::new();
    for name in ["a", "b"] {
        let caller = async {
            let oddity = runtime.entity::<Oddity>((name, 0));
            let note = || Box::new(Command::NoteTrace);
            for command in [*note(), Command::Later("t".into(), note()), Command::Relay(note())] {
                oddity.send(command).await.unwrap();
            }
            current_trace()
        };
        traces.push((name, caller.instrument(info_span!("caller")).await));
    }
    assert!(traces[0].1 != traces[1].1 && traces[0].1 != TraceId::INVALID.to_string());
    for (name, trace) in &traces {
        for (number, count) in [(0, 2), (1, 1)] {
            let all = move |it: &Oddity| (it.notes.len() == count).then(|| it.notes.clone());
            let notes = runtime.entity::<Oddity>((*name, number)).wait_until(all).await.unwrap();
            assert_eq!(notes.value, vec![Some(trace.clone()); count], "{name}:{number}");
        }
    }

    let (seen, mut consumed) = tokio::sync::mpsc::unbounded_channel();
    let consumer = Consumer::new("tracer").on(move |event: Recorded<Oddity>| {
        let seen = seen.clone();
        async move { Ok(seen.send((event.key.0, current_trace()))?) }
    });
    let _consumer = runtime.consume(consumer).await.unwrap();
    for _ in 0..6 {
        let (name, trace) = soon(consumed.recv()).await.unwrap();
        assert!(traces.contains(&(&name, trace)), "an event of {name} left its trace");
    }
}
