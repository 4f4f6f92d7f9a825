//! One kind, `ledger`, with a type for each build that a test needs.

use annalist::Builder;

use crate::support::*;

/// How many events a state has applied since it was made or decoded. It is no part of the state.
#[derive(Debug, Default)]
pub struct Applied(pub u64);

impl PartialEq for Applied {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Declares a build of the ledger. A command lists the events to emit, and the state sums what
/// each is worth. The rest goes into its `impl Entity`.
macro_rules! ledger {
    ($Name:ident, $Event:ty, $worth:expr $(, $($rest:tt)*)?) => {
        #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct $Name {
            pub sum: u64,
            #[serde(skip)]
            pub applied: $crate::ledger::Applied,
        }

        impl Entity for $Name {
            const KIND: &'static str = "ledger";
            type Key = String;
            type Command = Vec<$Event>;
            type Event = $Event;
            type Reply = ();
            type Rejection = ();

            fn handle(&self, events: Vec<$Event>, cx: &mut Context<Self>) -> Result<(), ()> {
                events.into_iter().for_each(|event| cx.emit(event));
                Ok(())
            }

            fn apply(&mut self, event: &$Event) {
                let worth: fn(&$Event) -> u64 = $worth;
                self.sum += worth(event);
                self.applied.0 += 1;
            }

            $($($rest)*)?
        }
    };
}
pub(crate) use ledger;

/// The sum, the version, and how many events the state in memory has applied.
macro_rules! look {
    ($ledger:expr) => {{
        let read = $ledger.read(|ledger| (ledger.sum, ledger.applied.0)).await.unwrap();
        (read.value.0, u64::from(read.version), read.value.1)
    }};
}
pub(crate) use look;

ledger!(Plain, u64, |amount| *amount);

pub fn only<E: Entity>() -> Builder {
    Runtime::builder().register::<E>()
}

/// A new rig, and its entity `k`.
pub async fn open<E: Entity<Key = String>>(builder: Builder) -> (Rig, Handle<E>) {
    with_entity(Rig::open(builder.register::<E>()).await)
}

/// Restarts on the same data, with `E` as the kind's type.
pub async fn deploy<E: Entity<Key = String>>(rig: Rig) -> (Rig, Handle<E>) {
    with_entity(rig.restart(only::<E>()).await)
}

fn with_entity<E: Entity<Key = String>>(rig: Rig) -> (Rig, Handle<E>) {
    let entity = rig.runtime.entity("k");
    (rig, entity)
}
