//! The entity under test. Each event says which command made it and what state its handler saw,
//! so the log alone shows a command that ran twice or on the wrong state.

use std::panic::resume_unwind;
use std::time::{Duration, SystemTime};

use annalist::{Context, Entity};
use serde::{Deserialize, Serialize};

/// An account's number. Its key is a text, so that a purge has something to remove.
pub type Number = u8;

/// The key of an account.
pub fn key(number: Number) -> String {
    format!("holder-{number}")
}

/// The number in a key.
pub fn number(key: &str) -> Number {
    key.trim_start_matches("holder-").parse().expect("the key is an account's")
}

/// A balance, and a hash of all the events behind it, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Account {
    pub balance: i64,
    pub digest: u64,
}

/// An action, and the id of the call that it goes back to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Command {
    pub id: u64,
    pub action: Action,
}

/// What an account can do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Action {
    /// Adds `amount` in each of so many events.
    Deposit {
        amount: i64,
        events: u8,
    },
    Withdraw(i64),
    /// Withdraws, and sends a `Credit`, after which the sender gets `Settle` or `Refund`.
    Pay {
        to: Number,
        amount: i64,
    },
    /// Rejected by one state in four.
    Credit(i64),
    Settle,
    Refund(i64),
    /// Sets a timer. If `again`, its handler sets it once more.
    Arm {
        timer: u8,
        millis: u64,
        again: bool,
    },
    Disarm {
        timer: u8,
    },
    Fire {
        timer: u8,
        due: SystemTime,
        again: bool,
    },
    PanicInHandle,
    PanicInApply,
    BreakInvariant,
}

/// A command that was accepted, and the state that it was decided on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Event {
    pub command: Command,
    pub seen: Account,
}

/// A configuration under which one timer or message in eight panics, and so is parked.
pub struct Brittle(pub bool);

impl Action {
    /// How many events it emits.
    pub fn events(self) -> u64 {
        if let Self::Deposit { events, .. } = self { events.into() } else { 1 }
    }

    /// What each of those events adds to the balance.
    pub fn change(self) -> i64 {
        match self {
            Self::Deposit { amount, .. } | Self::Credit(amount) | Self::Refund(amount) => amount,
            Self::Withdraw(amount) | Self::Pay { amount, .. } => -amount,
            _ => 0,
        }
    }

    /// Whether it fails in the entity's code.
    pub fn is_faulty(self) -> bool {
        matches!(self, Self::PanicInHandle | Self::PanicInApply | Self::BreakInvariant)
    }

    /// Whether it comes as a timer or a message, rather than from a caller.
    pub fn is_deferred(self) -> bool {
        matches!(self, Self::Credit(_) | Self::Settle | Self::Refund(_) | Self::Fire { .. })
    }
}

impl Account {
    /// The state after one event of this command.
    pub fn after(self, command: Command) -> Self {
        let digest = (self.digest.rotate_left(17) ^ command.id).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { balance: self.balance + command.action.change(), digest }
    }
}

/// Unlike `panic!`, it prints nothing and does not fail a simulation.
pub(crate) fn inject_panic() -> ! {
    resume_unwind(Box::new("an injected panic"))
}

impl Entity for Account {
    const KIND: &'static str = "account";
    const STATE_VERSION: Option<u32> = Some(1);
    const KEEP_EVENTS: Option<u64> = Some(2);
    type Key = String;
    type Command = Command;
    type Event = Event;
    /// Both are the state that the handler saw.
    type Reply = Self;
    type Rejection = Self;

    fn handle(&self, command: Command, cx: &mut Context<Self>) -> Result<Self, Self> {
        let Command { id, action } = command;
        let next = |action| Command { id, action };
        if action.is_deferred() && id % 8 == 0 && cx.config().is_some_and(|Brittle(it)| *it) {
            inject_panic();
        }
        (0..action.events()).for_each(|_| cx.emit(Event { command, seen: *self }));
        let mut arm = |timer: u8, millis, again| {
            let due = cx.now() + Duration::from_millis(millis);
            cx.set_timer(timer.to_string(), due, next(Action::Fire { timer, due, again }));
        };
        match action {
            Action::Arm { timer, millis, again } => arm(timer, millis, again),
            Action::Fire { timer, again: true, .. } => arm(timer, 1, false),
            Action::Disarm { timer } => cx.cancel_timer(timer.to_string()),
            Action::Pay { to, amount } => {
                cx.send::<Self>(key(to), next(Action::Credit(amount)))
                    .on_success(next(Action::Settle))
                    .on_rejection(next(Action::Refund(amount)));
            }
            Action::Credit(_) if self.digest >> 62 == 3 => return Err(*self),
            Action::PanicInHandle => inject_panic(),
            _ => {}
        }
        if self.balance + action.change() < 0 { Err(*self) } else { Ok(*self) }
    }

    fn apply(&mut self, event: &Event) {
        // First, so that a fault leaves a state behind that must not be used again.
        *self = self.after(event.command);
        match event.command.action {
            Action::PanicInApply => inject_panic(),
            Action::BreakInvariant => self.balance = -1,
            _ => {}
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        if self.balance < 0 { Err("the balance is not negative") } else { Ok(()) }
    }
}
