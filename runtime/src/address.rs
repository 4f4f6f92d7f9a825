//! How an entity is named, in errors and on disk.

use std::fmt;

use annalist_storage::StreamId;

/// An entity's kind, and the text of its key.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address(Box<str>);

impl Address {
    /// The kind.
    pub fn kind(&self) -> &str {
        split(&self.0).0
    }

    /// The key's text. It is empty where an erasure has removed it.
    pub fn key(&self) -> &str {
        split(&self.0).1
    }

    pub(crate) fn from_label(label: &str) -> Self {
        Self(label.into())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Quoted, so that a key cannot forge a line in a log.
        write!(f, "{} {:?}", self.kind().escape_debug(), self.key())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A hash of an entity's kind and key. It outlives an erasure, and is what traces record.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EntityId(pub(crate) StreamId);

impl fmt::Display for EntityId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl fmt::Debug for EntityId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

/// A label is `kind/key`. No kind has a slash in it.
pub(crate) fn label(kind: &str, key: &str) -> String {
    [kind, "/", key].concat()
}

pub(crate) fn split(label: &str) -> (&str, &str) {
    label.split_once('/').unwrap_or((label, ""))
}

/// Whether a stored label is of this kind.
#[inline]
pub(crate) fn is_of_kind(label: &[u8], kind: &str) -> bool {
    label.strip_prefix(kind.as_bytes()).is_some_and(|rest| rest.first() == Some(&b'/'))
}

#[inline]
pub(crate) fn stream_id(label: &str) -> StreamId {
    StreamId(digest(label.as_bytes()))
}

/// 128 bits of BLAKE3: callers choose keys, so they must not be able to find collisions.
#[inline]
pub(crate) fn digest(bytes: &[u8]) -> [u8; 16] {
    *blake3::hash(bytes).as_bytes().first_chunk().expect("a hash has 32 bytes")
}
