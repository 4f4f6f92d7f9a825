//! Streams of committed events, in the log's order.

use std::future::ready;
use std::sync::Arc;

use annalist_entities::Entity;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};

use super::follow::{Follower, Raw, entries};
use crate::kinds::Kinds;
use crate::position::Lineage;
use crate::{Erasure, Error, Position, Recorded, Runtime, address};

/// Events of several kinds, and erasures, as one type of your own. See [`Runtime::feed`].
#[must_use]
pub struct Feed<T> {
    routes: Vec<Route<T>>,
}

struct Route<T> {
    kind: &'static str,
    erasures: bool,
    require: fn(&Kinds) -> Result<(), Error>,
    convert: Box<Convert<T>>,
}

type Convert<T> = dyn Fn(&Raw, &Lineage) -> Result<Option<T>, Error> + Send + Sync;

impl<T> Default for Feed<T> {
    fn default() -> Self {
        Self { routes: Vec::new() }
    }
}

impl<T> Feed<T> {
    /// A feed of nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the events of kind `E`.
    pub fn events<E: Entity>(
        self,
        wrap: impl Fn(Recorded<E>) -> T + Send + Sync + 'static,
    ) -> Self {
        self.route::<E>(
            false,
            Box::new(move |raw, lineage| Ok(raw.decode(lineage)?.event().map(&wrap))),
        )
    }

    /// Takes the erasures of kind `E`.
    pub fn erasures<E: Entity>(
        self,
        wrap: impl Fn(Erasure<E>) -> T + Send + Sync + 'static,
    ) -> Self {
        self.route::<E>(
            true,
            Box::new(move |raw, lineage| Ok(raw.decode(lineage)?.erasure().map(&wrap))),
        )
    }

    /// A later route for the same entries replaces an earlier one.
    fn route<E: Entity>(mut self, erasures: bool, convert: Box<Convert<T>>) -> Self {
        self.routes
            .insert(0, Route { kind: E::KIND, erasures, require: Kinds::require::<E>, convert });
        self
    }
}

impl Runtime {
    /// The events of kind `E` after `from`, in commit order, and then each new one as it is
    /// committed. Pass [`Position::START`] for all, or [`position`](Self::position) for new ones only.
    ///
    /// It skips nothing that is stored: it ends after an error, such as an event that cannot be
    /// decoded, and when the runtime shuts down. Erased and trimmed events are not stored. Dropping
    /// the future of its next item loses nothing.
    pub fn events<E: Entity>(
        &self,
        from: Position,
    ) -> BoxStream<'static, Result<Recorded<E>, Error>> {
        let wanted = |label: &[u8]| address::is_of_kind(label, E::KIND);
        let decode = |raw: &Raw, lineage: &Lineage| Ok(raw.decode(lineage)?.event());
        self.follow(from, self.core().kinds.require::<E>(), wanted, decode)
    }

    /// Like [`events`](Self::events), for several kinds in one order.
    pub fn feed<T: Send + 'static>(
        &self,
        feed: Feed<T>,
        from: Position,
    ) -> BoxStream<'static, Result<T, Error>> {
        let registered =
            feed.routes.iter().try_for_each(|route| (route.require)(&self.core().kinds));
        self.follow(
            from,
            registered,
            |_| true,
            move |raw, lineage| {
                let takes = |route: &&Route<T>| {
                    route.erasures == raw.is_erasure()
                        && address::is_of_kind(&raw.label, route.kind)
                };
                feed.routes
                    .iter()
                    .find(takes)
                    .map_or(Ok(None), |route| (route.convert)(raw, lineage))
            },
        )
    }

    fn follow<T: Send + 'static>(
        &self,
        from: Position,
        registered: Result<(), Error>,
        wanted: fn(&[u8]) -> bool,
        convert: impl Fn(&Raw, &Lineage) -> Result<Option<T>, Error> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T, Error>> {
        let core = self.core();
        let follower = match core.check_open().and(registered).and_then(|()| core.index(from)) {
            Ok(after) => Follower::new(core.clone(), after),
            Err(error) => return stream::once(ready(Err(error))).boxed(),
        };
        let pages = stream::unfold(follower, |mut follower| async {
            let page =
                Some(follower.page().await).filter(|page| !matches!(page, Err(Error::Closed)));
            page.map(|page| (page, follower))
        });
        let shared = Arc::new((self.clone(), convert));
        until_error(pages.flat_map(move |page| {
            let (failure, shared) = (page.as_ref().err().cloned(), shared.clone());
            let runs =
                page.unwrap_or_default().runs.into_iter().filter(move |run| wanted(&run.label));
            let convert = move |raw: Result<Raw, Error>| {
                raw.and_then(|raw| (shared.1)(&raw, &shared.0.core().lineage)).transpose()
            };
            stream::iter(entries(runs).chain(failure.map(Err)).filter_map(convert))
        }))
    }
}

/// Going on after an error would skip whatever caused it.
pub(crate) fn until_error<T: Send + 'static>(
    items: impl Stream<Item = Result<T, Error>> + Send + 'static,
) -> BoxStream<'static, Result<T, Error>> {
    let mut items = Some(Box::pin(items));
    let next = move |cx: &mut std::task::Context| {
        let Some(live) = &mut items else { return std::task::Poll::Ready(None) };
        let item = std::task::ready!(live.poll_next_unpin(cx));
        if !matches!(item, Some(Ok(_))) {
            items = None;
        }
        std::task::Poll::Ready(item)
    };
    stream::poll_fn(next).boxed()
}
