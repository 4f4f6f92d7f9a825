//! Writes a tail into the stream index, sorted and in bulk. A row written through the WAL costs
//! more than all the rest of a command does, and one written here a small part of that.

use std::path::Path;

use rocksdb::{SstFileWriter, WriteBatch};

use super::db::{Db, Family, failed};
use super::format::{self, damaged, stream_key};
use super::tail::Tail;
use crate::run::Header;
use crate::{StoreError, StreamId};

/// Where rows are split, so that reading a stream's end is cheap however long it is.
const ROW_BYTES: usize = 32 << 10;

/// A crash between the rows and the indexed position makes the next opening index these entries
/// again, perhaps split otherwise. So rows may overlap.
pub fn write(db: &Db, tail: &Tail, scratch: &Path) -> Result<(), StoreError> {
    let nodes = tail.sorted();
    if !nodes.is_empty() {
        db.ingest(Family::Streams, scratch, |file| {
            let mut rows =
                Rows { file, row: Vec::new(), stream: StreamId([0; 16]), last_version: 0 };
            for nodes in nodes.chunks(64) {
                tail.prefetch(nodes);
                for &node in nodes {
                    let (header, run) = tail.encoded(node);
                    rows.push(node.position, header, run)?;
                }
            }
            rows.end_row()
        })?;
    }
    let mut batch = WriteBatch::default();
    batch.put_cf(db.family(Family::Meta), format::INDEXED, tail.end().to_le_bytes());
    db.write_after_ingesting(Family::Streams, batch)
}

struct Rows<'a, 'b> {
    file: &'a mut SstFileWriter<'b>,
    row: Vec<u8>,
    stream: StreamId,
    last_version: u64,
}

impl Rows<'_, '_> {
    fn push(&mut self, mut position: u64, mut rest: Header, run: &[u8]) -> Result<(), StoreError> {
        if rest.stream != self.stream {
            self.end_row()?;
            self.stream = rest.stream;
        }
        let (label, mut body) = run[Header::LEN..].split_at(rest.label_len.into());
        while !body.is_empty() {
            let (count, len) = first_entries(body, rest.count, ROW_BYTES - self.row.len())?;
            let piece = Header { count, body_len: len as u32, ..rest };
            for part in [&position.to_le_bytes()[..], &piece.encode(), label, &body[..len]] {
                self.row.extend_from_slice(part);
            }
            self.last_version = piece.last_version();
            if self.row.len() >= ROW_BYTES {
                self.end_row()?;
            }
            body = &body[len..];
            position += u64::from(count);
            rest.version += u64::from(count);
            rest.count -= count;
        }
        Ok(())
    }

    fn end_row(&mut self) -> Result<(), StoreError> {
        if !self.row.is_empty() {
            self.file.put(stream_key(self.stream, self.last_version), &self.row).map_err(failed)?;
            self.row.clear();
        }
        Ok(())
    }
}

/// How many of a body's `count` entries it takes to fill `room`, and their length.
fn first_entries(body: &[u8], count: u32, room: usize) -> Result<(u32, usize), StoreError> {
    let mut len = 0;
    if body.len() > room {
        for taken in 1..count {
            let entry = body[len..].first_chunk().map(|len| 4 + u32::from_le_bytes(*len) as usize);
            len += (entry.filter(|entry| len + entry < body.len()))
                .ok_or_else(|| damaged("a run of entries is cut short"))?;
            if len >= room {
                return Ok((taken, len));
            }
        }
    }
    Ok((count, body.len()))
}
