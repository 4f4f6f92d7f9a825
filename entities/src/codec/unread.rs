//! Finds a stored field that a type does not read.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CodecError, decode_dropping_fields, deserializer, shape, size, to_vec};

/// A MessagePack extension value, which no ordinary type accepts.
const UNREADABLE: [u8; 3] = [0xd4, 0x7f, 0];

/// Fails if decoding `stored` as `value` dropped a field.
#[cold]
pub fn find<T: Serialize + DeserializeOwned>(value: &T, stored: &[u8]) -> Result<(), CodecError> {
    let mut ignored = None;
    let _: T = serde_ignored::deserialize(&mut deserializer!(stored), |path| {
        ignored.get_or_insert_with(|| path.to_string());
    })
    .map_err(CodecError::other)?;
    if let Some(path) = ignored {
        return Err(CodecError::UnreadField(path));
    }

    // serde buffers tagged enums and flattened structs, and hides what it drops from them. A name
    // that does not come back when the value is written is either dropped or an alias. To tell
    // which, put something unreadable in its place and see whether the type notices.
    let mut names = BTreeMap::<&[u8], (Vec<Range<usize>>, usize)>::new();
    shape::fields(stored, &mut |name, place| names.entry(name).or_default().0.push(place))?;
    // A type may be one that is only ever read.
    let Ok(written) = to_vec(value, usize::MAX) else { return Ok(()) };
    shape::fields(&written, &mut |name, _| {
        if let Some((_, returned)) = names.get_mut(name) {
            *returned += 1;
        }
    })?;
    for (name, (places, returned)) in names {
        if returned < places.len()
            && let Ok(probe) = decode_dropping_fields::<T>(&spoil(stored, places))
            && size(&probe, usize::MAX) == Ok(written.len())
        {
            return Err(CodecError::UnreadField(String::from_utf8_lossy(name).into_owned()));
        }
    }
    Ok(())
}

fn spoil(stored: &[u8], mut places: Vec<Range<usize>>) -> Vec<u8> {
    places.sort_by_key(|place| place.start);
    let mut spoiled = Vec::with_capacity(stored.len());
    let mut copied = 0;
    for place in places {
        // One inside another has gone with it.
        if let Some(between) = stored.get(copied..place.start) {
            spoiled.extend_from_slice(between);
            spoiled.extend_from_slice(&UNREADABLE);
            copied = place.end;
        }
    }
    spoiled.extend_from_slice(&stored[copied..]);
    spoiled
}
