//! The hottest keys, in bounded memory: when the table is full, all but its leaders are forgotten.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ahash::AHashMap;
use annalist_storage::StreamId;

use super::{End, HotKey};
use crate::address;
use crate::target::Name;

const TABLE: usize = 512;
/// The leaders in each of calls, wait and conflicts that are kept, and that are reported.
const KEPT: usize = 40;
const REPORTED: usize = 10;

#[derive(Clone, Default)]
pub(super) struct HotKeys(AHashMap<StreamId, Heat>);

#[derive(Clone, Default)]
pub(super) struct Heat {
    label: String,
    calls: u64,
    conflicts: u64,
    /// Microseconds waited, and by how many calls.
    wait: u64,
    waits: u64,
}

impl Heat {
    pub fn waited(&mut self, micros: u64, weight: u32) {
        self.wait = self.wait.saturating_add(micros.saturating_mul(weight.into()));
        self.waits += u64::from(weight);
    }

    pub fn ended(&mut self, end: End, weight: u32) {
        self.calls += u64::from(weight);
        self.conflicts += u64::from(weight) * u64::from(end == End::Conflict);
    }
}

impl HotKeys {
    pub fn key(&mut self, name: &Name) -> &mut Heat {
        if self.0.len() >= TABLE {
            self.keep(KEPT);
        }
        // Cut, because a key that is refused for its size is counted too.
        self.0
            .entry(name.id)
            .or_insert_with(|| Heat { label: format!("{:.1100}", name.label), ..Heat::default() })
    }

    pub fn add(&mut self, other: &Self) {
        for (id, heat) in &other.0 {
            let sum = self.0.entry(*id).or_default();
            sum.label.clone_from(&heat.label);
            sum.calls += heat.calls;
            sum.conflicts += heat.conflicts;
            sum.wait = sum.wait.saturating_add(heat.wait);
            sum.waits += heat.waits;
        }
    }

    fn keep(&mut self, most: usize) {
        let mut leaders = BTreeSet::new();
        let measures: [fn(&Heat) -> u64; 3] = [|it| it.calls, |it| it.wait, |it| it.conflicts];
        for measure in measures {
            let mut ranks =
                Vec::from_iter(self.0.iter().map(|(id, heat)| (Reverse(measure(heat)), *id)));
            if ranks.len() > most {
                ranks.select_nth_unstable(most);
            }
            leaders.extend(
                ranks.iter().take(most).filter(|(value, _)| value.0 > 0).map(|(_, id)| *id),
            );
        }
        self.0.retain(|id, _| leaders.contains(id));
    }

    pub fn hottest(mut self, seconds: f64) -> Vec<HotKey> {
        self.keep(REPORTED);
        let mut heats = Vec::from_iter(self.0.into_values());
        heats.sort_by(|a, b| (b.calls, &a.label).cmp(&(a.calls, &b.label)));
        let report = |heat: Heat| {
            let (kind, key) = address::split(&heat.label);
            HotKey {
                kind: kind.into(),
                key: key.into(),
                rate: heat.calls as f64 / seconds,
                conflict_rate: heat.conflicts as f64 / seconds,
                mean_wait: heat.wait as f64 / heat.waits.max(1) as f64 / 1e6,
            }
        };
        heats.into_iter().map(report).collect()
    }
}
