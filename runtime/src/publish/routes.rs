//! Which of a reader's handlers takes an entry of the log. Feeds, consumers and views share it.

use annalist_entities::Entity;

use super::follow::Raw;
use crate::kinds::Kinds;
use crate::{Error, address};

/// What a route takes of its kind.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takes {
    Events,
    Erasures,
    Both,
}

pub(super) struct Routes<H>(Vec<Route<H>>);

struct Route<H> {
    kind: &'static str,
    takes: Takes,
    require: fn(&Kinds) -> Result<(), Error>,
    handler: H,
}

impl Takes {
    #[inline]
    fn overlaps(self, other: Self) -> bool {
        self == other || self == Self::Both || other == Self::Both
    }
}

impl<H> Routes<H> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn add<E: Entity>(&mut self, takes: Takes, handler: H) {
        self.0.push(Route { kind: E::KIND, takes, require: Kinds::require::<E>, handler });
    }

    /// The number of the route that takes this entry.
    #[inline]
    pub fn number(&self, raw: &Raw) -> Option<usize> {
        let entry = if raw.is_erasure() { Takes::Erasures } else { Takes::Events };
        let takes =
            |it: &Route<H>| it.takes.overlaps(entry) && address::is_of_kind(&raw.label, it.kind);
        self.0.iter().position(takes)
    }

    #[inline]
    pub fn find(&self, raw: &Raw) -> Option<&H> {
        self.number(raw).map(|number| &self[number])
    }

    pub fn handlers(&self) -> impl Iterator<Item = &H> {
        self.0.iter().map(|route| &route.handler)
    }

    /// `reader` names their owner in an error.
    pub fn check(&self, kinds: &Kinds, reader: &str) -> Result<(), Error> {
        if self.0.is_empty() {
            return Err(Error::misuse(format!("{reader} has no handler: give it one")));
        }
        for (number, Route { kind, takes, require, .. }) in self.0.iter().enumerate() {
            require(kinds)?;
            if self.0[..number].iter().any(|it| it.kind == *kind && it.takes.overlaps(*takes)) {
                return Err(Error::misuse(format!(
                    "{reader} has two handlers for the kind {kind:?}"
                )));
            }
        }
        Ok(())
    }
}

impl<H> std::ops::Index<usize> for Routes<H> {
    type Output = H;

    #[inline]
    fn index(&self, number: usize) -> &H {
        &self.0[number].handler
    }
}
