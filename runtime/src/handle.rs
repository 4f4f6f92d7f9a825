//! The way to one entity.

use std::fmt;
use std::sync::Arc;

use annalist_entities::{Entity, Version};

use crate::order::Order;
use crate::target::Target;
use crate::{Address, EntityId, Read, Request, Runtime};

/// One entity of a runtime. It is cheap to make and to clone, and keeps the runtime open.
pub struct Handle<E: Entity> {
    pub(crate) runtime: Runtime,
    pub(crate) target: Arc<Target<E>>,
}

impl<E: Entity> Handle<E> {
    /// Its key.
    pub fn key(&self) -> &E::Key {
        &self.target.key
    }

    /// Its kind and the text of its key, as errors give them.
    pub fn address(&self) -> Address {
        self.target.name.address()
    }

    /// The hash that stands for it in traces, and in an erasure once its key is purged.
    pub fn id(&self) -> EntityId {
        EntityId(self.target.name.id)
    }

    /// A command. Awaiting it resolves once its events are synced.
    #[inline]
    pub fn send(&self, command: E::Command) -> Request<E> {
        let order = Order::new(self.target.clone(), Some(command));
        Request { runtime: self.runtime.share(), order, options: Default::default() }
    }

    /// Looks at the state, after every command that was answered before this call. `look` runs on
    /// the entity's actor, so it must not block.
    pub fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&E) -> T + Send + 'static,
    ) -> Read<E, T> {
        let mut look = Some(look);
        Read::new(self.clone(), false, move |state, _| look.take().map(|look| look(state)))
    }

    /// Waits until `look` returns something. It sees the state now and after each later commit, on
    /// the entity's actor, so it must not block. It sees the commits under one lock as one.
    pub fn wait_until<T: Send + 'static>(
        &self,
        mut look: impl FnMut(&E) -> Option<T> + Send + 'static,
    ) -> Read<E, T> {
        Read::new(self.clone(), true, move |state, _| look(state))
    }

    pub(crate) fn wait_past(&self, seen: Version) -> Read<E, ()> {
        Read::new(self.clone(), true, move |_, version| (version > seen).then_some(()))
    }
}

impl<E: Entity> Clone for Handle<E> {
    fn clone(&self) -> Self {
        Self { runtime: self.runtime.share(), target: self.target.clone() }
    }
}

impl<E: Entity> fmt::Debug for Handle<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handle({})", self.address())
    }
}
