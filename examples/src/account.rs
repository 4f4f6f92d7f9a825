//! The account that most examples use.

#![allow(missing_docs, reason = "the names say it all")]

use annalist::{Context, Entity};
use serde::{Deserialize, Serialize};

/// An account that cannot be overdrawn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub balance: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Deposit { amount: u64 },
    Withdraw { amount: u64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Deposited { amount: u64 },
    Withdrawn { amount: u64 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    Overdrawn,
    TooRich,
}

impl Entity for Account {
    const KIND: &'static str = "account";
    type Key = String;
    type Command = Command;
    type Event = Event;
    type Reply = u64;
    type Rejection = Refusal;

    fn handle(&self, command: Command, cx: &mut Context<Self>) -> Result<u64, Refusal> {
        match command {
            Command::Deposit { amount } => {
                let balance = self.balance.checked_add(amount).ok_or(Refusal::TooRich)?;
                cx.emit(Event::Deposited { amount });
                Ok(balance)
            }
            Command::Withdraw { amount } => {
                let balance = self.balance.checked_sub(amount).ok_or(Refusal::Overdrawn)?;
                cx.emit(Event::Withdrawn { amount });
                Ok(balance)
            }
        }
    }

    fn apply(&mut self, event: &Event) {
        match event {
            Event::Deposited { amount } => self.balance += amount,
            Event::Withdrawn { amount } => self.balance -= amount,
        }
    }
}
