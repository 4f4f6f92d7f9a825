//! The timers and messages that have been posted and not yet handled.
//!
//! The window is bounded, so a target that is locked or slow to load could fill it and stop every
//! other. Such a target's parcels are set aside: they keep their places in its line, but leave the
//! window, and the rest of its work stays in the store for a later sweep.

use std::pin::Pin;
use std::task::{Context, Poll};

use ahash::{AHashMap, AHashSet};
use annalist_storage::StreamId;
use bytes::Bytes;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::deliver::Delivery;
use crate::{Error, address};

/// No page is read while this much is in flight: one for each parcel, and one for each 4 KiB.
pub(super) const WINDOW: usize = 3072;
/// The least of a stuck window that a target must have to count as stalled.
const SHARE: usize = WINDOW / 64;
/// Nothing more is set aside once this much is.
const MOST_ASIDE: usize = 8 * WINDOW;

#[derive(Default)]
pub(super) struct Window {
    flights: FuturesUnordered<Flight>,
    weight: usize,
    aside: usize,
    stalled: AHashSet<StreamId>,
}

struct Flight {
    delivery: Delivery,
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

impl Future for Flight {
    type Output = (Landed, usize);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        self.delivery.handled.poll_unpin(cx).map(|result| {
            let row = std::mem::take(&mut self.row);
            (Landed { row, stalled: self.aside, result }, self.weight)
        })
    }
}

impl Window {
    pub fn has_room(&self) -> bool {
        self.weight < WINDOW
    }

    /// Whether nothing more may be posted to the entity with this label.
    pub fn is_stalled(&self, target: &str) -> bool {
        !self.stalled.is_empty() && self.stalled.contains(&address::stream_id(target))
    }

    pub fn push(&mut self, row: Bytes, size: usize, delivery: Delivery) {
        let weight = 1 + size / 4096;
        self.weight += weight;
        self.flights.push(Flight { delivery, row, weight, aside: false });
    }

    /// `None` if nothing is in flight.
    pub async fn next(&mut self) -> Option<Landed> {
        let (landed, weight) = self.flights.next().await?;
        *(if landed.stalled { &mut self.aside } else { &mut self.weight }) -= weight;
        Some(landed)
    }

    /// For when the window is full and nothing lands.
    pub fn set_stalled_aside(&mut self) {
        if self.aside >= MOST_ASIDE {
            return;
        }
        let mut shares = AHashMap::<StreamId, usize>::new();
        for flight in self.flights.iter().filter(|flight| !flight.aside) {
            *shares.entry(flight.delivery.target).or_default() += flight.weight;
        }
        for flight in self.flights.iter_mut().filter(|flight| !flight.aside) {
            if shares[&flight.delivery.target] >= SHARE {
                flight.aside = true;
                self.weight -= flight.weight;
                self.aside += flight.weight;
                self.stalled.insert(flight.delivery.target);
            }
        }
    }
}
