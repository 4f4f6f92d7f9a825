//! Starting a consumer, and steering it while it runs.

use std::time::SystemTime;

use annalist_entities::Version;
use annalist_storage::{Store, StoreError, StreamId};
use tokio::sync::{mpsc, oneshot, watch};

use super::Consumer;
use super::engine::Engine;
use crate::commit::Draft;
use crate::publish::readers::{self, Progress};
use crate::record::{Checkpoint, Cursor, Hash, Reader, Record};
use crate::tables::checkpoint::consumer_row;
use crate::tables::{self, CHECKPOINTS, CURSORS};
use crate::{Address, EntityId, Error, Outcome, Position, ReaderStatus, Runtime, clock};

/// A key whose events a consumer has stopped handling.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ParkedKey {
    /// The entity.
    pub entity: Address,
    /// Its hash.
    pub id: EntityId,
    /// The version of the event that failed.
    pub version: Version,
    /// Its last failure.
    pub reason: String,
    /// When it was parked.
    pub since: SystemTime,
}

/// The first `most` keys that the consumer with this row has parked.
pub(crate) fn parked_keys(
    store: &dyn Store,
    consumer: Hash,
    most: usize,
) -> Result<Vec<ParkedKey>, StoreError> {
    let describe = |(key, row): annalist_storage::Row| {
        let (Cursor { label, version, time, reason }, id) =
            (Cursor::read(&row)?, tables::hash_in(&key)?);
        Ok(reason.map(|reason| ParkedKey {
            entity: Address::from_label(label),
            id: EntityId(StreamId(id)),
            version: version.into(),
            reason: reason.into(),
            since: clock::time(time),
        }))
    };
    let rows = tables::rows(store, CURSORS, &consumer);
    rows.filter_map(|row| row.and_then(describe).transpose()).take(most).collect()
}

pub(super) struct Control(Action, oneshot::Sender<Result<bool, Error>>);

enum Action {
    Unpark { key: ParkedKey, skip: bool },
    Pause(bool),
    Reset(u64),
    Stop,
}

impl Runtime {
    /// Starts a consumer, from its checkpoint. It runs until it is stopped or the runtime shuts
    /// down, whether or not the handle is kept. A handler that holds a clone of the runtime keeps
    /// it open until [`shutdown`](Self::shutdown).
    ///
    /// # Errors
    /// [`Error::Misuse`] if a consumer of this name is running.
    ///
    /// # Cancel safety
    /// If the future is dropped, the consumer has not started.
    pub async fn consume(&self, consumer: Consumer) -> Result<ConsumerHandle, Error> {
        let (core, row) = (self.core(), consumer_row(&consumer.name));
        consumer.check(&core.kinds)?;
        let claim = core.readers.claim(core, row, &consumer.name, false)?;
        let progress = claim.0.subscribe();
        let engine = core.within(Outcome::NotCommitted, async {
            // An earlier consumer of this name may have staged its last checkpoint.
            core.committer.settle().await?;
            let ((checkpoint, cursors), _) =
                core.read(false, move |store| stored(store, row)).await?;
            let (index, paused) = checkpoint
                .map_or_else(|| core.index(consumer.start).map(|index| (index, false)), Ok)?;
            let mut engine = Engine::new(core.clone(), consumer, row, claim, index);
            engine.paused = paused;
            for (key, version, parked) in cursors {
                if parked {
                    engine.lanes.parked.insert(key, version);
                } else {
                    engine.lanes.resume(key, version);
                }
            }
            // From here on, trimming does not pass it.
            engine.save(Draft::default()).await.map(|()| engine)
        });
        let (controls, received) = mpsc::channel(16);
        core.spawn(engine.await?.run(received));
        Ok(ConsumerHandle { runtime: self.clone(), row, controls, progress })
    }

    /// Removes the checkpoint and parked keys of a consumer that is not running. Until then it
    /// holds back trimming.
    ///
    /// # Cancel safety
    /// If the future is dropped, the consumer is removed whole or not at all.
    pub async fn remove_consumer(&self, name: &str) -> Result<(), Error> {
        let (row, mut draft) = (consumer_row(name), Draft::default());
        draft.delete(CHECKPOINTS, &row);
        draft.delete_prefix(CURSORS, &row);
        readers::remove(self.core(), row, name, false, &draft).await
    }
}

/// A checkpoint's index and whether it is paused; and each cursor's key, version and whether it is parked.
type Stored = (Option<(u64, bool)>, Vec<(StreamId, u64, bool)>);

fn stored(store: &dyn Store, row: Hash) -> Result<Stored, StoreError> {
    let checkpoint = store.get(&[(CHECKPOINTS, &row)])?.pop().flatten();
    let checkpoint = checkpoint.as_deref().map(Checkpoint::read).transpose()?;
    let cursors = tables::rows(store, CURSORS, &row).map(|row| {
        let (key, row) = row?;
        let Cursor { version, reason, .. } = Cursor::read(&row)?;
        Ok((StreamId(tables::hash_in(&key)?), version, reason.is_some()))
    });
    let checkpoint =
        checkpoint.map(|it| (it.index, it.reader == Reader::Consumer { paused: true }));
    Ok((checkpoint, cursors.collect::<Result<_, _>>()?))
}

impl Engine {
    /// Returns the engine that goes on, if any does.
    pub(super) async fn obey(mut self, Control(action, reply): Control) -> Option<Self> {
        let done = match action {
            Action::Unpark { key, skip } => self.unpark(&key, skip).await,
            Action::Pause(paused) => {
                self.paused = paused;
                self.save(Draft::default()).await.map(|()| true)
            }
            Action::Reset(index) => {
                let _ = self.wind_down().await;
                let Self { core, consumer, row, claim, paused, lanes, .. } = self;
                self = Self::new(core, consumer, row, claim, index);
                self.paused = paused;
                // Deleted like any other change, so that a save which fails is made up for.
                self.lanes.cursors = lanes.keys_with_cursors().map(|key| (key, None)).collect();
                self.save(Draft::default()).await.map(|()| true)
            }
            Action::Stop => {
                let stopped = self.wind_down().await;
                drop(self);
                let _ = reply.send(stopped.map(|()| true));
                return None;
            }
        };
        let _ = reply.send(done);
        Some(self)
    }

    async fn unpark(&mut self, parked: &ParkedKey, skip: bool) -> Result<bool, Error> {
        let (key, version) = (parked.id.0, u64::from(parked.version));
        if self.lanes.parked.get(&key) != Some(&version) {
            return Ok(false);
        }
        let label = crate::address::label(parked.entity.kind(), parked.entity.key());
        let (version, time) = (version + u64::from(skip), self.core.env.clock.now());
        self.lanes
            .cursors
            .insert(key, Some(Cursor { label: &label, version, time, reason: None }.to_vec()));
        self.lanes.resume(key, version);
        self.save(Draft::default()).await.map(|()| true)
    }
}

/// A running consumer. Dropping the future of a change leaves it made or not made, and whole.
#[derive(Clone)]
pub struct ConsumerHandle {
    runtime: Runtime,
    row: Hash,
    controls: mpsc::Sender<Control>,
    progress: watch::Receiver<Progress>,
}

impl ConsumerHandle {
    /// Where it stands.
    pub fn status(&self) -> ReaderStatus {
        self.progress.borrow().status(self.runtime.core())
    }

    /// Waits, up to the runtime's default deadline, until every event up to `position` is handled
    /// or belongs to a parked key.
    pub async fn wait_for(&self, position: Position) -> Result<(), Error> {
        readers::wait_for(self.runtime.core(), self.progress.clone(), position).await
    }

    /// Up to `most` of the keys that it has parked.
    pub async fn parked(&self, most: usize) -> Result<Vec<ParkedKey>, Error> {
        let row = self.row;
        self.runtime.core().query(move |store| parked_keys(store, row, most)).await
    }

    /// Goes on with a parked key, from the event that failed. False if it is not parked there.
    pub async fn retry(&self, key: &ParkedKey) -> Result<bool, Error> {
        self.ask(Action::Unpark { key: key.clone(), skip: false }).await
    }

    /// Goes on with a parked key, after the event that failed. False if it is not parked there.
    pub async fn skip(&self, key: &ParkedKey) -> Result<bool, Error> {
        self.ask(Action::Unpark { key: key.clone(), skip: true }).await
    }

    /// Starts no more calls until [`resume`](Self::resume), even after a restart.
    pub async fn pause(&self) -> Result<(), Error> {
        self.ask(Action::Pause(true)).await.map(drop)
    }

    /// Ends a pause.
    pub async fn resume(&self) -> Result<(), Error> {
        self.ask(Action::Pause(false)).await.map(drop)
    }

    /// Lets running calls finish, forgets what is parked, and goes on after `position`, which may
    /// be behind its checkpoint or ahead of it.
    pub async fn reset(&self, position: Position) -> Result<(), Error> {
        self.ask(Action::Reset(self.runtime.core().index(position)?)).await.map(drop)
    }

    /// Lets running calls finish, stores its checkpoint, and frees its name.
    pub async fn stop(&self) -> Result<(), Error> {
        self.ask(Action::Stop).await.map(drop)
    }

    async fn ask(&self, action: Action) -> Result<bool, Error> {
        let (reply, replied) = oneshot::channel();
        let asked = async {
            self.controls.send(Control(action, reply)).await.map_err(|_| Error::Closed)?;
            replied.await.unwrap_or(Err(Error::Closed))
        };
        self.runtime.core().within(Outcome::Unknown, asked).await
    }
}

impl std::fmt::Debug for ConsumerHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.status().fmt(f)
    }
}
