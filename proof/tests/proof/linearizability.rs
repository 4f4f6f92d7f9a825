//! Histories from real threads on real RocksDB, checked by porcupine.

use std::sync::Barrier;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use annalist::store::{RocksOptions, RocksStore};
use annalist::testkit::{Dice, FaultyStore, StoreFault};
use annalist::{Error, Outcome, Runtime};
use annalist_proof::account::{self, Account, Action, Command};
use porcupine_rs::{Model, Operation, check_operations};

const THREADS: u64 = 4;

/// Two accounts, each a balance and a version.
#[derive(Clone)]
struct Pair;

type Seen = (i64, u64);

#[derive(Clone, Copy, Debug)]
enum Op {
    Read(usize, Seen),
    /// Adds to an account, or takes from it. A transfer does the opposite to the other.
    Change {
        account: usize,
        by: i64,
        transfer: bool,
        expects: Option<u64>,
        ended: Ended,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ended {
    /// With the balance before and the version after.
    Committed(Seen),
    Rejected(Seen),
    Conflict(u64),
    Unknown,
}

impl Model for Pair {
    type State = [Seen; 2];
    type Op = Op;
    type Metadata = ();

    fn init() -> Self::State {
        [(0, 0); 2]
    }

    fn step(state: &Self::State, op: &Op) -> (bool, Self::State) {
        let mut next = *state;
        let (account, by, transfer, expects, ended) = match *op {
            Op::Read(account, seen) => return (state[account] == seen, next),
            Op::Change { account, by, transfer, expects, ended } => {
                (account, by, transfer, expects, ended)
            }
        };
        let (balance, version) = state[account];
        let due = if expects.is_some_and(|expected| expected != version) {
            Ended::Conflict(version)
        } else if balance + by < 0 {
            Ended::Rejected((balance, version))
        } else {
            next[account] = (balance + by, version + 1);
            if transfer {
                next[1 - account] = (state[1 - account].0 - by, state[1 - account].1 + 1);
            }
            Ended::Committed((balance, version + 1))
        };
        (ended == due || ended == Ended::Unknown, next)
    }
}

/// A call with an unknown outcome never returns, so it may take effect at any later time or never.
fn operation(call_time: i64, returned: i64, op: Op) -> Operation<Pair> {
    let unknown = matches!(op, Op::Change { ended: Ended::Unknown, .. });
    let return_time = if unknown { i64::MAX } else { returned };
    Operation { client_id: None, call_time, return_time, op, metadata: None }
}

/// `None` if the call is not committed and tells nothing.
async fn call(runtime: &Runtime, pair: u8, dice: &Dice, known: &mut [u64; 2]) -> Option<Op> {
    let handle = |account| runtime.entity::<Account>(account::key(2 * pair + account as u8));
    let (account, by) = (dice.below(2) as usize, dice.pick(&[-5, -2, 1, 3, 4]));
    if dice.chance(0.3) {
        let read = handle(account).read(|state| state.balance).await.ok()?;
        known[account] = read.version.into();
        return Some(Op::Read(account, (read.value, known[account])));
    }
    let change = |account, by: i64| {
        let action =
            if by < 0 { Action::Withdraw(-by) } else { Action::Deposit { amount: by, events: 1 } };
        handle(account).send(Command { id: 0, action })
    };
    let (transfer, expects) =
        (by < 0 && dice.chance(0.6), dice.chance(0.2).then_some(known[account]));
    let request =
        expects.into_iter().fold(change(account, by), |it, version| it.expect_version(version));
    let ended = if transfer {
        runtime.atomic((request, change(1 - account, -by))).await.map(|both| both.0)
    } else {
        request.await.map_err(Error::from)
    };
    let ended = match ended {
        Ok(committed) => Ended::Committed((committed.reply.balance, committed.version.into())),
        Err(Error::Rejected { reason, version, .. }) => {
            Ended::Rejected((reason.get::<Account>().unwrap().balance, version.into()))
        }
        Err(Error::Conflict { actual, .. }) => Ended::Conflict(actual.into()),
        Err(error) if error.outcome() == Outcome::Unknown => Ended::Unknown,
        Err(error) if error.is_transient() => return None,
        Err(error) => panic!("{error}"),
    };
    Some(Op::Change { account, by, transfer, expects, ended })
}

/// One history for each pair of accounts, with two ambiguous writes in it.
fn histories(pairs: u8) -> Vec<Vec<Operation<Pair>>> {
    let (folder, tokio) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let store = FaultyStore::new(RocksStore::open(folder.path(), RocksOptions::default()).unwrap());
    let builder = Runtime::builder().register::<Account>().partitions(2).memory_budget(0);
    let runtime = tokio.block_on(builder.snapshot_every(5).open_store(store.clone())).unwrap();
    let (clock, start) = (AtomicI64::new(0), Barrier::new(THREADS as usize));
    let caller = |pair: u8, thread: u64| {
        let (dice, mut known) = (Dice::new(u64::from(pair) * THREADS + thread), [0; 2]);
        start.wait();
        Vec::from_iter((0..60).filter_map(|step| {
            if thread < 2 && step == 20 {
                use StoreFault::*;
                store.fail_next_commit(dice.pick(&[
                    WrittenThenUnknown,
                    LostThenUnknown,
                    UnknownUntilReopen,
                ]));
            }
            let began = clock.fetch_add(1, SeqCst);
            let op = tokio.block_on(call(&runtime, pair, &dice, &mut known))?;
            Some(operation(began, clock.fetch_add(1, SeqCst), op))
        }))
    };
    let history = |pair| {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(
                (0..THREADS).map(|thread| scope.spawn(move || caller(pair, thread))),
            );
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        })
    };
    (0..pairs).map(history).collect()
}

#[test]
fn histories_on_rocksdb_are_linearizable_with_unknown_outcomes_in_them() {
    for history in histories(12) {
        let ops = Vec::from_iter(history.iter().map(|it| (it.call_time, it.return_time, it.op)));
        assert!(ops.iter().any(|(_, returned, _)| *returned == i64::MAX), "no outcome is unknown");
        assert!(check_operations(&history), "not linearizable: {ops:#?}");
    }
}

#[test]
fn a_real_history_with_one_stale_read_is_rejected() {
    let mut history = histories(1).remove(0);
    assert!(check_operations(&history));
    history.push(operation(i64::MAX - 2, i64::MAX - 1, Op::Read(0, (0, 0))));
    assert!(!check_operations(&history));
}

#[test]
fn an_unknown_write_may_happen_or_not_but_cannot_be_taken_back() {
    let deposit =
        Op::Change { account: 0, by: 5, transfer: false, expects: None, ended: Ended::Unknown };
    let check = |first, second| {
        let reads = [operation(2, 3, Op::Read(0, first)), operation(4, 5, Op::Read(0, second))];
        check_operations(&[&[operation(0, 1, deposit)], &reads[..]].concat())
    };
    assert!(check((0, 0), (0, 0)));
    assert!(check((5, 1), (5, 1)));
    assert!(!check((5, 1), (0, 0)));
}
