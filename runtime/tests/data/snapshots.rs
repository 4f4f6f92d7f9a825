//! A snapshot is only a cache: a load gives what a full replay under today's code would.

use std::process::Command;

use annalist::store::{Limit, Store, Table};

use crate::ledger::*;
use crate::support::*;

ledger!(Doubled, u64, |amount| amount * 2);
ledger!(Declared, u64, |amount| *amount, const STATE_VERSION: Option<u32> = Some(1););
ledger!(Redeclared, u64, |amount| amount * 2, const STATE_VERSION: Option<u32> = Some(2););
ledger!(Long, String, |text| text.len() as u64);

fn every(events: u32) -> annalist::Builder {
    Runtime::builder().snapshot_every(events)
}

/// The only row in the table of snapshots.
fn snapshot(rig: &Rig) -> Option<impl AsRef<[u8]> + PartialEq + use<>> {
    let rows = rig.data.scan(Table(2), &[], &[], Limit { count: 1, bytes: 1 });
    rows.unwrap().pop().map(|(_, row)| row)
}

#[tokio::test]
async fn each_reload_equals_a_full_replay() {
    let (mut rig, _) = open::<Plain>(every(3)).await;
    let mut events = Vec::new();
    for count in [0, 1, 2, 5, 1, 1, 0, 5, 2, 2, 1, 0, 5, 5, 1] {
        let emitted = Vec::from_iter((events.len()..).take(count).map(|bit| 1_u64 << bit));
        events.extend(&emitted);
        rig.runtime.entity::<Plain>("k").send(emitted).await.unwrap();

        rig = rig.crash(every(3).register::<Plain>()).await;
        let (sum, version, replayed) = look!(rig.runtime.entity::<Plain>("k"));
        assert_eq!((sum, version), (events.iter().sum(), events.len() as u64));
        assert!(replayed < 3, "it replayed {replayed} events");
    }
}

#[tokio::test]
async fn a_snapshot_of_staged_state_is_lost_with_its_group() {
    let (rig, ledger) = open::<Plain>(every(3)).await;
    ledger.send(vec![1, 1]).await.unwrap();
    rig.faults.fail_next_commit(StoreFault::LostThenUnknown);
    ledger.send(vec![100]).await.unwrap_err();
    assert!(snapshot(&rig).is_none());

    // This build takes no snapshot that could replace a stray one.
    let (rig, ledger) = deploy::<Plain>(rig).await;
    ledger.send(vec![1]).await.unwrap();
    assert_eq!(look!(deploy::<Plain>(rig).await.1), (3, 3, 3));
}

#[tokio::test]
async fn a_mended_apply_takes_effect_and_earns_a_new_snapshot() {
    let (rig, ledger) = open::<Plain>(Runtime::builder()).await;
    ledger.send(vec![1; 300]).await.unwrap();
    let (rig, ledger) = deploy::<Plain>(rig).await;
    assert_eq!(look!(ledger), (300, 300, 0));
    let (rig, ledger) = deploy::<Doubled>(rig).await;
    assert_eq!(look!(ledger), (600, 300, 300));
    assert_eq!(look!(deploy::<Doubled>(rig).await.1), (600, 300, 0));
}

#[tokio::test]
async fn another_state_version_replays_in_either_direction() {
    let (rig, ledger) = open::<Declared>(Runtime::builder()).await;
    ledger.send(vec![1; 300]).await.unwrap();
    let (rig, ledger) = deploy::<Redeclared>(rig).await;
    assert_eq!(look!(ledger), (600, 300, 300));
    assert_eq!(look!(deploy::<Declared>(rig).await.1), (300, 300, 300));
}

#[tokio::test]
#[ignore = "another test runs it, as a process"]
async fn load_and_add() {
    let Some(folder) = Job::folder() else { return };
    let plain = only::<Plain>().open(folder.join("plain")).await.unwrap().entity::<Plain>("k");
    let declared = only::<Declared>().open(folder.join("declared")).await.unwrap();
    let declared = declared.entity::<Declared>("k");
    Job::report(format_args!("{:?} {:?}", look!(plain), look!(declared)));
    plain.send(vec![1; 300]).await.unwrap();
    declared.send(vec![1; 300]).await.unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn only_a_state_version_carries_a_snapshot_to_another_executable() {
    let (folder, job) =
        (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), "snapshots::load_and_add");
    let folder = folder.path();
    Job::start(job, folder).succeed();
    assert_eq!(Job::start(job, folder).succeed(), ["(300, 300, 0) (300, 300, 0)"]);

    let mut rebuilt = Command::new("sh");
    rebuilt.args(["-c", r#"cp "$1" "$0" && echo >> "$0" && shift && exec "$0" "$@""#]);
    rebuilt.arg(folder.join("rebuilt")).arg(std::env::current_exe().unwrap());
    assert_eq!(Job::through(rebuilt, job, folder).succeed(), ["(600, 600, 600) (600, 600, 0)"]);
}

/// Its `hidden` part would not come back from a snapshot.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Pile {
    text: String,
    #[serde(skip)]
    hidden: u64,
}

impl Entity for Pile {
    const KIND: &'static str = "pile";
    type Key = String;
    type Command = Self::Event;
    /// What to add to `text` and to `hidden`, and padding.
    type Event = (String, u64, String);
    type Reply = ();
    type Rejection = ();

    fn handle(&self, event: Self::Event, cx: &mut Context<Self>) -> Result<(), ()> {
        cx.emit(event);
        Ok(())
    }

    fn apply(&mut self, (text, hidden, _): &Self::Event) {
        self.text += text;
        self.hidden += hidden;
    }
}

#[tokio::test]
async fn a_state_that_would_come_back_changed_gets_no_snapshot() {
    let (rig, pile) = open::<Pile>(every(1)).await;
    pile.send((String::new(), 7, String::new())).await.unwrap();
    assert!(snapshot(&rig).is_none());
    let (_rig, pile) = deploy::<Pile>(rig).await;
    assert_eq!(pile.read(|pile| pile.hidden).await.unwrap().value, 7);
}

#[tokio::test]
async fn snapshots_of_a_ten_megabyte_state_are_a_small_share_of_the_writes() {
    let (rig, pile) = open::<Pile>(Runtime::builder()).await;
    let megabyte = || "x".repeat(1_000_000);
    let (mut last, mut sizes) = (None, Vec::new());
    for written in 0..200 {
        let (text, padding) =
            if written < 10 { (megabyte(), String::new()) } else { (String::new(), megabyte()) };
        pile.send((text, 0, padding)).await.unwrap();
        let latest = snapshot(&rig);
        if latest != last {
            sizes.extend(latest.as_ref().map(|row| row.as_ref().len() / 1_000_000));
            last = latest;
        }
    }
    assert_eq!(sizes.last(), Some(&10));
    assert!(sizes.iter().sum::<usize>() <= 200 / 8, "snapshots of {sizes:?} MB, for 200 MB");
}

#[tokio::test]
#[ignore = "another test runs it, as a process"]
async fn earn_the_warnings() {
    let Some(_) = Job::folder() else { return };
    report_traces();
    let (_rig, long) = open::<Long>(Runtime::builder()).await;
    for megabytes in 1..=140 {
        long.send(vec!["x".repeat(1_000_000)]).await.unwrap();
        if megabytes == 100 {
            tracing::warn!("not long yet");
        }
    }
    let (_rig, pile) = open::<Pile>(every(1)).await;
    pile.send((String::new(), 7, String::new())).await.unwrap();
}

#[test]
fn a_long_history_and_an_unequal_snapshot_each_get_one_warning() {
    let mut lines = Job::start("snapshots::earn_the_warnings", &std::env::temp_dir()).succeed();
    lines.retain(|line| line.contains("WARN") && !line.contains("a slow call"));
    let [short, long, unequal] = &lines[..] else { panic!("{lines:#?}") };
    assert_says(short, &["not long yet"]);
    assert_says(long, &["declare a STATE_VERSION", "kind=\"ledger\""]);
    assert_says(unequal, &["does not decode to an equal one", "kind=\"pile\""]);
}

/// Its state is as large as its history.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Hoard(String);

impl Entity for Hoard {
    const KIND: &'static str = "hoard";
    type Key = String;
    type Command = String;
    type Event = String;
    type Reply = ();
    type Rejection = ();

    fn handle(&self, text: String, cx: &mut Context<Self>) -> Result<(), ()> {
        cx.emit(text);
        Ok(())
    }

    fn apply(&mut self, text: &String) {
        self.0.push_str(text);
    }
}

#[tokio::test]
async fn a_long_history_is_noticed_between_the_snapshots_of_a_growing_state() {
    let (rig, hoard) = open::<Hoard>(Runtime::builder().memory_budget(1 << 36)).await;
    for _ in 0..140 {
        hoard.send("x".repeat(1_000_000)).await.unwrap();
    }
    assert_eq!(rig.runtime.stats().kinds[0].long_history, 140);
}
