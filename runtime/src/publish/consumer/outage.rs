//! Tells a target that is down from events that are bad. In an outage no failure counts against
//! its event, and the consumer probes with one call at a time.

use ahash::AHashSet;
use annalist_storage::StreamId;

use super::call::Blame;

/// This many keys that fail with no success between are an outage.
const KEYS: usize = 3;
/// The same for keys that go on failing after a later call has succeeded. Those are most likely
/// at fault themselves, unless the target came back for only a moment.
const SUSPECTS: usize = 64;

#[derive(Default)]
pub(super) struct Outage {
    /// The latest call to start, among those that succeeded.
    last_success: u64,
    /// What has failed since a call last succeeded.
    signs: Option<Signs>,
}

#[derive(Default)]
struct Signs {
    keys: AHashSet<StreamId>,
    suspects: AHashSet<StreamId>,
    declared: bool,
    probes: u32,
}

impl Outage {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.signs.as_ref().is_some_and(|signs| {
            signs.declared || signs.keys.len() >= KEYS || signs.suspects.len() >= SUSPECTS
        })
    }

    #[inline]
    pub fn succeeded(&mut self, call: u64) {
        self.last_success = self.last_success.max(call);
        self.signs = None;
    }

    /// An event failed, as it first did when `since` calls had started. True if that counts as one
    /// of its attempts.
    pub fn failed(&mut self, key: StreamId, since: u64, blame: Blame) -> bool {
        let was_on = self.is_on();
        let signs = self.signs.get_or_insert_default();
        match blame {
            Blame::Event => return true,
            Blame::Target => signs.declared = true,
            Blame::Unknown if was_on => {}
            Blame::Unknown if self.last_success > since => drop(signs.suspects.insert(key)),
            Blame::Unknown => drop(signs.keys.insert(key)),
        }
        !self.is_on()
    }

    /// Counts a probe that failed, and returns how many have.
    pub fn count_probe(&mut self) -> u32 {
        let signs = self.signs.get_or_insert_default();
        signs.probes = signs.probes.saturating_add(1);
        signs.probes
    }
}
