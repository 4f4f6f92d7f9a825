//! Spans continue the caller's, and record no key or payload.

use tracing::Instrument;

use crate::puppet::*;
use crate::support::*;

#[tokio::test]
#[ignore = "another test runs it, as a process: a subscriber for all threads is global"]
async fn trace_some_calls() {
    let Some(folder) = Job::folder() else { return };
    report_traces();
    let runtime = with_puppet().open(folder).await.unwrap();
    let puppet = runtime.entity::<Puppet>("secret key");
    let calls = async {
        let carry = puppet.send(Do::Carry("secret payload".into()));
        carry.idempotency_key("secret retry").metadata("user", "secret user").await.unwrap();
        puppet.read(|_| tracing::info!("in the read")).await.unwrap();
        puppet.send(Do::BreakInvariant).await.unwrap_err();
    };
    calls.instrument(tracing::info_span!("caller")).await;
    runtime.shutdown().await.unwrap();
}

#[test]
fn spans_continue_the_callers_and_hold_no_key_or_payload() {
    let folder = tempdir().unwrap();
    let lines = Job::start("traces::trace_some_calls", folder.path()).succeed();
    let line = |text| lines.iter().find(|line| line.contains(text)).expect(text);
    assert_says(line("in the handler"), &["caller:annalist.command{", "kind=\"puppet\""]);
    assert_says(line("in the read"), &["caller:annalist.read{"]);
    assert_says(line("it is whole"), &["caller:annalist.command{"]);
    assert_says(line("annalist.commit"), &["events="]);
    assert_eq!(lines.iter().find(|line| line.contains("secret")), None);
}
