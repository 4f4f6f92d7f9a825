use annalist::testkit::StoreFault;

use crate::client::Answer;
use crate::service::{Service, deposit, withdraw};

const KEY: &str = "idempotency-key";

#[track_caller]
fn assert_replays(first: &Answer, again: &Answer) {
    assert_eq!(
        (first.status, &first.body, first.etag()),
        (again.status, &again.body, again.etag())
    );
    assert_eq!(first.header("idempotent-replayed"), None);
    assert_eq!(again.header("idempotent-replayed"), Some("true"));
}

#[tokio::test]
async fn a_retry_gets_the_first_response_though_its_precondition_is_stale() {
    let service = Service::start().await;
    let opened = service.post("/account/a", &[], deposit(1)).await;
    let send = async |key, command| {
        service.post("/account/a", &[(KEY, key), ("if-match", opened.etag())], command).await
    };
    let first = send(r"k\1", deposit(5)).await;
    assert_eq!(first.body, "6");
    service.post("/account/a", &[], deposit(100)).await;

    assert_replays(&first, &send(r"k\1", deposit(5)).await);
    assert_replays(&first, &send(r#""k\\1""#, deposit(5)).await);
    send(r"k\1", deposit(6)).await.refused(422, "idempotency-key-reused");
    send("other", deposit(5)).await.refused(412, "precondition-failed");
    assert_eq!(service.version("a").await, 3);
}

#[tokio::test]
async fn a_retry_gets_the_first_rejection() {
    let service = Service::start().await;
    service.post("/account/a", &[], deposit(1)).await;
    let first = service.post("/account/a", &[(KEY, "k")], withdraw(5)).await;
    assert_eq!(first.refused(409, "rejected")["rejection"], "Overdrawn");
    service.post("/account/a", &[], deposit(100)).await;
    assert_replays(&first, &service.post("/account/a", &[(KEY, "k")], withdraw(5)).await);
}

#[tokio::test]
async fn a_retry_settles_an_unknown_outcome() {
    let service = Service::start().await;
    service.faults.fail_next_commit(StoreFault::WrittenThenUnknown);
    let answer = service.post("/account/a", &[(KEY, "k")], deposit(5)).await;
    answer.problem(500, "unavailable", "unknown");
    assert_eq!(service.post("/account/a", &[(KEY, "k")], deposit(5)).await.body, "5");
    assert_eq!(service.version("a").await, 1);
}

#[tokio::test]
async fn a_malformed_key_is_never_ignored() {
    let service = Service::start().await;
    for key in ["", r#""""#, r#""k"#, r#"k""#, r#""a"b"#, r#""\k""#, "a, b", "é"] {
        service.post("/account/a", &[(KEY, key)], deposit(1)).await.refused(400, "bad-header");
    }
    let twice = service.post("/account/a", &[(KEY, "a"), (KEY, "b")], deposit(1)).await;
    twice.refused(400, "bad-header");
    let long = service.post("/account/a", &[(KEY, &"k".repeat(1025))], deposit(1)).await;
    assert!(long.refused(400, "invalid")["detail"].to_string().contains("1024"));
    assert_eq!(service.version("a").await, 0);
}
