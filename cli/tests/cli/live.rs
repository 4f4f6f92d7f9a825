//! Commands beside a runtime that is writing.

use std::io::{BufRead, BufReader};
use std::process::Child;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::task::block_in_place;

use crate::kinds::{Command::Deposit, Wallet};
use crate::support::{Place, column};

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_command_sees_every_answered_event_while_more_are_written() {
    let place = Place::stocked().await;
    let runtime = place.open("data").await;
    let (answers, mut answered) = watch::channel(0);
    let writer = tokio::spawn(async move {
        while !answers.is_closed() {
            let sent = runtime.entity::<Wallet>("busy").send(Deposit { amount: 1 }).await.unwrap();
            let version = u64::from(sent.version);
            answers.send_replace(version);
            if version % 200 == 0 {
                // It flushes and compacts, so files come and go under the readers.
                runtime.purge().await.unwrap();
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
    for round in 0..3 {
        let seen = *answered.borrow();
        let least = *answered.wait_for(|version| *version > seen + 150).await.unwrap();
        block_in_place(|| {
            for command in ["info", "list", "tail", "consumers", "timers", "verify"] {
                place.text(&format!("{command} data"));
            }
            place.text("backup data backups");
            place.text(&format!("restore copy{round} backups"));
            let mut exported = place.json("export data");
            exported.retain(|entry| entry["key"] == "busy");
            let copied = place.json(&format!("history copy{round} wallet busy"));
            for events in [exported, copied, place.json("history data wallet busy")] {
                assert!(events.len() as u64 >= least);
                assert_eq!(column(&events, "version"), Value::from_iter(1..=events.len()));
            }
        });
    }
    drop(answered);
    writer.await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tail_follows_each_event_once_through_a_purge_and_a_restart() {
    let place = Place::empty();
    let mut runtime = place.open("data").await;
    runtime.entity::<Wallet>("ann").send(Deposit { amount: 1 }).await.unwrap();
    let mut tail = Running(place.command("tail data --follow --json").spawn().unwrap());
    let mut lines = BufReader::new(tail.0.stdout.take().unwrap()).lines();
    let mut next = || {
        let line = block_in_place(|| lines.next()).expect("tail has ended").unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["version"].clone()
    };
    assert_eq!(next(), 1);
    for round in 0..4 {
        for _ in 0..20 {
            runtime.entity::<Wallet>("ann").send(Deposit { amount: 1 }).await.unwrap();
        }
        match round {
            1 => runtime.purge().await.unwrap(),
            2 => {
                runtime.shutdown().await.unwrap();
                runtime = place.open("data").await;
            }
            _ => {}
        }
        (2..22).for_each(|version| assert_eq!(next(), round * 20 + version));
    }
}
