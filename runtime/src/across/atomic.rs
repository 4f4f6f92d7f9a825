//! Atomic commands: take the holds in order of id, decide, stage one commit, and let go before
//! the sync, so that hot entities stay fast.

use std::sync::Arc;
use std::time::Duration;

use annalist_entities::Metadata;
use futures::future::BoxFuture;
use smallvec::SmallVec;
use tokio::time::Instant;
use tracing::Instrument;

use super::participants::{Participants, Steps};
use crate::core::Core;
use crate::decide::{Part, Verdict, decide};
use crate::error::AnyRejection;
use crate::partition::hold::{Commit, Hold};
use crate::partition::probe::{Awaited, Resolved};
use crate::request::Options;
use crate::tables::{self, RECEIPTS};
use crate::target::Subject;
use crate::{Error, Runtime};

/// Entities in canonical order, each once.
pub(super) type Subjects = SmallVec<[Arc<dyn Subject>; 4]>;

/// Commands for several entities, which are stored together or not at all. Await it.
///
/// Handlers run in the order given, on the awaiting task. An entity may take part more than once,
/// and its later commands see the earlier ones' events. An error names the participant that refused.
///
/// # Cancel safety
/// Dropping the future lets go of the entities. The commit has then been staged whole, and goes
/// ahead, or nothing of it has happened.
#[must_use = "an atomic command runs only when it is awaited"]
pub struct Atomic<P> {
    runtime: Runtime,
    participants: P,
    options: Options,
    metadata: Metadata,
    /// The holds of the lock that it runs under.
    pub(super) locked: Option<Arc<[Hold]>>,
}

impl Runtime {
    /// Runs commands on entities of any kinds, all or nothing. Atomic commands cannot deadlock.
    pub fn atomic<P: Participants>(&self, participants: P) -> Atomic<P> {
        let (options, metadata) = Default::default();
        Atomic { runtime: self.clone(), participants, options, metadata, locked: None }
    }
}

impl<P: Participants> Atomic<P> {
    /// Makes retries safe. The key's scope is the set of entities that take part.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.options.idempotency_key = Some(key.into());
        self
    }

    /// Attaches a name and value to every participant's command.
    pub fn metadata(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(name, value);
        self
    }

    /// Ends the call after this long, instead of the runtime's default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    async fn run(self) -> Result<P::Output, Error<AnyRejection>> {
        let Self { runtime, mut participants, options, metadata, locked } = self;
        let mut steps = Steps::new(&runtime);
        participants.gather(&mut steps);
        let (index, replayed) = commit(&runtime, steps, &options, &metadata, locked).await?;
        Ok(participants.finish(runtime.core().lineage.position(index), replayed))
    }
}

impl<P: Participants> IntoFuture for Atomic<P> {
    type Output = Result<P::Output, Error<AnyRejection>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run().instrument(tracing::debug_span!("annalist.atomic")))
    }
}

/// Returns the log's index after the commit, and whether a receipt answered.
async fn commit(
    runtime: &Runtime,
    Steps { mut parts, mistake, .. }: Steps<'_>,
    options: &Options,
    metadata: &Metadata,
    locked: Option<Arc<[Hold]>>,
) -> Result<(u64, bool), Error<AnyRejection>> {
    let (core, key) = (runtime.core(), options.key(runtime)?);
    let deadline = core.deadline(options.timeout);
    if let Some(mistake) = mistake {
        return Err(Error::misuse(mistake).into());
    }
    let subjects = canonical(core, parts.iter().map(|(step, _)| step.subject()).collect())?;
    let Some(first) = subjects.first() else { return Ok((core.committer.mark().head, false)) };
    let mut size = 0;
    for (step, at) in &mut parts {
        *at = subjects.partition_point(|subject| subject.name().id < step.name().id);
        metadata.iter().for_each(|(name, value)| step.terms().metadata.insert(name, value));
        size += step.prepare(core, key.is_some())?;
    }
    // Calls that wait for a lock may have all of its key's room, and its holder must get past them.
    let _room = match locked {
        None => Some(core.enter(first.name(), size, deadline).await?),
        Some(_) => None,
    };
    let ids = || subjects.iter().map(|subject| subject.name().id);
    let receipt = key.map(|key| Awaited::new(RECEIPTS, tables::receipt_row(ids(), key)));

    let (decided, staged) = loop {
        if let Some(receipt) = &receipt {
            receipt.look_up(core, deadline).await?;
        }
        core.group_room(first.name(), deadline).await?;
        let own = match locked {
            None => take_all(core, &subjects, core.config.hold, deadline).await?,
            Some(_) => SmallVec::new(),
        };
        let holds = match &locked {
            None => own.iter().collect(),
            Some(locked) => {
                subjects.iter().map(|subject| find(locked, &**subject)).collect::<Result<_, _>>()?
            }
        };
        match stage(core, holds, &mut parts, receipt.as_ref(), deadline).await {
            // No handler has run, so it can simply try again.
            Err(Error::Fenced { .. }) if locked.is_none() && Instant::now() < deadline => {}
            staged => break staged?,
        }
    };
    drop(locked);
    let index = staged.until(deadline).await?;
    let Verdict { rejected, replayed } = decided?;
    rejected.map_or(Ok((index, replayed)), |step| Err(parts[step].0.refusal(replayed)))
}

async fn stage(
    core: &Arc<Core>,
    holds: SmallVec<[&Hold; 4]>,
    parts: &mut [Part<'_>],
    receipt: Option<&Arc<Awaited>>,
    deadline: Instant,
) -> Result<(Result<Verdict, Error>, Commit), Error> {
    loop {
        let (decided, staged) = Hold::decide(&holds, |desk, residents| {
            let row = match receipt.map(|receipt| (receipt.probe.key, receipt.probe.resolve(core)))
            {
                None => None,
                Some((key, Resolved::Row(row))) => Some((key, row)),
                Some((_, Resolved::Failed(error))) => return Some(Err(error)),
                Some((_, Resolved::Stale | Resolved::Later)) => return None,
            };
            Some(decide(desk, parts, residents, row))
        })?;
        match (decided, receipt) {
            (Some(decided), _) => return Ok((decided, staged)),
            // The wait for the holds outlasted the look-up. Keeping them means that this one is fresh.
            (None, Some(receipt)) => receipt.look_up(core, deadline).await?,
            (None, None) => unreachable!("only a receipt can be stale"),
        }
    }
}

/// Checks each entity, and puts them in the order in which everyone takes holds.
pub(super) fn canonical(core: &Core, mut subjects: Subjects) -> Result<Subjects, Error> {
    let limit = core.config.limits.participants;
    if subjects.len() > limit {
        return Err(Error::invalid(annalist_entities::Fault::TooManyParticipants(limit)));
    }
    subjects.iter().try_for_each(|subject| subject.name().check(core).map(drop))?;
    subjects.sort_unstable_by_key(|subject| subject.name().id);
    subjects.dedup_by_key(|subject| subject.name().id);
    Ok(subjects)
}

pub(super) async fn take_all(
    core: &Arc<Core>,
    subjects: &Subjects,
    span: Duration,
    deadline: Instant,
) -> Result<SmallVec<[Hold; 4]>, Error> {
    let mut holds = SmallVec::new();
    for subject in subjects {
        holds.push(Hold::take(core, subject.clone(), span, deadline).await?);
    }
    Ok(holds)
}

pub(super) fn find<'a>(holds: &'a [Hold], subject: &dyn Subject) -> Result<&'a Hold, Error> {
    let name = subject.name();
    let found = holds.binary_search_by_key(&name.id, Hold::id).map(|at| &holds[at]);
    found.map_err(|_| {
        Error::misuse(format!("{} is not part of this lock: add it with `and`", name.address()))
    })
}
