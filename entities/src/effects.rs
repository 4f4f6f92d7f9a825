//! What a handler asked for, encoded and not yet stored.

use std::time::SystemTime;

/// A handler's events, timers and messages. The runtime reuses one for many commands.
#[derive(Debug, Default)]
pub struct Effects {
    pub(crate) event_bytes: Vec<u8>,
    pub(crate) event_ends: Vec<usize>,
    pub(crate) deferred_bytes: usize,
    /// Timers and messages, in the order asked for.
    pub deferred: Vec<Deferred>,
}

impl Effects {
    /// The encoded events, in order.
    #[inline]
    pub fn events(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let mut start = 0;
        self.event_ends
            .iter()
            .map(move |&end| &self.event_bytes[std::mem::replace(&mut start, end)..end])
    }

    /// How many bytes they all take.
    #[inline]
    pub fn size(&self) -> usize {
        self.event_bytes.len() + self.deferred_bytes
    }

    /// Discards everything, and keeps the buffers.
    #[inline]
    pub fn clear(&mut self) {
        self.event_bytes.clear();
        self.event_ends.clear();
        self.deferred_bytes = 0;
        self.deferred.clear();
    }
}

/// A change to the commands that are stored for later.
#[derive(Debug)]
pub enum Deferred {
    /// Sets or replaces a timer.
    SetTimer {
        /// Its name.
        name: String,
        /// When it is due.
        due: SystemTime,
        /// The command that it carries.
        command: Vec<u8>,
    },
    /// Cancels the timer with this name.
    CancelTimer(String),
    /// Sends a message.
    Send(Outgoing),
}

/// A message to another entity.
#[derive(Debug)]
pub struct Outgoing {
    /// The target's kind.
    pub kind: &'static str,
    /// The text of the target's key.
    pub key: String,
    /// The target's schema version.
    pub schema: u32,
    /// The command for the target.
    pub command: Vec<u8>,
    /// The command for the sender if the target accepts.
    pub on_success: Option<Vec<u8>>,
    /// The command for the sender if the target rejects.
    pub on_rejection: Option<Vec<u8>>,
}
