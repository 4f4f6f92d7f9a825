//! An HTTP client that sends just what a test says, each request on a connection of its own.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

pub type Headers<'a> = &'a [(&'a str, &'a str)];

pub const JSON: (&str, &str) = ("content-type", "application/json");

/// Fails a test that would otherwise hang.
pub async fn soon<T>(work: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it ended in time")
}

/// Waits for what gives no signal.
pub async fn eventually(mut is_so: impl AsyncFnMut() -> bool) {
    soon(async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await
}

#[derive(Clone, Copy)]
pub struct Client(pub SocketAddr);

impl Client {
    async fn begin(self, line: &str, headers: Headers<'_>, body: Body) -> Response<Incoming> {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path).header("host", "localhost");
        let request =
            headers.iter().fold(request, |it, (name, value)| it.header(*name, value.as_bytes()));
        let socket = TokioIo::new(TcpStream::connect(self.0).await.unwrap());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        soon(sender.send_request(request.body(body).unwrap())).await.unwrap()
    }

    /// `line` is a method and a path.
    pub async fn call(self, line: &str, headers: Headers<'_>, body: impl Into<Body>) -> Answer {
        let (head, body) = self.begin(line, headers, body.into()).await.into_parts();
        let body = String::from_utf8(soon(body.collect()).await.unwrap().to_bytes().into());
        Answer { status: head.status.as_u16(), headers: head.headers, body: body.unwrap() }
    }

    pub async fn get(self, path: &str, headers: Headers<'_>) -> Answer {
        self.call(&format!("GET {path}"), headers, ()).await
    }

    pub async fn post(self, path: &str, headers: Headers<'_>, command: Value) -> Answer {
        self.call(&format!("POST {path}"), &[headers, &[JSON]].concat(), command.to_string()).await
    }

    pub async fn events(self, path: &str, headers: Headers<'_>) -> Events {
        let response = self.begin(&format!("GET {path}"), headers, Body::empty()).await;
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Events { body: response.into_body(), unread: String::new() }
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn etag(&self) -> &str {
        self.header("etag").expect("it has an ETag")
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// Asserts that it is a whole problem of this status, type and outcome, and returns it.
    #[track_caller]
    pub fn problem(&self, status: u16, name: &str, outcome: &str) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.header("content-type"), Some("application/problem+json"));
        assert_eq!(self.header("retry-after").is_some(), status == 503);
        let problem = self.json();
        assert_eq!(problem["type"], format!("urn:annalist:{name}"));
        assert_eq!(problem["status"], status);
        assert_eq!(problem["outcome"], outcome);
        for member in ["title", "detail", "remedy"] {
            assert_ne!(problem[member].as_str().unwrap(), "");
        }
        problem
    }

    #[track_caller]
    pub fn refused(&self, status: u16, name: &str) -> Value {
        self.problem(status, name, "not committed")
    }
}

pub struct Events {
    body: Incoming,
    unread: String,
}

impl Events {
    /// The lines up to the next empty one. `None` once the stream has ended cleanly.
    pub async fn frame(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.find("\n\n") {
                return Some(self.unread.drain(..end + 2).collect());
            }
            let data = soon(self.body.frame()).await?.unwrap().into_data().unwrap();
            self.unread.push_str(str::from_utf8(&data).unwrap());
        }
    }

    /// The next event's id and data.
    pub async fn next(&mut self) -> (String, Value) {
        let frame = self.frame().await.expect("the stream goes on");
        let field = |name| frame.lines().find_map(|line| line.strip_prefix(name)).expect(&frame);
        (field("id: ").into(), serde_json::from_str(field("data: ")).unwrap())
    }
}
