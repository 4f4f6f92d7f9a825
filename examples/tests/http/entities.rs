//! An entity that does what the account does not.

use std::collections::BTreeMap;

use annalist::{Context, Entity};
use serde::{Deserialize, Serialize};

pub const SECRET: &str = "/srv/secret/password";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Oddity {
    pub notes: Vec<Option<String>>,
    ratio: f64,
    grid: BTreeMap<(u8, u8), u8>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Note(Option<String>),
    Divide(f64, f64),
    Place(u8, u8),
    Panic,
    /// Notes the id of the trace that the handler runs in.
    NoteTrace,
    /// Sets a timer of this name, for now.
    Later(String, Box<Command>),
    /// Sends a message to the entity with the next number.
    Relay(Box<Command>),
}

impl Entity for Oddity {
    const KIND: &'static str = "oddity";
    const STATE_VERSION: Option<u32> = Some(1);
    const KEEP_EVENTS: Option<u64> = Some(2);
    type Key = (String, u32);
    type Command = Command;
    type Event = Event;
    type Reply = f64;
    type Rejection = ();

    fn handle(&self, command: Command, cx: &mut Context<Self>) -> Result<f64, ()> {
        match command {
            Command::Note(text) => cx.emit(Event::Noted(text)),
            Command::Place(x, y) => cx.emit(Event::Placed(x, y)),
            Command::Divide(a, b) => {
                cx.emit(Event::Divided(a / b));
                return Ok(a / b);
            }
            Command::NoteTrace => cx.emit(Event::Noted(Some(crate::traces::current_trace()))),
            Command::Later(name, command) => cx.set_timer(name, cx.now(), *command),
            Command::Relay(command) => {
                let (name, number) = cx.key().clone();
                cx.send::<Self>((name, number + 1), *command);
            }
            Command::Panic => panic!("{SECRET}"),
        }
        Ok(0.0)
    }

    fn apply(&mut self, event: &Event) {
        match event {
            Event::Noted(text) => self.notes.push(text.clone()),
            Event::Divided(ratio) => self.ratio = *ratio,
            Event::Placed(x, y) => drop(self.grid.insert((*x, *y), 1)),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Noted(Option<String>),
    Divided(f64),
    Placed(u8, u8),
}
