//! What the runtime's tests share: an account, and a runtime on a store that fails on demand.

#![allow(dead_code, reason = "each test binary uses a part of it")]

use std::pin::Pin;

use annalist::store::MemoryStore;
use annalist::testkit::{FaultyStore, Held, Op};
use annalist::{Builder, Context, Entity, Handle, Runtime};
use futures::FutureExt;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub balance: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Deposit(u64),
    Withdraw(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Deposited(u64),
    Withdrawn(u64),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Overdrawn;

impl Entity for Account {
    const KIND: &'static str = "account";
    type Key = String;
    type Command = Command;
    type Event = Event;
    type Reply = u64;
    type Rejection = Overdrawn;

    fn handle(&self, command: Command, cx: &mut Context<Self>) -> Result<u64, Overdrawn> {
        match command {
            Command::Deposit(amount) => {
                cx.emit(Event::Deposited(amount));
                Ok(self.balance + amount)
            }
            Command::Withdraw(amount) => {
                cx.emit(Event::Withdrawn(amount));
                self.balance.checked_sub(amount).ok_or(Overdrawn)
            }
        }
    }

    fn apply(&mut self, event: &Event) {
        match event {
            Event::Deposited(amount) => self.balance += amount,
            Event::Withdrawn(amount) => self.balance -= amount,
        }
    }
}

/// A builder with [`Account`] registered.
pub fn builder() -> Builder {
    Runtime::builder().register::<Account>()
}

/// A runtime, the faults of its store, and the data beneath them.
pub struct Rig {
    pub runtime: Runtime,
    pub faults: FaultyStore,
    pub data: MemoryStore,
}

impl Rig {
    pub async fn open(builder: Builder) -> Self {
        Self::on(builder, MemoryStore::new()).await
    }

    async fn on(builder: Builder, data: MemoryStore) -> Self {
        let faults = FaultyStore::new(data.clone());
        Self { runtime: builder.open_store(faults.clone()).await.unwrap(), faults, data }
    }

    /// Shuts down, and opens the same data again.
    pub async fn restart(self, builder: Builder) -> Self {
        self.runtime.shutdown().await.unwrap();
        Self::on(builder, self.data.restart()).await
    }

    /// Cuts the runtime off from its store, as a kill would, and opens the same data again.
    pub async fn crash(self, builder: Builder) -> Self {
        annalist::store::Store::close(&self.data).unwrap();
        Self::on(builder, self.data.restart()).await
    }

    pub fn account(&self, key: &str) -> Handle<Account> {
        self.runtime.entity(key)
    }

    /// An account's balance and version.
    pub async fn balance(&self, key: &str) -> (u64, u64) {
        let read = self.account(key).read(|account| account.balance).await.unwrap();
        (read.value, read.version.into())
    }

    pub fn hold_commits(&self) -> Held {
        self.faults.hold(|op| op == Op::Commit)
    }
}

/// Polls a call once, which puts it in its entity's line behind those started before it.
pub fn start<F: IntoFuture>(call: F) -> Pin<Box<F::IntoFuture>> {
    let mut call = Box::pin(call.into_future());
    assert!((&mut call).now_or_never().is_none(), "the call ended at once");
    call
}
