//! The one race that a simulation cannot reach: a write fails, and the store reopens, while an
//! actor is in the middle of a step.

use std::sync::mpsc;

use annalist::store::MemoryStore;
use annalist::testkit::{FaultyStore, Op, StoreFault};
use annalist::{Outcome, Runtime};
use annalist_proof::stock::Stock;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_step_that_outlasts_a_reopening_tells_nothing_of_the_lost_write() {
    let store = FaultyStore::new(MemoryStore::new());
    let builder = Runtime::builder().register::<Stock>();
    let runtime = builder.open_store(store.clone()).await.unwrap();
    let (bolts, write) = (runtime.entity::<Stock>("bolts"), store.hold(|op| op == Op::Commit));
    let delivery = tokio::spawn(bolts.send(5).into_future());
    write.reached().await;

    let ((enter, entered), (leave, left)) = (mpsc::channel(), mpsc::channel());
    let look = move |_: &Stock| {
        enter.send(()).unwrap();
        tokio::task::block_in_place(|| left.recv()).unwrap()
    };
    let read = tokio::spawn(bolts.read(look).into_future());
    entered.recv().unwrap();
    write.fail(StoreFault::Fail);
    assert_eq!(delivery.await.unwrap().unwrap_err().outcome(), Outcome::NotCommitted);
    while !runtime.health().is_healthy() {
        tokio::task::yield_now().await;
    }

    leave.send(()).unwrap();
    assert!(read.await.unwrap().unwrap_err().is_transient());
    assert_eq!(bolts.read(|_| ()).await.unwrap().version, 0.into());
}
