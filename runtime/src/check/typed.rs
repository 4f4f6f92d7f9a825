//! Reads one stored item with its kind's types.

use annalist_entities::{CodecError, Entity, Key, Stored, catch, codec};
use annalist_storage::{Store, StoreError};

use super::Problem;
use crate::record::{ReceiptPart, Record, Snapshot};
use crate::replay::Fold;
use crate::tables::{SNAPSHOTS, snapshot};
use crate::target::Target;
use crate::{Error, extent};

type Found = Vec<(Problem, String)>;

/// What is wrong with an item of the entity with this key. Only a receipt can lack its key.
pub(crate) type Check = fn(&dyn Store, Option<&str>, Item) -> Result<Found, StoreError>;

#[derive(Clone, Copy)]
pub(crate) enum Item<'a> {
    /// The entity's events and its snapshot.
    Entity,
    /// A command for later. `name` goes before the cause.
    Command {
        problem: Problem,
        name: &'a str,
        version: u64,
        schema: u32,
        bytes: &'a [u8],
    },
    Receipt {
        part: ReceiptPart<'a>,
        rejected: bool,
    },
}

pub(crate) fn check<E: Entity>(
    store: &dyn Store,
    text: Option<&str>,
    item: Item,
) -> Result<Found, StoreError> {
    let key = text.map(|text| attempt(|| parse::<E>(text))).transpose();
    let (problem, cause) = match (item, key) {
        (Item::Entity, Ok(Some(key))) => return entity::<E>(store, key),
        (Item::Entity, key) => (Problem::Replay, key.err()),
        (Item::Command { problem, name, version, schema, bytes }, key) => {
            let read = key.and_then(|key| command::<E>(key.as_ref(), version, schema, bytes));
            (problem, read.err().map(|cause| format!("{name}{cause}")))
        }
        (Item::Receipt { part, rejected }, key) => {
            (Problem::Receipt, key.and_then(|key| receipt::<E>(key.as_ref(), part, rejected)).err())
        }
    };
    Ok(Vec::from_iter(cause.map(|cause| (problem, cause))))
}

/// Runs the user's code, which may panic.
fn attempt<T>(code: impl FnOnce() -> Result<T, CodecError>) -> Result<T, String> {
    catch(code).map_err(|panic| panic.to_string())?.map_err(|error| error.to_string())
}

/// A key that is written differently today would name another entity, and an empty one.
fn parse<E: Entity>(text: &str) -> Result<E::Key, CodecError> {
    let key = E::Key::parse(text).map_err(CodecError::other)?;
    match key.to_text() {
        now if now == text => Ok(key),
        now => Err(CodecError::other(format_args!("its key is now written {now:?}"))),
    }
}

fn entity<E: Entity>(store: &dyn Store, key: E::Key) -> Result<Found, StoreError> {
    let target = Target::<E>::of_kind(None, key);
    let replay = |until, cached| Fold::new(target.clone(), until).run(store, cached);
    let (id, mut found) = (target.name.id, Vec::new());

    let row = store.get(&[(SNAPSHOTS, &id.0)])?.pop().flatten();
    let floor = extent::trimmed_through(store, id)?;
    let snapshot = row.as_deref().and_then(|row| Snapshot::read(row).ok());
    let used = snapshot.filter(|it| it.binding == snapshot::binding::<E>() && it.version >= floor);
    // A snapshot that equals the replay up to it stands in for that part, so nothing is read twice.
    let mut proven = false;
    if let Some(Snapshot { version, state, .. }) = used {
        let fault = match attempt(|| codec::decode::<E>(state)) {
            Err(cause) => Some(format!("no longer decodes: {cause}")),
            Ok(stored) => replay(version, false)?.ok().and_then(|(replayed, reached)| {
                proven = reached == version && catch(|| replayed == stored) == Ok(true);
                (!proven).then(|| "differs from the replay".to_owned())
            }),
        };
        let describe =
            |fault| format!("the one at version {version} {fault} (raise STATE_VERSION)");
        found.extend(fault.map(|fault| (Problem::Snapshot, describe(fault))));
    }

    found.extend(match replay(u64::MAX, proven)? {
        Ok((state, version)) => match catch(|| state.check()) {
            Ok(Ok(())) => None,
            Ok(Err(name)) => Some(format!("at version {version}, it breaks {name:?}")),
            Err(panic) => Some(format!("at version {version}, {panic}")),
        }
        .map(|cause| (Problem::Invariant, cause)),
        Err(Error::Erased { .. }) => None,
        Err(Error::Unreadable { version, cause, .. }) => {
            Some((Problem::Replay, format!("at version {version}, {cause}")))
        }
        Err(error) => Some((Problem::Replay, error.to_string())),
    });
    Ok(found)
}

fn command<E: Entity>(
    key: Option<&E::Key>,
    version: u64,
    schema: u32,
    bytes: &[u8],
) -> Result<(), String> {
    attempt(|| match key {
        Some(key) => Stored::<E>::new(key, version.into(), schema, bytes).into_command().map(drop),
        // An upcaster cannot be tried without the key.
        None if schema < E::SCHEMA => Ok(()),
        None => codec::decode::<E::Command>(bytes).map(drop),
    })
}

fn receipt<E: Entity>(
    key: Option<&E::Key>,
    part: ReceiptPart,
    rejected: bool,
) -> Result<(), String> {
    let ReceiptPart { version, schema, command: bytes, answer, .. } = part;
    if !bytes.is_empty() {
        command::<E>(key, version, schema, bytes)
            .map_err(|cause| format!("its command: {cause}"))?;
    }
    match (answer, rejected) {
        ([], _) => Ok(()),
        (reply, false) => attempt(|| codec::decode::<E::Reply>(reply).map(drop))
            .map_err(|cause| format!("its reply: {cause}")),
        (reason, true) => attempt(|| codec::decode::<E::Rejection>(reason).map(drop))
            .map_err(|cause| format!("its rejection: {cause}")),
    }
}
