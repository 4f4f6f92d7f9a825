//! Entities that do what a test tells them, and one that counts its live instances.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use annalist::{Builder, Key, KeyError};

use crate::support::*;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Puppet {
    pub marks: u64,
    broken: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Do {
    Mark,
    MarkSlowly,
    Carry(String),
    Tag(HashSet<u32>),
    Emit {
        events: usize,
        bytes: usize,
    },
    Reply {
        bytes: usize,
    },
    PanicInHandle,
    PanicInApply,
    BreakInvariant,
    EmitUndecodable,
    /// Rejected for now, unless there is a mark.
    NeedMark,
    /// Replies with the key, version, time, the metadata's `user`, and the [`Greeting`].
    Describe,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Did {
    Marked,
    Text(String),
    Poisoned,
    Broke,
    Undecodable(Tagged),
}

/// serde writes this, and cannot read it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Tagged {
    Wide { number: u128 },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NotYet;

pub struct Greeting(pub &'static str);

impl Entity for Puppet {
    const KIND: &'static str = "puppet";
    type Key = String;
    type Command = Do;
    type Event = Did;
    type Reply = String;
    type Rejection = NotYet;

    fn handle(&self, command: Do, cx: &mut Context<Self>) -> Result<String, NotYet> {
        // First, so that a command that fails has something to leave behind.
        cx.emit(Did::Marked);
        match command {
            Do::Mark | Do::Tag(_) => {}
            Do::MarkSlowly => std::thread::sleep(Duration::from_millis(2)),
            Do::Carry(text) => {
                tracing::info!("in the handler");
                return Ok(text.chars().take(40).collect());
            }
            Do::Emit { events, bytes } => {
                (0..events).for_each(|_| cx.emit(Did::Text("x".repeat(bytes))))
            }
            Do::Reply { bytes } => return Ok("x".repeat(bytes)),
            Do::PanicInHandle => panic!("in handle"),
            Do::PanicInApply => cx.emit(Did::Poisoned),
            Do::BreakInvariant => cx.emit(Did::Broke),
            Do::EmitUndecodable => cx.emit(Did::Undecodable(Tagged::Wide { number: u128::MAX })),
            Do::NeedMark if self.marks == 0 => return Err(NotYet),
            Do::NeedMark => {}
            Do::Describe => {
                let days =
                    cx.now().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs() / 86_400;
                let user = cx.metadata().get("user").unwrap_or("nobody");
                let greeting = cx.config::<Greeting>().map_or("silence", |greeting| greeting.0);
                return Ok(format!("{} {} {days} {user} {greeting}", cx.key(), cx.version()));
            }
        }
        Ok(self.marks.to_string())
    }

    fn apply(&mut self, event: &Did) {
        match event {
            Did::Marked => self.marks += 1,
            Did::Poisoned => panic!("in apply"),
            Did::Broke => self.broken = true,
            Did::Text(_) | Did::Undecodable(_) => {}
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        if self.broken { Err("it is whole") } else { Ok(()) }
    }

    fn is_temporary(_: &NotYet) -> bool {
        true
    }
}

pub fn with_puppet() -> Builder {
    builder().register::<Puppet>()
}

/// A rig, and its puppet `p`.
pub async fn puppet(builder: Builder) -> (Rig, Handle<Puppet>) {
    let rig = Rig::open(builder.register::<Puppet>()).await;
    let puppet = rig.runtime.entity("p");
    (rig, puppet)
}

static LIVE: [AtomicUsize; 8] = [const { AtomicUsize::new(0) }; 8];

/// Counts its instances. Tests run side by side, so each takes its own `N`.
#[derive(Debug, PartialEq)]
pub struct Live<const N: usize>(());

impl<const N: usize> Live<N> {
    pub fn count() -> usize {
        LIVE[N].load(SeqCst)
    }
}

impl<const N: usize> Default for Live<N> {
    fn default() -> Self {
        LIVE[N].fetch_add(1, SeqCst);
        Self(())
    }
}

impl<const N: usize> Clone for Live<N> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<const N: usize> Drop for Live<N> {
    fn drop(&mut self) {
        LIVE[N].fetch_sub(1, SeqCst);
    }
}

/// Every call and every load keeps its key, so [`Live`] counts those as well as states.
#[derive(Clone)]
pub struct CountedKey<const N: usize>(u64, Live<N>);

impl<const N: usize> Key for CountedKey<N> {
    fn write(&self, text: &mut String) {
        self.0.write(text)
    }

    fn parse(text: &str) -> Result<Self, KeyError> {
        Ok(Self(u64::parse(text)?, Live::default()))
    }
}

/// Its command says whether to accept it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counted<const N: usize> {
    #[serde(skip)]
    live: Live<N>,
}

impl<const N: usize> Counted<N> {
    pub fn at(rig: &Rig, key: u64) -> Handle<Self> {
        rig.runtime.entity(CountedKey(key, Live::default()))
    }
}

impl<const N: usize> Entity for Counted<N> {
    const KIND: &'static str = "counted";
    type Key = CountedKey<N>;
    type Command = bool;
    type Event = ();
    type Reply = ();
    type Rejection = ();

    fn handle(&self, accept: bool, cx: &mut Context<Self>) -> Result<(), ()> {
        cx.emit(());
        accept.then_some(()).ok_or(())
    }

    fn apply(&mut self, (): &()) {}
}
