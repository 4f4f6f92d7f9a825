//! Snapshots: a cache of a fold, which only the code that made it may use.

use std::any::type_name;
use std::sync::LazyLock;

use annalist_entities::{Entity, catch, codec};

use crate::address::digest;
use crate::record::{Binding, Hash, Record, Snapshot};

/// The largest state that gets a snapshot.
const MAX_STATE: usize = 1 << 30;

/// A hash of the running executable. Where that cannot be read it is random, which only costs a
/// replay after each restart.
pub(crate) static BUILD: LazyLock<Hash> = LazyLock::new(|| {
    let hash = || {
        // A deploy may already have put another file at the executable's path.
        let linux = cfg!(target_os = "linux");
        let path = if linux { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut hash = [0; 16];
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(std::fs::File::open(path)?)?.finalize_xof().fill(&mut hash);
        std::io::Result::Ok(hash)
    };
    hash().unwrap_or_else(|error| {
        tracing::warn!(%error, "cannot read the executable, so snapshots end with this process");
        fastrand::u128(..).to_le_bytes()
    })
});

pub(crate) fn binding<E: Entity>() -> Binding {
    // One executable can host a kind with two types in turn, as a test of a migration does.
    let build = || Binding::Build(digest(&[&BUILD[..], type_name::<E>().as_bytes()].concat()));
    E::STATE_VERSION.map_or_else(build, Binding::StateVersion)
}

/// The row for `state`, unless the state would come back from it changed.
pub(crate) fn take<E: Entity>(state: &E, version: u64) -> Result<Vec<u8>, String> {
    let attempt = || {
        let bytes = codec::to_vec(state, MAX_STATE).map_err(|error| error.to_string())?;
        // Equality says more than whether each field was read.
        match codec::decode_dropping_fields::<E>(&bytes) {
            Ok(decoded) if decoded == *state => {
                Ok(Snapshot { binding: binding::<E>(), version, state: &bytes }.to_vec())
            }
            Ok(_) => Err("the state does not decode to an equal one".to_owned()),
            Err(error) => Err(error.to_string()),
        }
    };
    catch(attempt).unwrap_or_else(|panic| Err(panic.to_string()))
}
