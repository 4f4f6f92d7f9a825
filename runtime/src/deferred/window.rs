//! The timers and messages that have been posted and not yet handled.
//!
//! The window is bounded, so a target that is locked or slow to load could fill it and stop every
//! other. Such a target's parcels are set aside: they keep their places in its line, but leave the
//! window, and the rest of its work stays in the store for a later sweep.
//!
//! Awaiting a parcel costs a tokio timer and a wake-up. They mostly land in the order posted, a whole
//! group at once, so only the oldest is awaited, until it is overdue.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use annalist_storage::StreamId;
use bytes::Bytes;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::deliver::Delivery;
use crate::{Error, address};

/// No page is read while this much is in flight: one for each parcel, and one for each 4 KiB.
pub(super) const WINDOW: usize = 3072;
/// The least of a stuck window that a target must have to count as stalled.
const SHARE: usize = WINDOW / 64;
/// Nothing more is set aside once this much is.
const MOST_ASIDE: usize = 8 * WINDOW;
/// How long a parcel can keep those behind it from being seen to land.
const OVERDUE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Window<'a> {
    line: VecDeque<Flight<'a>>,
    overdue: FuturesUnordered<Flight<'a>>,
    weight: usize,
    aside: usize,
    stalled: AHashSet<StreamId>,
}

struct Flight<'a> {
    delivery: Delivery<'a>,
    posted: Instant,
    row: Bytes,
    weight: usize,
    aside: bool,
}

pub(super) struct Landed {
    /// Its key in the table of parked work.
    pub row: Bytes,
    /// It had been set aside, so more work may wait for its target.
    pub stalled: bool,
    pub result: Result<(), Error>,
}

impl Future for Flight<'_> {
    type Output = (Landed, usize);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        self.delivery.handled.poll_unpin(cx).map(|result| {
            let row = std::mem::take(&mut self.row);
            (Landed { row, stalled: self.aside, result }, self.weight)
        })
    }
}

impl<'a> Window<'a> {
    pub fn has_room(&self) -> bool {
        self.weight < WINDOW
    }

    /// Whether nothing more may be posted to the entity with this label.
    pub fn is_stalled(&self, target: &str) -> bool {
        !self.stalled.is_empty() && self.stalled.contains(&address::stream_id(target))
    }

    pub fn push(&mut self, row: Bytes, size: usize, delivery: Delivery<'a>, posted: Instant) {
        let weight = 1 + size / 4096;
        self.weight += weight;
        self.line.push_back(Flight { delivery, posted, row, weight, aside: false });
    }

    /// `None` if nothing is in flight.
    pub async fn next(&mut self) -> Option<Landed> {
        let (landed, weight) = loop {
            let Some(oldest) = self.line.front_mut() else { break self.overdue.next().await? };
            let overdue = oldest.posted + OVERDUE;
            tokio::select! {
                biased;
                landed = oldest => {
                    self.line.pop_front();
                    break landed;
                }
                Some(landed) = self.overdue.next() => break landed,
                // In a block, so that no timer is made for a parcel that has landed.
                () = async { sleep_until(overdue).await } => self.overdue.extend(self.line.pop_front()),
            }
        };
        *(if landed.stalled { &mut self.aside } else { &mut self.weight }) -= weight;
        Some(landed)
    }

    /// For when the window is full and nothing lands.
    pub fn set_stalled_aside(&mut self) {
        if self.aside >= MOST_ASIDE {
            return;
        }
        self.overdue.extend(self.line.drain(..));
        let mut shares = AHashMap::<StreamId, usize>::new();
        for flight in self.overdue.iter().filter(|flight| !flight.aside) {
            *shares.entry(flight.delivery.target).or_default() += flight.weight;
        }
        for flight in self.overdue.iter_mut().filter(|flight| !flight.aside) {
            if shares[&flight.delivery.target] >= SHARE {
                flight.aside = true;
                self.weight -= flight.weight;
                self.aside += flight.weight;
                self.stalled.insert(flight.delivery.target);
            }
        }
    }
}
