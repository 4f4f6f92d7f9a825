//! The one path from a command to a new state: [`handle`], then [`apply`].
//!
//! They are two steps so that an atomic command can hear every participant's decision before it
//! changes any of them. After a [`Fault`] from either, the state must be thrown away.

use crate::effects::Effects;
use crate::{Context, Entity, Fault, Situation, Version, catch, codec};

/// What a handler said.
pub type Decision<E> = Result<<E as Entity>::Reply, <E as Entity>::Rejection>;

/// Runs the handler. `effects` then holds what an accepted command asked for, and else nothing.
#[inline]
pub fn handle<E: Entity>(
    state: &E,
    key: &E::Key,
    version: Version,
    command: E::Command,
    situation: &Situation,
    effects: &mut Effects,
) -> Result<Decision<E>, Fault> {
    effects.clear();
    let limit = situation.limits.payload;
    let mut cx = Context { key, version, situation, effects, fault: None };
    let decided = catch(|| {
        let decision = state.handle(command, &mut cx);
        match &decision {
            Ok(reply) => {
                cx.fault.take().map_or(Ok(()), Err)?;
                codec::size(reply, limit).map_err(|cause| Fault::codec("reply", cause))?
            }
            Err(reason) => {
                codec::size(reason, limit).map_err(|cause| Fault::codec("rejection", cause))?
            }
        };
        Ok(decision)
    })
    .flatten();
    if !matches!(decided, Ok(Ok(_))) {
        effects.clear();
    }
    decided
}

/// Applies the events, and checks the invariants.
///
/// It applies what decodes from their bytes, just as a replay will, so memory equals replay even
/// for a value that does not survive encoding.
#[inline]
pub fn apply<E: Entity>(state: &mut E, effects: &Effects) -> Result<(), Fault> {
    if effects.events().len() == 0 {
        return Ok(());
    }
    catch(|| {
        effects.events().try_for_each(|bytes| apply_encoded(state, bytes))?;
        state.check().map_err(Fault::Invariant)
    })?
}

/// Applies one event that has just been encoded. The entity's code may panic in it.
#[inline]
pub fn apply_encoded<E: Entity>(state: &mut E, bytes: &[u8]) -> Result<(), Fault> {
    state.apply(&codec::decode(bytes).map_err(|cause| Fault::codec("event", cause))?);
    Ok(())
}
