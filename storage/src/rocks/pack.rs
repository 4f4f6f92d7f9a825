//! Compresses a commit's large rows before RocksDB sees them, so that the checksum, the WAL, the
//! sync, the write buffer and the flush all handle fewer bytes.

use lz4_flex::block::{compress_into, decompress_into, get_maximum_output_size};

use super::format::damaged;
use crate::StoreError;

/// Fewer bytes than this repeat too little, and take no longer to sync.
const LEAST_BYTES: usize = 2 << 10;
/// One byte of lz4 stands for at most this many.
const MOST_RATIO: usize = 255;
const PLAIN: [u8; 4] = [0; 4];

/// Keeps its buffer from one call to the next.
#[derive(Default)]
pub struct Packer(Vec<u8>);

impl Packer {
    pub fn pack(&mut self, bytes: &[u8]) -> &[u8] {
        // Only what saves an eighth is kept.
        let worthwhile = bytes.len() - bytes.len() / 8;
        let room = 4 + get_maximum_output_size(bytes.len());
        if self.0.len() < room || self.0.len() > room.max(1 << 20) * 4 {
            self.0 = vec![0; room];
        }
        let (prefix, body) = self.0.split_at_mut(4);
        let packed = (bytes.len() >= LEAST_BYTES).then(|| compress_into(bytes, body).ok());
        if let Some(len) = packed.flatten().filter(|&len| len < worthwhile) {
            prefix.copy_from_slice(&(bytes.len() as u32).to_le_bytes());
            return &self.0[..4 + len];
        }
        prefix.copy_from_slice(&PLAIN);
        body[..bytes.len()].copy_from_slice(bytes);
        &self.0[..4 + bytes.len()]
    }
}

pub fn unpack(packed: &[u8]) -> Result<Vec<u8>, StoreError> {
    let garbled = || damaged("a compressed row is garbled");
    let (prefix, body) = packed.split_first_chunk().ok_or_else(garbled)?;
    if *prefix == PLAIN {
        return Ok(body.to_vec());
    }
    let len = u32::from_le_bytes(*prefix) as usize;
    if len / MOST_RATIO > body.len() {
        return Err(garbled());
    }
    let mut bytes = vec![0; len];
    let filled = decompress_into(body, &mut bytes).ok();
    if filled == Some(len) { Ok(bytes) } else { Err(garbled()) }
}
