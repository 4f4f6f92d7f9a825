//! A counter in shards. Adds commute, so none is refused and any shard can take any of them.

use serde::{Deserialize, Serialize};

use crate::{Context, Entity};

/// How many shards a counter has. It is fixed, because a total must find every add ever made.
pub const SHARDS: u8 = 16;

/// A part of a counter. Its key is the counter's name and the shard's number, and its command is
/// the amount to add.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    /// Wide enough for as many adds as there can be versions.
    sum: i128,
}

impl Shard {
    /// The shard that takes the adds from `source`, such as a user's or a request's id. It is
    /// always the same one, so that a retry finds its receipt.
    pub fn key(counter: &str, source: &str) -> (String, u8) {
        // FNV-1a. The standard library's hashes may change from one release to the next.
        let mix = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let hash = source.bytes().fold(0x811c_9dc5, mix);
        (counter.to_owned(), ((hash ^ hash >> 16) % u32::from(SHARDS)) as u8)
    }

    /// The sum of this shard's adds.
    pub fn sum(&self) -> i128 {
        self.sum
    }
}

/// The key's number is not below [`SHARDS`], so no total would count the add.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NoSuchShard;

impl Entity for Shard {
    const KIND: &'static str = "counter-shard";
    const STATE_VERSION: Option<u32> = Some(1);
    type Key = (String, u8);
    type Command = i64;
    type Event = i64;
    type Reply = ();
    type Rejection = NoSuchShard;

    fn handle(&self, amount: i64, cx: &mut Context<Self>) -> Result<(), NoSuchShard> {
        if cx.key().1 >= SHARDS {
            return Err(NoSuchShard);
        }
        cx.emit(amount);
        Ok(())
    }

    fn apply(&mut self, amount: &i64) {
        self.sum += i128::from(*amount);
    }
}
