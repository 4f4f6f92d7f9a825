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
        if blame == Blame::Event {
            return true;
        }
        let (signs, is_suspect) = (self.signs.get_or_insert_default(), self.last_success > since);
        // A target that has served others since is down for this key alone.
        signs.declared |= blame == Blame::Target && !is_suspect;
        let keys = if is_suspect { &mut signs.suspects } else { &mut signs.keys };
        if keys.len() < SUSPECTS {
            keys.insert(key);
        }
        blame == Blame::Unknown && !self.is_on()
    }

    /// Whether all calls must wait between probes. A lone key has its own backoff.
    pub fn is_shared(&self) -> bool {
        self.is_on() && self.signs.as_ref().is_some_and(|it| it.keys.len() + it.suspects.len() > 1)
    }

    /// Every other probe goes to the newest key, in case a run of bad ones only looks like an outage.
    pub fn probes_newest(&self) -> bool {
        self.signs.as_ref().is_some_and(|signs| signs.probes % 2 == 1)
    }

    /// Counts a probe that failed, and returns how many have.
    pub fn count_probe(&mut self) -> u32 {
        let signs = self.signs.get_or_insert_default();
        signs.probes = signs.probes.saturating_add(1);
        signs.probes
    }
}
