//! `format-1/` is a store that format 1 wrote. Every later build must open it: never rewrite it.

use std::fs;
use std::path::Path;

use crate::person::*;
use crate::support::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-1");

fn first_note(runtime: &Runtime) -> annalist::Request<Person> {
    runtime.entity::<Person>("ada").send(Ask::Note("one".into())).idempotency_key("first")
}

#[tokio::test]
#[ignore = "it writes the next format's fixture into $ANNALIST_TEST_FOLDER"]
async fn write() {
    let Some(folder) = Job::folder() else { return };
    let runtime = people(&clock()).open(folder).await.unwrap();
    let [ada, erased] = ["ada", "erased"].map(|key| runtime.entity::<Person>(key));
    first_note(&runtime).await.unwrap();
    ada.send(Ask::Note("two".into())).await.unwrap();
    erased.send(Ask::Note("gone".into())).await.unwrap();
    latest_notes(&runtime, 1).await;
    ada.trim().await.unwrap();
    erased.erase().await.unwrap();
    runtime.purge().await.unwrap();
    ada.send(Ask::Note("three".into())).metadata("user", "ada").await.unwrap();
    ada.send(Ask::NoteInAWeek("four".into())).await.unwrap();
    runtime.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_store_of_format_1_opens_with_all_that_it_held() {
    let (folder, clock) = (tempdir().unwrap(), clock());
    fs::create_dir(folder.path().join("db")).unwrap();
    for (path, bytes) in files(Path::new(FIXTURE)) {
        fs::write(folder.path().join(path.strip_prefix(FIXTURE).unwrap()), bytes).unwrap();
    }
    let runtime = people(&clock).open(&folder).await.unwrap();
    let ada = runtime.entity::<Person>("ada");

    assert_eq!(runtime.keys::<Person>(None, 9).await.unwrap().len(), 1);
    assert_eq!(ada.state_at(2).await.unwrap().notes, ["one", "two"]);
    let [two, three] = &ada.history(..).try_collect::<Vec<_>>().await.unwrap()[..] else {
        panic!()
    };
    assert_eq!((&*two.event, two.time, two.position.index()), ("two", clock.now(), 2));
    assert_eq!((three.metadata.get("user"), three.position.index()), (Some("ada"), 5));
    assert!(first_note(&runtime).await.unwrap().replayed);
    assert_is!(runtime.entity::<Person>("erased").read(|_| ()).await, Err(Error::Erased { .. }));
    assert_eq!(latest_notes(&runtime, 1).await.get("ada").await.unwrap().unwrap(), "three");

    clock.advance(7 * DAY);
    let notes = ada.wait_until(|ada| (ada.notes.len() == 4).then(|| ada.notes.clone())).await;
    assert_eq!(notes.unwrap().value, ["one", "two", "three", "four"]);
}
