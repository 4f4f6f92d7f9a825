//! What deciding needs besides the entities: the time, the configuration, and buffers.

use std::cell::Cell;
use std::sync::Arc;

use annalist_entities::Configs;
use annalist_entities::effects::Effects;

use crate::commit::{Answer, Draft};
use crate::core::Core;

/// Buffers past this size are not kept for the next command.
const KEEP: usize = 1 << 20;

thread_local! {
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(crate) struct Scratch {
    pub draft: Draft,
    /// One for each participant.
    pub effects: Vec<Effects>,
}

pub struct Desk<'a> {
    pub(crate) core: &'a Arc<Core>,
    /// The generation that the entities on the desk belong to.
    pub(crate) generation: u64,
    pub(crate) now: u64,
    pub(crate) configs: &'a Configs,
    pub(crate) scratch: &'a mut Scratch,
    /// The committer has asked for a pause.
    pub(crate) pause: bool,
}

impl Desk<'_> {
    #[inline]
    pub(crate) fn with<T>(
        core: &Arc<Core>,
        generation: u64,
        work: impl FnOnce(&mut Desk) -> T,
    ) -> T {
        let mut scratch = SCRATCH.take().unwrap_or_default();
        let (now, configs) = (core.env.clock.now(), core.configs.load());
        let mut desk =
            Desk { core, generation, now, configs: &configs, scratch: &mut scratch, pause: false };
        let result = work(&mut desk);
        scratch.effects.truncate(4);
        if scratch.draft.capacity() < KEEP {
            SCRATCH.set(Some(scratch));
        }
        result
    }

    #[inline]
    pub(crate) fn draft(&mut self) -> &mut Draft {
        &mut self.scratch.draft
    }

    /// Stages the draft. Returns its ticket if it wrote anything, and else 0.
    #[inline]
    pub(crate) fn submit(&mut self, answer: Answer) -> u64 {
        let staged = self.core.committer.submit(self.generation, &self.scratch.draft, answer);
        self.scratch.draft.reset();
        self.pause |= staged.pause;
        staged.ticket.unwrap_or(0)
    }
}
