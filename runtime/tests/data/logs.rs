//! A fault's line in the log holds no payload.

use crate::ledger::*;
use crate::support::*;

/// It is written, and then refused with its own text.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Picky(String);

impl TryFrom<String> for Picky {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Err(text)
    }
}

ledger!(Undecodable, Picky, |_| 0);
ledger!(Panics, u64, |_| panic!("out of sorts"));

#[tokio::test]
#[ignore = "another test runs it, as a process: a subscriber for all threads is global"]
async fn fail_twice() {
    let Some(_) = Job::folder() else { return };
    report_traces();
    let (_rig, ledger) = open::<Undecodable>(Runtime::builder()).await;
    assert_says(&ledger.send(vec![Picky("secret".into())]).await.unwrap_err(), &["secret"]);
    let (_rig, ledger) = open::<Panics>(Runtime::builder()).await;
    ledger.send(vec![1]).await.unwrap_err();
}

#[test]
fn a_fault_is_logged_without_its_payload_and_a_panic_with_its_text() {
    let mut lines = Job::start("logs::fail_twice", &std::env::temp_dir()).succeed();
    assert_eq!(lines.iter().find(|line| line.contains("secret")), None);
    lines.retain(|line| line.contains("a command failed"));
    assert_says(&lines[0], &["the event cannot be stored"]);
    assert_says(&lines[1], &["out of sorts"]);
}
