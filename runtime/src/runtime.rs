//! The runtime, as a service holds it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use annalist_entities::{Configs, Entity, IntoKey};
use futures::{StreamExt, TryStreamExt, stream};

use crate::core::Core;
use crate::lifecycle::Owner;
use crate::target::Target;
use crate::{Builder, Error, Handle, Health, Position};

/// An open store and the actors that host its entities. Clones are cheap, and share it.
///
/// It stays open until [`shutdown`](Self::shutdown), or until its last clone, handle and stream
/// are dropped. A drop loses nothing that was answered; it blocks briefly to close the store.
pub struct Runtime(Arc<Share>);

/// One clone's hold on the runtime. Each call counts a reference to it, and tasks with a clone of
/// their own do not fight over that count.
struct Share {
    owner: Arc<Owner>,
    core: Arc<Core>,
}

impl Clone for Runtime {
    fn clone(&self) -> Self {
        Self::new(self.0.owner.clone())
    }
}

impl Runtime {
    /// Starts to describe a runtime.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The entity of kind `E` with this key. It need not exist, and is loaded on first use.
    #[inline]
    pub fn entity<E: Entity>(&self, key: impl IntoKey<E::Key>) -> Handle<E> {
        Handle { runtime: self.share(), target: Target::new(self.core(), key.into_key()) }
    }

    /// Loads these entities now, many at a time, so that their first commands do not wait.
    ///
    /// # Cancel safety
    /// Loads that have started finish.
    pub async fn warm<E: Entity>(
        &self,
        keys: impl IntoIterator<Item: IntoKey<E::Key>>,
    ) -> Result<(), Error> {
        let reads = keys.into_iter().map(|key| self.entity::<E>(key).read(|_| ()).into_future());
        let loaded = stream::iter(reads).buffer_unordered(1024);
        let failed = |read: &Result<_, Error>| {
            std::future::ready(!matches!(read, Err(Error::Erased { .. })))
        };
        loaded.filter(failed).try_for_each(|_| std::future::ready(Ok(()))).await
    }

    /// The position of the latest durable event. A stream from here gets only what comes later.
    pub fn position(&self) -> Position {
        self.core().position()
    }

    /// Whether it can store commands.
    pub fn health(&self) -> Health {
        self.core().health()
    }

    /// Replaces the configuration of this type, for every command sent from now on.
    pub fn set_config<T: Any + Send + Sync>(&self, value: T) {
        let value = Arc::new(value);
        self.core().configs.rcu(|configs| {
            let mut configs = Configs::clone(configs);
            configs.set(value.clone());
            configs
        });
    }

    /// Refuses new calls, lets those under way finish, stops consumers and views at a checkpoint,
    /// and closes the store. The folder can then be opened again.
    ///
    /// Calls that are still queued after 5 seconds fail with [`Error::Closed`].
    ///
    /// # Cancel safety
    /// Once polled, the shutdown goes on even if the future is dropped.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.0.owner.shutdown().await
    }

    pub(crate) fn new(owner: Arc<Owner>) -> Self {
        Self(Arc::new(Share { core: owner.core.clone(), owner }))
    }

    /// A clone for one call, which allocates nothing.
    #[inline]
    pub(crate) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.core(), other.core())
    }

    pub(crate) fn owner(&self) -> &Owner {
        &self.0.owner
    }

    #[inline]
    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.core
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("position", &self.position()).finish_non_exhaustive()
    }
}
