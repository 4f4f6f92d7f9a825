//! The types that the stored fixture was written with. They must never change.

use std::time::{Duration, SystemTime};

use annalist::{Builder, Context, Entity, Projection, Runtime, TestClock};
use serde::{Deserialize, Serialize};

pub const HOUR: Duration = Duration::from_secs(3600);

/// 2026-01-01T00:00:00Z, when everything in the fixture happened.
pub fn start() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_225_600)
}

/// [`Till`] is left out, so that a message to one is parked.
pub fn builder(clock: &TestClock) -> Builder {
    Runtime::builder().register::<Wallet>().register::<Gauge>().clock(clock.clone())
}

/// Counts the events applied since the state was decoded, which shows whether a snapshot was used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Applied(pub u64);

impl PartialEq for Applied {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wallet {
    pub balance: u64,
    #[serde(skip)]
    pub applied: Applied,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Deposit { amount: u64 },
    Withdraw { amount: u64 },
    DepositInAnHour { amount: u64 },
    Pay { till: u32, amount: u64 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Deposited { amount: u64 },
    Withdrawn { amount: u64 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Short {
    pub by: u64,
}

impl Entity for Wallet {
    const KIND: &'static str = "wallet";
    const STATE_VERSION: Option<u32> = Some(3);
    type Key = String;
    type Command = Command;
    type Event = Event;
    type Reply = u64;
    type Rejection = Short;

    fn handle(&self, command: Command, cx: &mut Context<Self>) -> Result<u64, Short> {
        match command {
            Command::Deposit { amount } => cx.emit(Event::Deposited { amount }),
            Command::Withdraw { amount } if amount > self.balance => {
                return Err(Short { by: amount - self.balance });
            }
            Command::Withdraw { amount } => cx.emit(Event::Withdrawn { amount }),
            Command::DepositInAnHour { amount } => {
                cx.set_timer("allowance", cx.now() + HOUR, Command::Deposit { amount });
            }
            Command::Pay { till, amount } => {
                cx.send::<Till>(till, amount).on_success(Command::Withdraw { amount });
            }
        }
        Ok(self.balance)
    }

    fn apply(&mut self, event: &Event) {
        self.applied.0 += 1;
        match event {
            Event::Deposited { amount } => self.balance += amount,
            Event::Withdrawn { amount } => self.balance -= amount,
        }
    }
}

macro_rules! sum {
    ($Sum:ident, $kind:literal, $Key:ty, $keep:expr) => {
        /// The sum of the numbers that it was sent.
        #[derive(Default, PartialEq, Serialize, Deserialize)]
        pub struct $Sum(pub u64);

        impl Entity for $Sum {
            const KIND: &'static str = $kind;
            const SCHEMA: u32 = 2;
            const STATE_VERSION: Option<u32> = Some(1);
            const KEEP_EVENTS: Option<u64> = $keep;
            type Key = $Key;
            type Command = u64;
            type Event = u64;
            type Reply = ();
            type Rejection = ();

            fn handle(&self, number: u64, cx: &mut Context<Self>) -> Result<(), ()> {
                cx.emit(number);
                Ok(())
            }

            fn apply(&mut self, number: &u64) {
                self.0 += number;
            }
        }
    };
}

sum!(Gauge, "gauge", (String, u32), Some(2));
sum!(Till, "till", u32, None);

/// How many events each wallet has.
pub fn activity() -> Projection<String, u64> {
    Projection::new("activity", 4).on::<Wallet>(
        |rows, event| rows.update(event.key, |count| *count += 1),
        |rows, key| {
            rows.delete(key);
            Ok(())
        },
    )
}
