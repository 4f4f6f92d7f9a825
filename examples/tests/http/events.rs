use std::time::Duration;

use annalist::Runtime;
use annalist::http::Routes;
use annalist_examples::account::Account;
use serde_json::json;

use crate::entities::Oddity;
use crate::service::{Service, builder, deposit, restored};

const LAST: &str = "last-event-id";

#[tokio::test]
async fn a_stream_catches_up_follows_and_resumes() {
    let service = Service::start().await;
    let mut early = service.events("/account/a/events", &[]).await;
    let first = service.post("/account/a", &[], deposit(1)).await;
    service.post("/account/b", &[], deposit(9)).await;
    service.post("/account/a", &[], deposit(2)).await;
    let (id, data) = early.next().await;
    assert_eq!(data["event"], json!({ "Deposited": { "amount": 1 } }));
    let (second, _) = early.next().await;

    let from_etag = format!("/account/a/events?after={}", first.etag().replace('"', "%22"));
    let mut streams = [
        (service.events("/account/a/events", &[]).await, 1),
        (service.events("/account/a/events", &[(LAST, &id)]).await, 2),
        (service.events(&from_etag, &[]).await, 2),
        (service.events(&from_etag, &[(LAST, &second)]).await, 3),
    ];
    service.post("/account/a", &[], deposit(3)).await;
    for (events, from) in &mut streams {
        for version in *from..=3 {
            assert_eq!(events.next().await.1["version"], version);
        }
    }
}

#[tokio::test]
async fn an_id_that_is_malformed_or_not_yet_reached_is_refused() {
    let service = Service::start().await;
    service.get("/account/a/events", &[(LAST, "7")]).await.refused(400, "bad-header");
    service.get("/account/a/events?after=x", &[]).await.refused(400, "bad-query");
    service.get("/account/a/events", &[(LAST, "1-7")]).await.refused(410, "lost-history");
}

#[tokio::test]
async fn after_a_restore_a_kept_id_resumes_and_a_lost_one_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let (client, [kept, lost]) = restored(dir.path()).await;
    client.get("/account/a/events", &[(LAST, &lost)]).await.refused(410, "lost-history");
    let (_, data) = client.events("/account/a/events", &[(LAST, &kept)]).await.next().await;
    assert_eq!(data["event"]["Deposited"]["amount"], 100);
    let (id, _) = client.events("/account/a/events", &[]).await.next().await;
    assert_eq!(id, kept.trim_matches('"'));
}

#[tokio::test]
async fn a_stream_never_resumes_across_trimmed_events() {
    let service = Service::start().await;
    for _ in 0..5 {
        service.post("/oddity/a:1", &[], json!({ "Note": "one\n\ndata: two" })).await;
    }
    assert_eq!(service.runtime.entity::<Oddity>(("a", 1)).trim().await.unwrap(), 3.into());
    service.get("/oddity/a:1/events", &[(LAST, "1-2")]).await.refused(410, "lost-history");
    let (id, data) = service.events("/oddity/a:1/events", &[(LAST, "1-3")]).await.next().await;
    assert_eq!((&*id, &data["event"]["Noted"]), ("1-4", &json!("one\n\ndata: two")));
}

#[tokio::test]
async fn a_stream_ends_with_a_problem_rather_than_skip_an_event() {
    let service = Service::start().await;
    service.post("/oddity/a:1", &[], json!({ "Divide": [1, 0] })).await;
    service.post("/oddity/a:1", &[], json!({ "Note": null })).await;
    let unrepresentable = service.events("/oddity/a:1/events", &[]).await;

    service.post("/account/a", &[], deposit(1)).await;
    let mut erased = service.events("/account/a/events", &[]).await;
    erased.next().await;
    service.runtime.entity::<Account>("a").erase().await.unwrap();

    for (mut events, name) in [(unrepresentable, "unrepresentable"), (erased, "erased")] {
        let frame = events.frame().await.unwrap();
        assert!(frame.starts_with("event: problem\n"), "{frame}");
        assert!(frame.contains(&format!("urn:annalist:{name}")), "{frame}");
        assert_eq!(events.frame().await, None);
    }
}

#[tokio::test]
async fn a_quiet_stream_is_kept_alive_past_the_deadline_and_ends_with_the_runtime() {
    let routes = |runtime: &Runtime| {
        Routes::<Account>::new(runtime).keep_alive(Duration::from_millis(400)).into_router()
    };
    let service = Service::with(builder().timeout(Duration::from_secs(1)), routes).await;
    let mut events = service.events("/a/events", &[]).await;
    for _ in 0..3 {
        assert_eq!(events.frame().await.unwrap(), ":\n\n");
    }
    service.runtime.shutdown().await.unwrap();
    while let Some(frame) = events.frame().await {
        assert_eq!(frame, ":\n\n");
    }
}
