//! Writes a tail into the stream index, sorted and in bulk. A row written through the WAL costs
//! more than all the rest of a command does, and one written here a small part of that.

use std::path::Path;

use rocksdb::{IngestExternalFileOptions, SstFileWriter};

use super::db::{Db, Family, failed};
use super::folder::remove;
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
        // A leftover may be a link to a file of the database, which must not be overwritten.
        remove(scratch)?;
        let file = SstFileWriter::create(&db.stream_options);
        file.open(scratch).map_err(failed)?;
        let mut rows = Rows { file, row: Vec::new(), stream: StreamId([0; 16]), last_version: 0 };
        for nodes in nodes.chunks(64) {
            tail.prefetch(nodes);
            for &node in nodes {
                let (header, run) = tail.encoded(node);
                rows.push(node.position, header, run)?;
            }
        }
        rows.end_row()?;
        rows.file.finish().map_err(failed)?;
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        let family = db.family(Family::Streams);
        db.raw.ingest_external_file_cf_opts(family, &options, vec![scratch]).map_err(failed)?;
    }
    db.set_meta(&[(format::INDEXED, &tail.end().to_le_bytes())])
}

struct Rows<'a> {
    file: SstFileWriter<'a>,
    row: Vec<u8>,
    stream: StreamId,
    last_version: u64,
}

impl Rows<'_> {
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
