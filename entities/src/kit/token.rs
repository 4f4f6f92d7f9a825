//! A number that an entity never gives out twice.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Context, Entity};

/// A fencing token. Each one that an entity gives out is greater than the last, across restarts,
/// and across restores too, when versions repeat.
///
/// Another system can keep the greatest that it has seen, and refuse a lesser one. It may compare
/// them as `u128`s, or as text: 32 hexadecimal digits, which sort in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Token {
    incarnation: u64,
    version: u64,
}

impl Token {
    /// The token of this command's `nth` event, counted from 1.
    pub(super) fn of_event<E: Entity>(cx: &Context<E>, nth: u64) -> Self {
        Self { incarnation: cx.incarnation(), version: u64::from(cx.version()) + nth }
    }

    /// Whether the store has been restored since it was given out.
    pub(super) fn predates_restore<E: Entity>(self, cx: &Context<E>) -> bool {
        self.incarnation != cx.incarnation()
    }
}

impl From<Token> for u128 {
    fn from(token: Token) -> Self {
        u128::from(token.incarnation) << 64 | u128::from(token.version)
    }
}

impl From<u128> for Token {
    fn from(number: u128) -> Self {
        Self { incarnation: (number >> 64) as u64, version: number as u64 }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from(*self))
    }
}

/// A text that is not a [`Token`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a token is 32 hexadecimal digits")]
#[non_exhaustive]
pub struct TokenError;

impl FromStr for Token {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        if text.len() != 32 || text.starts_with('+') {
            return Err(TokenError);
        }
        u128::from_str_radix(text, 16).map(Self::from).map_err(|_| TokenError)
    }
}

impl From<Token> for String {
    fn from(token: Token) -> Self {
        token.to_string()
    }
}

impl TryFrom<String> for Token {
    type Error = TokenError;

    fn try_from(text: String) -> Result<Self, TokenError> {
        text.parse()
    }
}
