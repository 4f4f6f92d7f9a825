//! A partition's slots, and their share of the memory budget.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use annalist_storage::StreamId;
use indexmap::IndexMap;

use super::slot::{Phase, Slot};
use crate::core::Core;
use crate::resident::Resident;
use crate::telemetry::Count;

/// Eviction gives up after passing this many slots in vain, since every one may be busy.
const PATIENCE: usize = 4096;

#[derive(Default)]
pub(super) struct Cache {
    pub slots: IndexMap<StreamId, Slot, ahash::RandomState>,
    /// The weight that the runtime's total does not know of yet, and the slots that it does.
    weight_change: isize,
    counted: usize,
    /// Where eviction goes on.
    hand: usize,
    /// Slots to drop as soon as the group with this ticket is durable.
    worthless: VecDeque<(u64, StreamId)>,
}

impl Cache {
    /// Weighs a slot again after anything has happened in it.
    #[inline]
    pub fn weigh(&mut self, index: usize, durable: u64) {
        let slot = &mut self.slots[index];
        if let Phase::Ready(resident) = &slot.phase {
            let before = mem::replace(&mut slot.weight, resident.weight());
            self.weight_change += slot.weight as isize - before as isize;
        }
        if slot.is_worth_keeping() {
            return;
        }
        match &slot.phase {
            _ if slot.is_evictable(durable) => self.remove(index),
            &Phase::Ready(Resident { ticket, .. }) if ticket > durable && !slot.has_calls() => {
                self.worthless.extend(self.slots.get_index(index).map(|(id, _)| (ticket, *id)));
            }
            _ => {}
        }
    }

    /// Whether enough has changed to be worth a round of eviction.
    pub fn has_grown(&self) -> bool {
        self.weight_change > 1 << 16
    }

    fn remove(&mut self, index: usize) {
        if let Some((_, slot)) = self.slots.swap_remove_index(index) {
            self.weight_change -= slot.weight as isize;
        }
    }

    /// The clock algorithm: a slot that has been used since the hand last passed gets another
    /// round. The budget is shared by all partitions, and each keeps one slot, however large.
    pub fn evict(&mut self, core: &Core, durable: u64) {
        while let Some(&(_, id)) = self.worthless.front().filter(|(ticket, _)| *ticket <= durable) {
            self.worthless.pop_front();
            let dead = |(_, _, slot): &(_, _, &Slot)| {
                !slot.is_worth_keeping() && slot.is_evictable(durable)
            };
            if let Some((index, ..)) = self.slots.get_full(&id).filter(dead) {
                self.remove(index);
            }
        }
        let excess = core.resident_bytes.load(Relaxed) - core.config.entity_memory() as isize;
        let (before, mut in_vain) = (self.slots.len(), 0);
        while excess + self.weight_change > 0
            && self.slots.len() > 1
            && in_vain < PATIENCE.min(2 * self.slots.len())
        {
            self.hand = (self.hand + 1) % self.slots.len();
            let slot = &mut self.slots[self.hand];
            if !slot.is_evictable(durable) || mem::take(&mut slot.used) {
                in_vain += 1;
            } else {
                self.remove(self.hand);
                in_vain = 0;
            }
        }
        let now = self.slots.len();
        if now != self.counted || now != before || self.weight_change != 0 {
            core.resident_bytes.fetch_add(mem::take(&mut self.weight_change), Relaxed);
            let added = now.wrapping_sub(mem::replace(&mut self.counted, now));
            core.telemetry.resident_entities.fetch_add(added, Relaxed);
            core.telemetry.count(Count::Evictions, (before - now) as u64);
        }
    }

    /// Drops every entity, and keeps the slots that have calls.
    pub fn forget(&mut self) {
        self.slots.retain(|_, slot| {
            self.weight_change -= mem::take(&mut slot.weight) as isize;
            slot.phase = Phase::Absent;
            slot.has_calls()
        });
    }
}
