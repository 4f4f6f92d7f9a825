//! The entities of the scenarios that an account does not serve.

use std::time::SystemTime;

use annalist::kit::queue::Job;
use annalist::{Context, Entity};
use serde::{Deserialize, Serialize};

use crate::account::{self, Account};

/// A large state: items of about 50 bytes, each with a count.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Stock(pub Vec<Item>);

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Item {
    name: String,
    pub count: u64,
}

/// Both its command and its event.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum Change {
    List { items: u64 },
    Receive { item: u64, reference: u64 },
}

impl Entity for Stock {
    const KIND: &'static str = "stock";
    type Key = u8;
    type Command = Change;
    type Event = Change;
    type Reply = ();
    type Rejection = ();

    fn handle(&self, change: Change, cx: &mut Context<Self>) -> Result<(), ()> {
        cx.emit(change);
        Ok(())
    }

    fn apply(&mut self, change: &Change) {
        match *change {
            Change::List { items } => {
                self.0
                    .extend((0..items).map(|item| Item { name: format!("{item:035}"), count: 0 }));
            }
            Change::Receive { item, .. } => self.0[item as usize].count += 1,
        }
    }
}

/// Sends messages and sets timers, and stores one event for each command.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub rung: u64,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Errand {
    Pay { account: u64, reference: u64 },
    Arm { timer: u64, due: SystemTime },
    Ring,
}

impl Entity for Agent {
    const KIND: &'static str = "agent";
    type Key = u64;
    type Command = Errand;
    type Event = Errand;
    type Reply = ();
    type Rejection = ();

    fn handle(&self, errand: Errand, cx: &mut Context<Self>) -> Result<(), ()> {
        match errand {
            Errand::Pay { account, reference } => {
                let deposit = account::Command::Deposit { amount: 1, reference };
                cx.send::<Account>(account::name(account), deposit);
            }
            Errand::Arm { timer, due } => cx.set_timer(timer.to_string(), due, Errand::Ring),
            Errand::Ring => {}
        }
        cx.emit(errand);
        Ok(())
    }

    fn apply(&mut self, errand: &Errand) {
        self.rung += u64::from(*errand == Errand::Ring);
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Task(pub u64);

impl Job for Task {
    const KIND: &'static str = "tasks";
    const CAPACITY: usize = usize::MAX;
}
