//! Users' values as bytes: MessagePack, with the names of fields and variants.
//!
//! Decoding is exact. A stored field that the type does not read is an error, because dropping it
//! would silently change what history means.

mod depth;
mod shape;
mod unread;

use std::cell::Cell;
use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// How deep a value may nest. It keeps decoding well within a thread's stack.
pub const MAX_NESTING: usize = 128;

/// Why a value cannot be written, or read back exactly.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum CodecError {
    /// It takes more than this many bytes.
    #[error("it is larger than the limit of {0} bytes")]
    TooLarge(usize),
    /// It nests more than 128 deep.
    #[error("it nests deeper than the limit of {MAX_NESTING}")]
    TooDeep,
    /// The type does not read this stored field.
    #[error(
        "the type does not read the stored field `{0}`: \
         give it a #[serde(alias)], or raise SCHEMA and drop it in an upcaster"
    )]
    UnreadField(String),
    /// A later build stored it.
    #[error("it was stored under version {stored}, and this build knows only up to {known}")]
    #[non_exhaustive]
    Newer {
        /// Its schema or state version.
        stored: u32,
        /// This build's.
        known: u32,
    },
    /// What serde or an upcaster said.
    #[error("{0}")]
    Other(String),
}

impl CodecError {
    /// An error for an upcaster to return.
    pub fn other(cause: impl std::fmt::Display) -> Self {
        Self::Other(cause.to_string())
    }
}

/// Appends `value` to `out`, unless it is over `limit` bytes or nests too deep.
pub fn encode(value: &impl Serialize, limit: usize, out: &mut Vec<u8>) -> Result<(), CodecError> {
    let start = out.len();
    let result = write_within(value, limit, |bytes| out.extend_from_slice(bytes))
        .and_then(|_| shape::check_nesting(&out[start..]));
    if result.is_err() {
        out.truncate(start);
    }
    result
}

/// Encodes `value` into a buffer of its own.
pub fn to_vec(value: &impl Serialize, limit: usize) -> Result<Vec<u8>, CodecError> {
    let mut bytes = Vec::with_capacity(64);
    encode(value, limit, &mut bytes).map(|()| bytes)
}

/// How many bytes `value` would take, unless that is over `limit`.
pub fn size(value: &impl Serialize, limit: usize) -> Result<usize, CodecError> {
    write_within(value, limit, |_| {})
}

/// Reads a value, and all that was stored with it.
#[inline]
pub fn decode<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    let value = decode_dropping_fields(bytes)?;
    // A value that writes the same bytes again has lost nothing. That is the common case, and
    // much cheaper to establish than which fields were read.
    if !writes_exactly(&value, bytes) {
        unread::find(&value, bytes)?;
    }
    Ok(value)
}

/// Reads a value, and ignores the stored fields that `T` does not have.
#[inline]
pub fn decode_dropping_fields<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    shape::check_nesting(bytes)?;
    T::deserialize(&mut deserializer!(bytes)).map_err(CodecError::other)
}

// Macros, because rmp-serde does not export the types that these expressions have.
macro_rules! deserializer {
    ($bytes:expr) => {
        rmp_serde::Deserializer::from_read_ref($bytes).with_human_readable()
    };
}
macro_rules! serializer {
    ($accept:expr) => {
        rmp_serde::Serializer::new(Sink($accept)).with_struct_map().with_human_readable()
    };
}
use deserializer;

#[inline]
fn write_within(
    value: &impl Serialize,
    limit: usize,
    mut take: impl FnMut(&[u8]),
) -> Result<usize, CodecError> {
    let mut size = 0;
    let mut serializer = serializer!(|bytes: &[u8]| {
        size += bytes.len();
        (size <= limit).then(|| take(bytes)).is_some()
    });
    let too_deep = Cell::new(false);
    match depth::Guarded::new(value, &too_deep).serialize(&mut serializer) {
        Ok(()) => Ok(size),
        Err(_) if too_deep.get() => Err(CodecError::TooDeep),
        Err(_) if size > limit => Err(CodecError::TooLarge(limit)),
        Err(cause) => Err(CodecError::other(cause)),
    }
}

#[inline]
fn writes_exactly(value: &impl Serialize, mut expected: &[u8]) -> bool {
    let mut serializer = serializer!(|bytes: &[u8]| expected
        .strip_prefix(bytes)
        .map(|rest| expected = rest)
        .is_some());
    value.serialize(&mut serializer).is_ok() && expected.is_empty()
}

/// Hands bytes to a function, which stops the writing by returning false.
struct Sink<F>(F);

impl<F: FnMut(&[u8]) -> bool> io::Write for Sink<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if (self.0)(bytes) { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
