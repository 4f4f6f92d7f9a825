use annalist::http::{Call, JsonBody, Keyed, Routes};
use annalist::{Metadata, Runtime};
use annalist_examples::account::{Account, Command};
use axum::Router;
use axum::extract::Request;
use axum::middleware::map_request;
use axum::routing::{get, post};
use futures::TryStreamExt;
use serde_json::json;

use crate::entities::Oddity;
use crate::service::{Service, builder, deposit};

#[tokio::test]
async fn a_read_gets_the_state_and_the_etag_of_the_last_command() {
    let service = Service::start().await;
    service.get("/account/a", &[]).await.refused(404, "not-found");
    let sent = service.post("/account/a", &[], deposit(5)).await;
    assert_eq!((sent.status, &*sent.body), (200, "5"));

    let read = service.get("/account/a", &[]).await;
    assert_eq!((read.json(), read.etag()), (json!({ "balance": 5 }), sent.etag()));
    assert_eq!(read.header("content-type"), Some("application/json"));
    assert_eq!(read.header("cache-control"), Some("no-cache"));

    let head = service.call("HEAD /account/a", &[], ()).await;
    assert_eq!((head.status, &*head.body, head.etag()), (200, "", read.etag()));
    assert_eq!(head.header("content-length"), read.header("content-length"));
    assert_eq!(service.call("HEAD /account/a/events", &[], ()).await.status, 200);

    let other = service.call("DELETE /account/a", &[], ()).await;
    other.refused(405, "method-not-allowed");
    assert_eq!(other.header("allow"), Some("GET,HEAD,POST"));
}

#[tokio::test]
async fn keys_are_percent_decoded_once_and_parsed() {
    let service = Service::start().await;
    for (encoded, key) in [("a%2Fevents", "a/events"), ("%C3%A9+%2541", "é+%41")] {
        service.post(&format!("/account/{encoded}"), &[], deposit(1)).await;
        assert_eq!(service.version(key).await, 1);
    }
    service.post("/oddity/a~:b%3A7", &[], json!({ "Note": "x" })).await;
    let read = service.runtime.entity::<Oddity>(("a:b", 7)).read(|_| ()).await.unwrap();
    assert_eq!(u64::from(read.version), 1);

    for path in ["/account/%FF", "/oddity/a", "/oddity/a:b", "/oddity/a:1:2/events"] {
        service.get(path, &[]).await.refused(400, "bad-key");
    }
    service.get(&format!("/account/{}", "k".repeat(1025)), &[]).await.refused(414, "too-large");
}

#[tokio::test]
async fn a_layers_metadata_is_stored_with_the_events_but_not_streamed() {
    let identify = async |mut request: Request| {
        request.extensions_mut().insert(Metadata::from_iter([("user", "ada")]));
        request
    };
    let routes = |runtime: &Runtime| {
        let accounts = Routes::<Account>::new(runtime).into_router();
        Router::new().nest("/{key}/account", accounts).layer(map_request(identify))
    };
    let service = Service::with(builder(), routes).await;
    service.post("/tenant/account/a", &[], deposit(1)).await;
    let stored = service.runtime.entity::<Account>("a").history(..).try_next().await.unwrap();
    assert_eq!(stored.unwrap().metadata.get("user"), Some("ada"));
    let (_, data) = service.events("/tenant/account/a/events", &[]).await.next().await;
    assert!(!data.to_string().contains("\"ada\""));
}

#[tokio::test]
async fn a_route_of_ones_own_keeps_its_own_expectations() {
    let pay_in = async |Keyed(account): Keyed<Account>, call: Call, JsonBody(amount)| {
        let request = account.send(Command::Deposit { amount }).expect(|it| u64::from(it) < 2);
        call.send(request).await.map(|sent| sent.map(|balance| json!({ "now": balance })))
    };
    let balance = async |Keyed(account): Keyed<Account>, call: Call| {
        call.read(&account, |account| account.balance).await
    };
    let routes = |runtime: &Runtime| {
        let router = Router::new().route("/{key}", post(pay_in).get(balance));
        router.route("/", get(balance)).with_state(runtime.clone())
    };
    let service = Service::with(builder(), routes).await;
    let first = service.post("/a", &[], json!(5)).await;
    assert_eq!(first.json(), json!({ "now": 5 }));
    assert_eq!(service.get("/a", &[("if-none-match", first.etag())]).await.status, 304);

    let second = service.post("/a", &[("if-match", first.etag())], json!(1)).await;
    service.post("/a", &[("if-match", second.etag())], json!(1)).await.refused(409, "conflict");
    assert_eq!(service.get("/a", &[]).await.body, "6");
    service.get("/", &[]).await.refused(500, "misuse");
}
