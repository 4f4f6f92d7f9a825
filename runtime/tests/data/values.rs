//! An awkward value is refused before its commit, or is the same after a reload.

use serde::ser::{SerializeSeq, Serializer};

use crate::ledger::*;
use crate::support::*;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Wide { number: u128 },
}

/// Writes lists nested this deep, without being nested itself.
#[derive(Debug)]
struct Nested(u64);

impl Serialize for Nested {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(usize::from(self.0 > 0)))?;
        if self.0 > 0 {
            list.serialize_element(&Self(self.0 - 1))?;
        }
        list.end()
    }
}

impl<'de> Deserialize<'de> for Nested {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let inner = Vec::<Self>::deserialize(deserializer)?;
        Ok(Self(inner.first().map_or(0, |inner| inner.0 + 1)))
    }
}

#[derive(Debug, Serialize, Deserialize)]
enum Odd {
    Float(f64),
    Tagged(Tagged),
    Nested(Nested),
    Twice(Option<Option<u8>>),
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Emit {
    NaN,
    Wide,
    Nested(u64),
    SomeNone,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Notes(Vec<String>);

impl Entity for Notes {
    const KIND: &'static str = "notes";
    type Key = String;
    type Command = Emit;
    type Event = Odd;
    type Reply = ();
    type Rejection = ();

    fn handle(&self, command: Emit, cx: &mut Context<Self>) -> Result<(), ()> {
        cx.emit(match command {
            Emit::NaN => Odd::Float(f64::NAN),
            Emit::Wide => Odd::Tagged(Tagged::Wide { number: u128::MAX }),
            Emit::Nested(depth) => Odd::Nested(Nested(depth)),
            Emit::SomeNone => Odd::Twice(Some(None)),
        });
        Ok(())
    }

    fn apply(&mut self, event: &Odd) {
        self.0.push(format!("{event:?}"));
    }
}

#[tokio::test]
async fn memory_equals_replay_for_whatever_is_not_refused() {
    let (rig, notes) = open::<Notes>(Runtime::builder()).await;
    for (command, cause) in
        [(Emit::Wide, "cannot be stored"), (Emit::Nested(10_000), "deeper than the limit of 128")]
    {
        assert_says(&notes.send(command).await.unwrap_err(), &[cause, "not committed"]);
    }
    for command in [Emit::NaN, Emit::Nested(120), Emit::SomeNone] {
        notes.send(command).await.unwrap();
    }
    let before = notes.read(|notes| notes.0.clone()).await.unwrap();
    assert_eq!(
        (before.version, &before.value[..2]),
        (3.into(), &["Float(NaN)".into(), "Nested(Nested(120))".into()][..])
    );
    let (_rig, notes) = deploy::<Notes>(rig).await;
    assert_eq!(notes.read(|notes| notes.0.clone()).await.unwrap(), before);
}
