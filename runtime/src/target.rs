//! One entity as calls name it: its typed key, its label and its stream.

use std::any::TypeId;
use std::cell::RefCell;
use std::sync::Arc;

use annalist_entities::{Entity, Key};
use annalist_storage::StreamId;

use crate::address::{self, Address};
use crate::core::Core;
use crate::replay::{Fold, Replay};
use crate::{Error, kinds::Kind};

/// What all kinds' targets have in common.
pub struct Name {
    pub(crate) id: StreamId,
    pub(crate) label: String,
    /// Its place among the registered kinds, if its type is one.
    pub(crate) kind: Option<usize>,
}

pub struct Target<E: Entity> {
    pub(crate) name: Name,
    pub(crate) key: E::Key,
}

/// A [`Target`] of any kind.
pub trait Subject: Send + Sync + 'static {
    fn name(&self) -> &Name;

    /// An empty fold of this entity's events.
    fn replay(self: Arc<Self>) -> Box<dyn Replay>;
}

impl<E: Entity> Target<E> {
    #[inline]
    pub(crate) fn new(core: &Core, key: E::Key) -> Arc<Self> {
        Self::of_kind(core.kinds.index(TypeId::of::<E>()), key)
    }

    #[inline]
    pub(crate) fn of_kind(kind: Option<usize>, key: E::Key) -> Arc<Self> {
        let mut label = String::with_capacity(E::KIND.len() + 24);
        label.push_str(E::KIND);
        label.push('/');
        key.write(&mut label);
        Arc::new(Self { name: Name { id: remembered_id(&label), label, kind }, key })
    }
}

/// Hashing is a twentieth of a command's cost, and on a hot key it is the same every time.
#[inline]
fn remembered_id(label: &str) -> StreamId {
    thread_local! {
        static LAST: RefCell<(String, StreamId)> = const { RefCell::new((String::new(), StreamId([0; 16]))) };
    }
    if label.len() > 256 {
        return address::stream_id(label);
    }
    LAST.with_borrow_mut(|(last, id)| {
        if last != label {
            label.clone_into(last);
            *id = address::stream_id(label);
        }
        *id
    })
}

impl<E: Entity> Subject for Target<E> {
    fn name(&self) -> &Name {
        &self.name
    }

    fn replay(self: Arc<Self>) -> Box<dyn Replay> {
        Box::new(Fold::new(self, u64::MAX))
    }
}

impl Name {
    pub(crate) fn address(&self) -> Address {
        Address::from_label(&self.label)
    }

    /// The entity's kind, unless a call to it must be refused outright.
    #[inline]
    pub(crate) fn check<'a>(&self, core: &'a Core) -> Result<&'a Kind, Error> {
        let Some(kind) = self.kind(core) else {
            return Err(crate::kinds::unregistered(address::split(&self.label).0));
        };
        let key = &self.label[kind.name.len() + 1..];
        core.config.limits.check_name("key", key).map_err(Error::invalid)?;
        core.check_open()?;
        Ok(kind)
    }

    #[inline]
    pub(crate) fn kind<'a>(&self, core: &'a Core) -> Option<&'a Kind> {
        self.kind.map(|index| &core.kinds[index])
    }
}
