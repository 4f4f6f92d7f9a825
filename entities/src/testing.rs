//! Given, when, then: tests of one entity, with no runtime.
//!
//! A scenario takes the same path as the runtime, so it also finds events that cannot be stored
//! and invariants that break.
//!
//! ```
//! # use annalist_entities::{self as annalist, Context, Entity};
//! # #[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
//! # struct Stock(u32);
//! # impl Entity for Stock {
//! #     const KIND: &'static str = "stock";
//! #     type Key = String; type Command = i32; type Event = i32; type Reply = u32;
//! #     type Rejection = String;
//! #     fn handle(&self, change: i32, cx: &mut Context<Self>) -> Result<u32, String> {
//! #         cx.emit(change);
//! #         self.0.checked_add_signed(change).ok_or("sold out".into())
//! #     }
//! #     fn apply(&mut self, change: &i32) { self.0 = self.0.wrapping_add_signed(*change) }
//! # }
//! use annalist::testing::Scenario;
//!
//! let mut stock = Scenario::<Stock>::new("bolts").given([5]);
//! stock.when(-3).then_events([-3]).then_reply(2);
//! stock.when(-3).then_rejected("sold out".to_owned());
//! assert_eq!(stock.state().0, 2);
//! ```

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::decide::{self, Decision};
use crate::effects::{Deferred, Effects};
use crate::{Configs, Entity, Fault, IntoKey, Key, Limits, Metadata, Situation, Version, codec};

/// One entity under test. Its clock starts at 2030-01-01 UTC, and moves only when told to.
pub struct Scenario<E: Entity> {
    key: E::Key,
    state: E,
    version: u64,
    now: SystemTime,
    metadata: Metadata,
    configs: Configs,
    timers: BTreeMap<String, (SystemTime, Vec<u8>)>,
}

impl<E: Entity> Scenario<E> {
    /// An entity with no events.
    pub fn new(key: impl IntoKey<E::Key>) -> Self {
        Self {
            key: key.into_key(),
            state: E::default(),
            version: 0,
            now: SystemTime::UNIX_EPOCH + Duration::from_secs(1_893_456_000),
            metadata: Metadata::default(),
            configs: Configs::default(),
            timers: BTreeMap::new(),
        }
    }

    /// Adds events to its history. Panics if one cannot be stored.
    #[track_caller]
    pub fn given(mut self, events: impl IntoIterator<Item = E::Event>) -> Self {
        for event in events {
            let bytes = codec::to_vec(&event, Limits::default().payload);
            let bytes = sound(bytes.map_err(|cause| Fault::codec("event", cause)));
            sound(decide::apply_encoded(&mut self.state, &bytes));
            self.version += 1;
        }
        self
    }

    /// Gives handlers this configuration.
    pub fn config<T: Any + Send + Sync>(mut self, value: T) -> Self {
        self.configs.set(Arc::new(value));
        self
    }

    /// Gives every command this metadata.
    pub fn metadata(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(name, value);
        self
    }

    /// Runs a command. Panics where the runtime would fail it as faulty.
    #[track_caller]
    pub fn when(&mut self, command: E::Command) -> Then<E> {
        let situation = Situation {
            now: self.now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros()
                as u64,
            incarnation: 1,
            metadata: &self.metadata,
            configs: &self.configs,
            limits: &Limits::default(),
        };
        let mut effects = Effects::default();
        let version = self.version();
        let decision = sound(decide::handle(
            &self.state,
            &self.key,
            version,
            command,
            &situation,
            &mut effects,
        ));
        sound(decide::apply(&mut self.state, &effects));
        self.version += effects.events().len() as u64;
        for deferred in &effects.deferred {
            match deferred {
                Deferred::SetTimer { name, due, command } => {
                    self.timers.insert(name.clone(), (*due, command.clone()))
                }
                Deferred::CancelTimer(name) => self.timers.remove(name),
                Deferred::Send(_) => None,
            };
        }
        Then { decision, effects }
    }

    /// Moves the clock on, and fires the timers that fall due, each at its time.
    #[track_caller]
    pub fn advance(&mut self, by: Duration) -> Vec<Then<E>> {
        let until = self.now + by;
        let mut fired = Vec::new();
        while let Some((name, (due, command))) = self.timers.iter().min_by_key(|(_, (due, _))| *due)
            && *due <= until
        {
            let (name, command) = (name.clone(), decoded(command));
            self.now = self.now.max(*due);
            self.timers.remove(&name);
            fired.push(self.when(command));
        }
        self.now = until;
        fired
    }

    /// When the timer with this name is due, if it is set.
    pub fn timer(&self, name: &str) -> Option<SystemTime> {
        self.timers.get(name).map(|(due, _)| *due)
    }

    /// The clock's time.
    pub fn now(&self) -> SystemTime {
        self.now
    }

    /// The entity's state.
    pub fn state(&self) -> &E {
        &self.state
    }

    /// The entity's version.
    pub fn version(&self) -> Version {
        self.version.into()
    }
}

/// What a command did. Each `then_` method panics unless it is as given.
pub struct Then<E: Entity> {
    decision: Decision<E>,
    effects: Effects,
}

impl<E: Entity> Then<E> {
    /// The command was accepted, and emitted exactly these events.
    #[track_caller]
    pub fn then_events(self, expected: impl IntoIterator<Item = E::Event>) -> Self
    where
        E::Event: PartialEq + Debug,
    {
        self.accepted();
        let emitted: Vec<E::Event> = self.effects.events().map(decoded).collect();
        assert_eq!(emitted, Vec::from_iter(expected), "the events differ");
        self
    }

    /// The command was accepted, with this reply.
    #[track_caller]
    pub fn then_reply(self, expected: E::Reply) -> Self
    where
        E::Reply: PartialEq + Debug,
    {
        assert_eq!(self.accepted(), &expected, "the reply differs");
        self
    }

    /// The command sent this message, perhaps among others.
    #[track_caller]
    pub fn then_sent<T: Entity>(self, key: impl IntoKey<T::Key>, command: T::Command) -> Self {
        let key = key.into_key().to_text();
        let sent = self.effects.deferred.iter().any(|deferred| {
            matches!(deferred, Deferred::Send(message) if message.kind == T::KIND
                && message.key == key
                && decoded::<T::Command>(&message.command) == command)
        });
        assert!(sent, "no such message went to {} {key:?}", T::KIND);
        self
    }

    /// The command was rejected, for this reason.
    #[track_caller]
    pub fn then_rejected(self, expected: E::Rejection)
    where
        E::Rejection: PartialEq,
    {
        assert_eq!(self.decision.err(), Some(expected), "the rejection differs");
    }

    /// The reply or the rejection, for checks of your own.
    pub fn into_result(self) -> Result<E::Reply, E::Rejection> {
        self.decision
    }

    #[track_caller]
    fn accepted(&self) -> &E::Reply {
        self.decision.as_ref().expect("the command was rejected")
    }
}

#[track_caller]
fn sound<T>(result: Result<T, Fault>) -> T {
    match result {
        Ok(value) => value,
        Err(fault) => panic!("the entity is faulty: {fault}"),
    }
}

fn decoded<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> T {
    codec::decode(bytes).expect("it decoded when it was emitted")
}
