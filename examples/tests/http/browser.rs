//! Headless Chromium, driven by the DevTools protocol over a pair of pipes.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use crate::client::{eventually, soon};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --remote-debugging-pipe";

pub struct Browser {
    child: Child,
    output: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    /// What it has said without being asked.
    notices: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        // The protocol goes in at descriptor 3, and comes out at 4.
        let mut child = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(FLAGS.split(' '))
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .args(is_root.then_some("--no-sandbox"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Self { child, output, session: None, calls: 0, notices: Vec::new(), _profile: profile };
        let page = browser.call("Target.createTarget", json!({ "url": "about:blank" })).await;
        let attach = json!({ "targetId": page["targetId"], "flatten": true });
        let session = browser.call("Target.attachToTarget", attach).await["sessionId"].take();
        browser.session = Some(session);
        for method in ["Network.enable", "Runtime.enable", "Log.enable"] {
            browser.call(method, json!({})).await;
        }
        browser
    }

    async fn call(&mut self, method: &str, params: Value) -> Value {
        const GONE: &str = "`chromium` must be on PATH, and keep running";
        self.calls += 1;
        let mut call = json!({ "id": self.calls, "method": method, "params": params });
        self.session.iter().for_each(|session| call["sessionId"] = session.clone());
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(format!("{call}\0").as_bytes()).await.expect(GONE);
        loop {
            let mut message = Vec::new();
            soon(self.output.read_until(0, &mut message)).await.unwrap();
            message.pop().expect(GONE);
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == self.calls {
                assert_eq!(message["error"], Value::Null, "{method}");
                return message["result"].take();
            }
            self.notices.push(message);
        }
    }

    pub async fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url })).await;
    }

    pub async fn run(&mut self, script: &str) -> Value {
        let script = json!({ "expression": script, "returnByValue": true });
        let mut result = self.call("Runtime.evaluate", script).await;
        assert_eq!(result["exceptionDetails"], Value::Null);
        result["result"]["value"].take()
    }

    /// Waits until the element that `selector` finds has this text in it.
    pub async fn sees(&mut self, selector: &str, text: &str) {
        let script = format!("document.querySelector({})?.textContent ?? ''", json!(selector));
        println!("looking for {text:?} in {selector}");
        eventually(async || self.run(&script).await.as_str().unwrap().contains(text)).await;
    }

    /// The URL of each request that its page has made.
    pub fn requests(&self) -> impl Iterator<Item = &str> {
        let sent = self.notices.iter().filter(|it| it["method"] == "Network.requestWillBeSent");
        sent.map(|it| it["params"]["request"]["url"].as_str().unwrap())
    }

    /// Uncaught exceptions, failed requests, and what the page's policy blocked.
    pub fn errors(&self) -> Vec<&Value> {
        let is_error = |it: &&Value| {
            it["method"] == "Runtime.exceptionThrown" || it["params"]["entry"]["level"] == "error"
        };
        self.notices.iter().filter(is_error).collect()
    }

    /// Chromium leaves once its pipe is closed, which `wait` does.
    pub async fn close(mut self) {
        soon(self.child.wait()).await.unwrap();
    }
}
