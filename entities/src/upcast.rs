//! Reading what an earlier build stored.

use std::cmp::Ordering;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{CodecError, Entity, Version, codec};

/// A value as an earlier build stored it.
#[non_exhaustive]
pub struct Stored<'a, E: Entity> {
    /// The entity's key.
    pub key: &'a E::Key,
    /// An event's own version; for a command or a state, the entity's.
    pub version: Version,
    /// The schema version that it was stored under; for a state, the state version.
    pub schema: u32,
    bytes: &'a [u8],
}

impl<'a, E: Entity> Stored<'a, E> {
    #[doc(hidden)]
    pub fn new(key: &'a E::Key, version: Version, schema: u32, bytes: &'a [u8]) -> Self {
        Self { key, version, schema, bytes }
    }

    /// Reads it as `T`: an old type that you kept, or `serde_json::Value`. A stored field that
    /// `T` does not read is an error.
    pub fn decode<T: Serialize + DeserializeOwned>(&self) -> Result<T, CodecError> {
        codec::decode(self.bytes)
    }

    /// Reads it as `T`, and drops the stored fields that `T` does not read.
    pub fn decode_dropping_fields<T: DeserializeOwned>(&self) -> Result<T, CodecError> {
        codec::decode_dropping_fields(self.bytes)
    }

    #[doc(hidden)]
    #[inline]
    pub fn into_event(self) -> Result<E::Event, CodecError> {
        self.read(E::SCHEMA, E::upcast_event)
    }

    #[doc(hidden)]
    pub fn into_command(self) -> Result<E::Command, CodecError> {
        self.read(E::SCHEMA, E::upcast_command)
    }

    #[doc(hidden)]
    pub fn into_state(self) -> Result<E, CodecError> {
        self.read(E::STATE_VERSION.unwrap_or(0), E::upcast_state)
    }

    #[inline]
    fn read<T: Serialize + DeserializeOwned>(
        self,
        known: u32,
        upcast: impl FnOnce(Self) -> Result<T, CodecError>,
    ) -> Result<T, CodecError> {
        match self.schema.cmp(&known) {
            Ordering::Equal => self.decode(),
            Ordering::Less => upcast(self),
            Ordering::Greater => Err(CodecError::Newer { stored: self.schema, known }),
        }
    }
}
