//! An entity that emits many events at once, and readers that note what they get.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use annalist::{
    BoxError, Builder, Consumer, ConsumerHandle, Context, Entity, Handle, Position, Projection,
    Recorded, View,
};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::common::{self, Rig};

/// Its command is how many events to emit.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Tally(pub u64);

impl Entity for Tally {
    const KIND: &'static str = "tally";
    const STATE_VERSION: Option<u32> = Some(1);
    const KEEP_EVENTS: Option<u64> = Some(1);
    type Key = String;
    type Command = u64;
    type Event = u64;
    type Reply = ();
    type Rejection = ();

    fn handle(&self, events: u64, cx: &mut Context<Self>) -> Result<(), ()> {
        (1..=events).for_each(|n| cx.emit(self.0 + n));
        Ok(())
    }

    fn apply(&mut self, count: &u64) {
        self.0 = *count;
    }
}

/// On real threads, which a hold on the store needs.
pub fn threaded() -> Builder {
    common::builder().register::<Tally>()
}

pub fn simulated() -> Builder {
    threaded().simulated(7).partitions(2)
}

pub async fn rig() -> Rig {
    Rig::open(simulated()).await
}

/// With time paused, this returns only once every task has had its turn.
pub async fn idle() {
    tokio::time::sleep(Duration::from_secs(5)).await;
}

pub fn upto(last: u64) -> Vec<u64> {
    (1..=last).collect()
}

impl Rig {
    pub fn tally(&self, key: &str) -> Handle<Tally> {
        self.runtime.entity(key)
    }

    pub async fn add(&self, key: &str, events: u64) -> Position {
        self.tally(key).send(events).await.unwrap().position
    }

    /// Starts a consumer, and waits until it is at the log's head.
    pub async fn drain(&self, consumer: Consumer) -> ConsumerHandle {
        let consumer = self.runtime.consume(consumer).await.unwrap();
        self.wait(&consumer).await;
        consumer
    }

    pub async fn wait(&self, consumer: &ConsumerHandle) {
        consumer.wait_for(self.runtime.position()).await.unwrap();
    }

    /// Starts a view, and waits until it is at the log's head.
    pub async fn build(&self, projection: Projection<String, u64>) -> View<String, u64> {
        let view = self.runtime.view(projection).await.unwrap();
        view.wait_for(self.runtime.position()).await.unwrap();
        view
    }
}

/// What a consumer has handled, and the events that it must fail on.
#[derive(Clone, Default)]
pub struct Target(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    handled: Vec<(String, u64)>,
    refused: BTreeSet<(String, u64)>,
    down: bool,
    calls: usize,
}

impl Target {
    pub fn take(&self, event: &Recorded<Tally>) -> Result<(), BoxError> {
        let (mut notes, event) = (self.0.lock().unwrap(), (event.key.clone(), event.event));
        notes.calls += 1;
        if notes.down || notes.refused.contains(&event) {
            return Err("refused".into());
        }
        notes.handled.push(event);
        Ok(())
    }

    /// A consumer named "c", whose calls end at once.
    pub fn consumer(&self) -> Consumer {
        let target = self.clone();
        Consumer::new("c").attempts(3).on(move |event| std::future::ready(target.take(&event)))
    }

    pub fn refuse(&self, key: &str, version: u64) {
        self.0.lock().unwrap().refused.insert((key.into(), version));
    }

    pub fn mend(&self) {
        self.0.lock().unwrap().refused.clear();
    }

    pub fn set_down(&self, down: bool) {
        self.0.lock().unwrap().down = down;
    }

    pub fn calls(&self) -> usize {
        self.0.lock().unwrap().calls
    }

    /// The versions that it has handled of one key, in order of arrival.
    pub fn of(&self, key: &str) -> Vec<u64> {
        let notes = self.0.lock().unwrap();
        notes.handled.iter().filter(|(it, _)| it == key).map(|(_, version)| *version).collect()
    }
}

/// Adds `step` for each event of a key, so an event that is applied twice shows.
pub fn counts(version: u32, step: u64) -> Projection<String, u64> {
    Projection::new("counts", version).on::<Tally>(
        move |rows, event| rows.update(event.key, |count| *count += step),
        |rows, key| {
            rows.delete(key);
            Ok(())
        },
    )
}

pub async fn rows(view: &View<String, u64>) -> Vec<(String, u64)> {
    view.scan("").try_collect().await.unwrap()
}
