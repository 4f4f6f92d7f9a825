//! A service for a test to call.

use std::ops::Deref;
use std::path::Path;

use annalist::http::Routes;
use annalist::store::{self, MemoryStore};
use annalist::testkit::FaultyStore;
use annalist::{Builder, Runtime};
use annalist_examples::account::Account;
use axum::Router;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::client::Client;
use crate::entities::Oddity;

pub struct Service {
    pub runtime: Runtime,
    pub faults: FaultyStore,
    pub client: Client,
}

impl Service {
    pub async fn start() -> Self {
        Self::with(builder(), routes).await
    }

    pub async fn with(builder: Builder, routes: impl FnOnce(&Runtime) -> Router) -> Self {
        let faults = FaultyStore::new(MemoryStore::new());
        let runtime = builder.open_store(faults.clone()).await.unwrap();
        Self { client: serve(routes(&runtime)).await, runtime, faults }
    }

    pub async fn version(&self, key: &str) -> u64 {
        self.runtime.entity::<Account>(key).read(|_| ()).await.unwrap().version.into()
    }
}

impl Deref for Service {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub fn builder() -> Builder {
    Runtime::builder().register::<Account>().register::<Oddity>()
}

pub fn routes(runtime: &Runtime) -> Router {
    Router::new()
        .nest("/account", Routes::<Account>::new(runtime).into_router())
        .nest("/strict", Routes::<Account>::new(runtime).require_precondition().into_router())
        .nest("/oddity", Routes::<Oddity>::new(runtime).into_router())
}

pub async fn serve(app: Router) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client(listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    client
}

pub fn deposit(amount: u64) -> Value {
    json!({ "Deposit": { "amount": amount } })
}

pub fn withdraw(amount: u64) -> Value {
    json!({ "Withdraw": { "amount": amount } })
}

/// A service restored from a backup of version 1 of account `a`, which has since got another
/// version 2; and the ETags that versions 1 and 2 had before the restore.
pub async fn restored(dir: &Path) -> (Client, [String; 2]) {
    let open = async |name| {
        let runtime = builder().open(dir.join(name)).await.unwrap();
        (serve(routes(&runtime)).await, runtime)
    };
    let (client, runtime) = open("first").await;
    let kept = client.post("/account/a", &[], deposit(1)).await;
    runtime.shutdown().await.unwrap();
    store::backup(dir.join("first"), dir.join("backups"), |_| {}).unwrap();

    let (client, runtime) = open("first").await;
    let lost = client.post("/account/a", &[("if-match", kept.etag())], deposit(10)).await;
    assert_eq!(lost.status, 200, "an ETag outlives a restart");
    runtime.shutdown().await.unwrap();

    store::restore(dir.join("backups"), dir.join("second"), |_| {}).unwrap();
    let (client, _) = open("second").await;
    assert_eq!(client.post("/account/a", &[], deposit(100)).await.body, "101");
    (client, [kept.etag().into(), lost.etag().into()])
}
