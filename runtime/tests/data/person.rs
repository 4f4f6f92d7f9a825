//! An entity that leaves its key and data in every kind of row.

use std::path::Path;

use annalist::{Builder, Projection, View};

use crate::support::*;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Person {
    pub notes: Vec<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Ask {
    Note(String),
    NoteInAWeek(String),
    /// Has the person with this key note a text.
    Tell(String, String),
    /// Sends a message to a kind that is not registered, so it stays stored.
    TellNobody,
}

impl Entity for Person {
    const KIND: &'static str = "person";
    const STATE_VERSION: Option<u32> = Some(1);
    const KEEP_EVENTS: Option<u64> = Some(1);
    type Key = String;
    type Command = Ask;
    type Event = String;
    type Reply = Vec<String>;
    type Rejection = ();

    fn handle(&self, ask: Ask, cx: &mut Context<Self>) -> Result<Vec<String>, ()> {
        match ask {
            Ask::Note(text) => cx.emit(text),
            Ask::NoteInAWeek(text) => cx.set_timer("note", cx.now() + 7 * DAY, Ask::Note(text)),
            Ask::Tell(key, text) => drop(cx.send::<Self>(key, Ask::Note(text))),
            Ask::TellNobody => drop(cx.send::<Account>(cx.key(), Deposit(1))),
        }
        Ok(self.notes.clone())
    }

    fn apply(&mut self, text: &String) {
        self.notes.push(text.clone());
    }
}

pub fn people(clock: &TestClock) -> Builder {
    Runtime::builder().register::<Person>().snapshot_every(1).clock(clock.clone())
}

/// Each person's latest note.
pub async fn latest_notes(runtime: &Runtime, version: u32) -> View<String, String> {
    let projection = Projection::new("latest", version).on::<Person>(
        |rows, note| {
            rows.put(note.key, note.event);
            Ok(())
        },
        |rows, key| {
            rows.delete(key);
            Ok(())
        },
    );
    let view = runtime.view(projection).await.unwrap();
    view.wait_for(runtime.position()).await.unwrap();
    view
}

/// Whether any file has this text. Compression leaves a text with no repeats as it is.
pub fn on_disk(folder: &Path, text: &str) -> bool {
    files(folder).values().any(|bytes| String::from_utf8_lossy(bytes).contains(text))
}
