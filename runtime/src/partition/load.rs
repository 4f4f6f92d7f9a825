//! Loading entities. A load reads one page at a time and then goes to the back of the line, so a
//! long history delays no other key.

use std::sync::Arc;
use std::time::{Duration, Instant};

use annalist_storage::{StoreError, StreamId};
use parking_lot::Mutex;

use super::Letter;
use super::pool::{Errand, Pool};
use crate::Error;
use crate::commit::Gated;
use crate::core::Core;
use crate::env::guarded;
use crate::replay::Replay;
use crate::resident::Resident;
use crate::tables::{BASES, SNAPSHOTS};
use crate::target::Subject;

/// After this long, a batch reports what it has, and puts the rest back.
const SLICE: Duration = Duration::from_millis(2);

pub(crate) struct Load {
    replay: Box<dyn Replay>,
    started: bool,
    attempt: Attempt,
}

/// Tells a load from earlier ones of the same entity, whose results must be discarded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Attempt(pub u64);

pub(crate) struct Loaded {
    pub id: StreamId,
    pub attempt: Attempt,
    /// The entity, and a snapshot to store.
    pub result: Result<(Resident, Option<Vec<u8>>), Error>,
}

impl Load {
    pub fn new(subject: Arc<dyn Subject>, attempt: Attempt) -> Self {
        Self { replay: subject.replay(), started: false, attempt }
    }

    fn end(self, core: &Core, result: Result<(), StoreError>) -> Box<Loaded> {
        let (id, attempt) = (self.replay.name().id, self.attempt);
        let result = result.map_err(Error::store).map(|()| self.replay.finish(core));
        Box::new(Loaded { id, attempt, result })
    }
}

/// Advances each load by a page. Returns those that ended and those that did not.
#[allow(clippy::vec_box, reason = "each goes on in its box, as a letter")]
fn advance(core: &Core, batch: Vec<Load>) -> (Vec<Box<Loaded>>, Vec<Load>) {
    let (mut ended, mut unfinished) = (Vec::with_capacity(batch.len()), Vec::new());
    let began = Instant::now();
    let new = batch.iter().filter(|load| !load.started).map(|load| &load.replay.name().id.0[..]);
    let keys = Vec::from_iter(new.flat_map(|id| [(SNAPSHOTS, id), (BASES, id)]));
    let mut rows = guarded(|| core.store.get(&keys)).map(Vec::into_iter);
    for mut load in batch {
        let started = match (std::mem::replace(&mut load.started, true), &mut rows) {
            (true, _) => Ok(()),
            (false, Ok(rows)) => {
                let (cached, base) = (rows.next().flatten(), rows.next().flatten());
                load.replay.start(cached.as_deref(), base.as_deref())
            }
            (false, Err(error)) => Err(error.clone()),
        };
        let first = ended.is_empty() && unfinished.is_empty();
        let late = !first && !core.env.is_simulated() && began.elapsed() > SLICE;
        let step = || if late { Ok(true) } else { load.replay.step(&*core.store) };
        match started.and_then(|()| guarded(step)) {
            Ok(true) => unfinished.push(load),
            result => ended.push(load.end(core, result.map(drop))),
        }
    }
    (ended, unfinished)
}

impl Errand for Load {
    const BATCH: usize = 128;
    const WORKERS: usize = 8;

    fn pool(core: &Core) -> &Pool<Self> {
        &core.loads
    }

    async fn run(core: &Arc<Core>, batch: Vec<Self>) {
        let reader = core.clone();
        let advanced = core.env.blocking(move || Ok(advance(&reader, batch))).await;
        // It fails only as tokio shuts down, and then the partitions refuse their calls.
        let (ended, unfinished) = advanced.unwrap_or_default();
        for loaded in ended {
            core.router.partition(loaded.id).post(Letter::Loaded(loaded));
        }
        if !core.is_stopped() {
            Pool::push(core, unfinished);
        }
    }
}

/// A load that waits at the gate. Starting it now would miss the entity's staged records, and use
/// their versions again.
pub(crate) struct Settling(pub Arc<Core>, pub Mutex<Option<Load>>);

impl Gated for Settling {
    fn release(&self, result: Result<u64, Error>) {
        // After a failure the host starts over, in the next generation.
        if result.is_ok() {
            Pool::push(&self.0, self.1.lock().take());
        }
    }
}
