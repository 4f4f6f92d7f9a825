//! A real `nats-server`, on loopback, for one test.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use annalist::nats::Publisher;
use annalist::nats::async_nats::jetstream::message::StreamMessage;
use annalist::nats::async_nats::{self, jetstream};
use tempfile::TempDir;

pub struct Server {
    process: Child,
    port: u16,
    folder: TempDir,
}

impl Server {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (process, port) = launch(&folder, "-1");
        Self { process, port, folder }
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn start_again(&mut self) {
        self.process = launch(&self.folder, &self.port.to_string()).0;
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// A client of its own, and the stream that takes `test.>`.
    pub async fn stream(&self) -> jetstream::stream::Stream {
        let (name, subjects) = ("test".into(), vec!["test.>".into()]);
        let config = jetstream::stream::Config {
            name,
            subjects,
            max_message_size: 50_000,
            ..Default::default()
        };
        connect(self.port, Duration::from_secs(20))
            .await
            .get_or_create_stream(config)
            .await
            .unwrap()
    }

    pub async fn messages(&self) -> Vec<StreamMessage> {
        let (stream, mut messages) = (self.stream().await, Vec::new());
        for sequence in 1..=stream.cached_info().state.last_sequence {
            messages.push(stream.get_raw_message(sequence).await.unwrap());
        }
        messages
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Returns once the server listens.
fn launch(folder: &TempDir, port: &str) -> (Child, u16) {
    let mut process = Command::new("nats-server")
        .env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin")
        .args(["--jetstream", "--addr", "127.0.0.1", "--port", port, "--store_dir"])
        .arg(folder.path())
        .stderr(Stdio::piped())
        .spawn()
        .expect("nats-server must be on PATH or in /usr/sbin: `./dev test` installs it");
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
    let port = log.find_map(|line| line.split_once("connections on 127.0.0.1:")?.1.parse().ok());
    std::thread::spawn(move || log.count());
    (process, port.expect("nats-server ended before it listened"))
}

pub async fn connect(port: u16, timeout: Duration) -> jetstream::Context {
    let options = async_nats::ConnectOptions::new()
        .reconnect_delay_callback(|_| Duration::from_millis(20))
        .connect(format!("127.0.0.1:{port}"));
    let mut context = jetstream::new(options.await.unwrap());
    context.set_timeout(timeout);
    context
}

pub async fn publisher(port: u16) -> Publisher {
    Publisher::new(connect(port, Duration::from_millis(300)).await, "test").unwrap()
}
