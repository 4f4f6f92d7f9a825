//! An entity's version.

use serde::{Deserialize, Serialize};

/// How many events an entity has. 0 means that it has none.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Version(u64);

impl Version {
    /// The version of an entity with no events.
    pub const ZERO: Self = Self(0);
}

impl From<u64> for Version {
    fn from(events: u64) -> Self {
        Self(events)
    }
}

impl From<Version> for u64 {
    fn from(version: Version) -> Self {
        version.0
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
