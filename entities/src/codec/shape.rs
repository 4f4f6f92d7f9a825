//! Walks MessagePack without decoding it. rmp-serde's own depth limit does not count enums, and
//! it ignores trailing bytes.

use std::ops::Range;

use rmp::Marker;

use super::{CodecError, MAX_NESTING};

#[inline]
pub fn check_nesting(bytes: &[u8]) -> Result<(), CodecError> {
    // Each level takes at least a byte.
    if bytes.len() <= MAX_NESTING { Ok(()) } else { fields(bytes, &mut |_| {}) }
}

/// A value that a map holds under a string.
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: Range<usize>,
    /// Where its map's entries start, and how much deeper values may nest there.
    pub map: usize,
    pub depth: usize,
}

/// Shows `visit` every field, inner ones first. Fails unless `bytes` is exactly one value, within
/// the nesting limit.
pub fn fields<'a>(bytes: &'a [u8], visit: &mut impl FnMut(Field<'a>)) -> Result<(), CodecError> {
    let mut walk = Walk { bytes, at: 0 };
    walk.value(MAX_NESTING, visit)?;
    if walk.at == bytes.len() { Ok(()) } else { Err(CodecError::other("bytes follow the value")) }
}

struct Walk<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Walk<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], CodecError> {
        let taken = self.bytes[self.at..].get(..len);
        let taken = taken.ok_or_else(|| CodecError::other("the value is cut short"))?;
        self.at += len;
        Ok(taken)
    }

    fn length(&mut self, width: usize) -> Result<usize, CodecError> {
        Ok(self.take(width)?.iter().fold(0, |len, byte| len << 8 | usize::from(*byte)))
    }

    /// Passes one value, and returns its text if it is a string.
    fn value(
        &mut self,
        depth: usize,
        visit: &mut impl FnMut(Field<'a>),
    ) -> Result<Option<&'a [u8]>, CodecError> {
        use Marker::*;
        let marker = Marker::from_u8(self.take(1)?[0]);
        let len = match marker {
            FixPos(_) | FixNeg(_) | Null | True | False => return Ok(None),
            FixStr(len) | FixArray(len) | FixMap(len) => len.into(),
            U8 | I8 | FixExt1 => 1,
            U16 | I16 | FixExt2 => 2,
            U32 | I32 | F32 | FixExt4 => 4,
            U64 | I64 | F64 | FixExt8 => 8,
            FixExt16 => 16,
            Str8 | Bin8 | Ext8 => self.length(1)?,
            Str16 | Bin16 | Ext16 | Array16 | Map16 => self.length(2)?,
            Str32 | Bin32 | Ext32 | Array32 | Map32 => self.length(4)?,
            Reserved => return Err(CodecError::other("it is not MessagePack")),
        };
        let inner = || depth.checked_sub(1).ok_or(CodecError::TooDeep);
        match marker {
            FixStr(_) | Str8 | Str16 | Str32 => return self.take(len).map(Some),
            FixArray(_) | Array16 | Array32 => {
                for _ in 0..len {
                    self.value(inner()?, visit)?;
                }
            }
            FixMap(_) | Map16 | Map32 => {
                let map = self.at;
                for _ in 0..len {
                    let name = self.value(inner()?, visit)?;
                    let start = self.at;
                    self.value(inner()?, visit)?;
                    name.inspect(|name| visit(Field { name, value: start..self.at, map, depth }));
                }
            }
            FixExt1 | FixExt2 | FixExt4 | FixExt8 | FixExt16 | Ext8 | Ext16 | Ext32 => {
                self.take(len.saturating_add(1))?;
            }
            _ => drop(self.take(len)?),
        }
        Ok(None)
    }
}
