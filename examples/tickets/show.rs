//! A show, which never gives out more seats than it has.

use std::collections::BTreeSet;
use std::time::Duration;

use annalist::{Context, Entity};
use serde::{Deserialize, Serialize};

pub const SEATS: usize = 30;
pub const HOLD: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Show {
    pub held: BTreeSet<String>,
    pub sold: BTreeSet<String>,
}

/// Each names a fan.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum Command {
    Hold(String),
    Sell(String),
    Release(String),
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Held(String),
    Sold(String),
    Released(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    SoldOut,
    OneEach,
    NotHeld,
}

impl Entity for Show {
    const KIND: &'static str = "show";
    type Key = String;
    type Command = Command;
    type Event = Event;
    type Reply = ();
    type Rejection = Refusal;

    fn handle(&self, command: Command, cx: &mut Context<Self>) -> Result<(), Refusal> {
        match command {
            Command::Hold(fan) if self.held.contains(&fan) || self.sold.contains(&fan) => {
                return Err(Refusal::OneEach);
            }
            Command::Hold(_) if self.held.len() + self.sold.len() == SEATS => {
                return Err(Refusal::SoldOut);
            }
            Command::Hold(fan) => {
                cx.set_timer(&fan, cx.now() + HOLD, Command::Release(fan.clone()));
                cx.emit(Event::Held(fan));
            }
            Command::Sell(fan) | Command::Release(fan) if !self.held.contains(&fan) => {
                return Err(Refusal::NotHeld);
            }
            Command::Sell(fan) => {
                cx.cancel_timer(&fan);
                cx.emit(Event::Sold(fan));
            }
            Command::Release(fan) => {
                cx.cancel_timer(&fan);
                cx.emit(Event::Released(fan));
            }
        }
        Ok(())
    }

    fn apply(&mut self, event: &Event) {
        match event {
            Event::Held(fan) => drop(self.held.insert(fan.clone())),
            Event::Sold(fan) => self.sold.extend(self.held.take(fan)),
            Event::Released(fan) => drop(self.held.remove(fan)),
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        if self.held.len() + self.sold.len() > SEATS {
            Err("no seat is given twice")
        } else {
            Ok(())
        }
    }
}
