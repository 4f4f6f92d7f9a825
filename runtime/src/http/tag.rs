//! The text that names one version of an entity, in ETags and in the ids of events.

use std::fmt;
use std::io::Write;

use annalist_entities::Version;
use axum::http::HeaderValue;

/// A version, and an incarnation of the store that had it. A restore may give a version to other
/// events, but one incarnation never does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tag {
    pub incarnation: u64,
    pub version: Version,
}

impl Tag {
    /// Only the very text that a tag prints as: ETags are compared character by character.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let number = |digits: &str, radix| {
            let plain = digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
            let padded = digits.len() > 1 && digits.starts_with('0');
            u64::from_str_radix(digits, radix).ok().filter(|_| plain && !padded)
        };
        let (incarnation, version) = str::from_utf8(text).ok()?.split_once('-')?;
        Some(Self { incarnation: number(incarnation, 16)?, version: number(version, 10)?.into() })
    }

    /// An entity with no events has no representation, and so no ETag.
    pub fn etag(self) -> Option<HeaderValue> {
        (self.version != Version::ZERO).then(|| {
            let mut text = std::io::Cursor::new([0; 40]);
            write!(text, "\"{self}\"").expect("a quoted tag has at most 39 bytes");
            HeaderValue::from_bytes(&text.get_ref()[..text.position() as usize])
                .expect("a tag is ASCII")
        })
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}", self.incarnation, self.version)
    }
}
