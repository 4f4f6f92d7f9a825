//! Which key each call picks.

use std::fmt;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand_distr::{Distribution, Uniform, Zipf};
use serde::Serialize;

use super::BenchError;

/// How calls spread over keys, which are numbered from 0. Every run picks the same ones.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Keys {
    /// Always key 0.
    Hot,
    /// Any of this many, with equal chance.
    Uniform(u64),
    /// A few keys get most calls: key `k` in proportion to `1 / (k + 1)^exponent`.
    Zipf {
        /// How many keys there are.
        keys: u64,
        /// 0 is uniform, and 1 is typical of popularity.
        exponent: f64,
    },
}

impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hot => f.write_str("1 hot key"),
            Self::Uniform(keys) => write!(f, "{keys} uniform keys"),
            Self::Zipf { keys, exponent } => write!(f, "{keys} Zipf keys (exponent {exponent})"),
        }
    }
}

/// One caller's source of keys.
pub(super) enum Picker {
    Hot,
    Uniform(Uniform<u64>, SmallRng),
    Zipf(Zipf<f64>, SmallRng),
}

impl Picker {
    pub fn new(keys: Keys, caller: usize) -> Result<Self, BenchError> {
        let random = SmallRng::seed_from_u64(caller as u64);
        let picker = match keys {
            Keys::Hot => Some(Self::Hot),
            Keys::Uniform(keys) => Uniform::new(0, keys).ok().map(|it| Self::Uniform(it, random)),
            Keys::Zipf { exponent, .. } if !exponent.is_finite() => None,
            Keys::Zipf { keys, exponent } => {
                Zipf::new(keys as f64, exponent).ok().map(|it| Self::Zipf(it, random))
            }
        };
        let rule = "there must be at least one key, and a Zipf exponent must be 0 or more";
        picker.ok_or(BenchError::Setting(rule))
    }

    #[inline]
    pub fn pick(&mut self) -> u64 {
        match self {
            Self::Hot => 0,
            Self::Uniform(keys, random) => keys.sample(random),
            Self::Zipf(ranks, random) => ranks.sample(random) as u64 - 1,
        }
    }
}
