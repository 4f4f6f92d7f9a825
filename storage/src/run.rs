//! A run: consecutive entries of one stream, at consecutive positions.
//!
//! Encoded, with integers in little-endian order:
//!
//! ```text
//! stream [16] | first version u64 | count u32 | body length u32 | label length u16 | label | body
//! body = count times: length u32 | entry
//! ```

use std::fmt;

use bytes::{Buf, Bytes};

use crate::StoreError;

/// Names a stream. It is a hash, so that no user's text is in a stream's keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(pub [u8; 16]);

impl std::hash::Hash for StreamId {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_le_bytes(self.0));
    }
}

impl fmt::Debug for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// The fixed part of an encoded run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub stream: StreamId,
    pub version: u64,
    pub count: u32,
    pub body_len: u32,
    pub label_len: u16,
}

impl Header {
    pub const LEN: usize = 34;

    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..16].copy_from_slice(&self.stream.0);
        bytes[16..24].copy_from_slice(&self.version.to_le_bytes());
        bytes[24..28].copy_from_slice(&self.count.to_le_bytes());
        bytes[28..32].copy_from_slice(&self.body_len.to_le_bytes());
        bytes[32..].copy_from_slice(&self.label_len.to_le_bytes());
        bytes
    }

    /// Reads the header of the run that `bytes` starts with, if all of the run is there.
    #[inline]
    pub fn decode(bytes: &[u8]) -> Result<Self, StoreError> {
        let (stream, mut rest) = bytes
            .first_chunk::<{ Self::LEN }>()
            .and_then(|header| header.split_first_chunk())
            .ok_or_else(cut_short)?;
        let header = Self {
            stream: StreamId(*stream),
            version: rest.get_u64_le(),
            count: rest.get_u32_le(),
            body_len: rest.get_u32_le(),
            label_len: rest.get_u16_le(),
        };
        let versions_fit = header.version.checked_add(header.count.into()).is_some();
        if header.count == 0 || !versions_fit {
            return Err(StoreError::Damaged("a run of entries has impossible versions".into()));
        }
        if header.run_len() > bytes.len() { Err(cut_short()) } else { Ok(header) }
    }

    pub fn last_version(&self) -> u64 {
        self.version + u64::from(self.count) - 1
    }

    pub fn run_len(&self) -> usize {
        Self::LEN + usize::from(self.label_len) + self.body_len as usize
    }
}

fn cut_short() -> StoreError {
    StoreError::Damaged("a run of entries is cut short".into())
}

/// Consecutive entries of one stream, at consecutive positions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// The stream that they belong to.
    pub stream: StreamId,
    /// The first one's version.
    pub version: u64,
    /// The first one's position.
    pub position: u64,
    /// How many there are.
    pub count: u32,
    /// What the writer said about all of them.
    pub label: Bytes,
    pub(crate) body: Bytes,
}

impl Run {
    /// Takes one encoded run off the front of `bytes`.
    pub(crate) fn take(bytes: &mut Bytes, position: u64) -> Result<Self, StoreError> {
        let header = Header::decode(bytes)?;
        if position.checked_add(header.count.into()).is_none() {
            return Err(StoreError::Damaged("a run of entries has impossible positions".into()));
        }
        let run = Self::at(bytes, 0, header, position);
        bytes.advance(header.run_len());
        Ok(run)
    }

    /// The run whose `header` was decoded at `offset`.
    pub(crate) fn at(bytes: &Bytes, offset: usize, header: Header, position: u64) -> Self {
        let Header { stream, version, count, .. } = header;
        let label = offset + Header::LEN;
        let body = label + usize::from(header.label_len);
        let (label, body) =
            (bytes.slice(label..body), bytes.slice(body..offset + header.run_len()));
        Self { stream, version, position, count, label, body }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let Self { stream, version, count, .. } = *self;
        let (body_len, label_len) = (self.body.len() as u32, self.label.len() as u16);
        out.extend_from_slice(&Header { stream, version, count, body_len, label_len }.encode());
        out.extend_from_slice(&self.label);
        out.extend_from_slice(&self.body);
    }

    /// What is left of the run above `version`.
    pub(crate) fn after(mut self, version: u64) -> Result<Option<Self>, StoreError> {
        if version >= self.last_version() {
            return Ok(None);
        }
        if version >= self.version {
            self.skip(version - self.version + 1)?;
        }
        Ok(Some(self))
    }

    /// The version of its last entry.
    pub fn last_version(&self) -> u64 {
        self.version + u64::from(self.count) - 1
    }

    pub(crate) fn last_position(&self) -> u64 {
        self.position + u64::from(self.count) - 1
    }

    /// The entries, in order.
    pub fn entries(&self) -> Entries<'_> {
        Entries { body: &self.body, left: self.count }
    }

    /// Takes the first entry off the run, and moves its version and position on.
    pub fn pop(&mut self) -> Option<Result<Bytes, StoreError>> {
        let len = match self.entries().next()? {
            Ok(entry) => entry.len(),
            Err(error) => return Some(Err(error)),
        };
        self.version += 1;
        self.position += 1;
        self.count -= 1;
        self.body.advance(4);
        Some(Ok(self.body.split_to(len)))
    }

    /// Drops up to `count` entries from the front.
    pub fn skip(&mut self, count: u64) -> Result<(), StoreError> {
        let count = count.min(self.count.into());
        let mut entries = self.entries();
        entries.by_ref().take(count as usize).try_for_each(|entry| entry.map(drop))?;
        let skipped = self.body.len() - entries.body.len();
        self.body.advance(skipped);
        self.version += count;
        self.position += count;
        self.count -= count as u32;
        Ok(())
    }

    /// The bytes that the entries take.
    pub fn size(&self) -> usize {
        self.body.len()
    }
}

/// The entries of a [`Run`].
#[derive(Clone, Debug)]
pub struct Entries<'a> {
    body: &'a [u8],
    left: u32,
}

impl<'a> Iterator for Entries<'a> {
    type Item = Result<&'a [u8], StoreError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let split = (self.body.split_first_chunk())
            .and_then(|(len, rest)| rest.split_at_checked(u32::from_le_bytes(*len) as usize));
        let Some((entry, rest)) = split else {
            self.left = 0;
            return Some(Err(cut_short()));
        };
        self.body = rest;
        Some(Ok(entry))
    }
}
