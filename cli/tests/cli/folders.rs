//! Verify, backup, restore and salvage.

use std::fs;

use annalist::store::{Batch, Limit, RocksStore, Store, Table};
use serde_json::json;

use crate::kinds::{Command::Deposit, Wallet};
use crate::support::{Place, column, database_files};

#[tokio::test]
async fn a_restore_brings_back_the_chosen_backup_and_never_overwrites() {
    let place = Place::stocked().await;
    let first = place.text("export data");
    assert_eq!(place.json("backup data backups")[0]["backup"], 1);
    let runtime = place.open("data").await;
    let lost = runtime.entity::<Wallet>("cy").send(Deposit { amount: 1 }).await.unwrap().position;
    place.text("backup data backups");

    assert_eq!(place.json("restore latest backups")[0]["entries"], 19);
    assert_eq!(place.text("export latest"), place.text("export data"));
    place.text("restore older backups --backup 1");
    assert_eq!(place.text("export older"), first);
    assert_eq!(place.json("info older")[0]["incarnations"], 2);
    place.open("older").await.entity::<Wallet>("di").send(Deposit { amount: 1 }).await.unwrap();
    place.fails(&format!("export older --after {lost}"), 3, "not in this store's history");

    place.text("backup data backups --keep 2");
    assert_eq!(column(&place.json("backups backups"), "backup"), json!([2, 3]));
    runtime.shutdown().await.unwrap();
    let before = place.files();
    place.fails("restore new backups --backup 1", 3, "has no backup 1");
    place.fails("restore data backups", 5, "never overwritten");
    place.fails("salvage data latest", 5, "never overwritten");
    place.fails("backup data latest", 5, "choose another folder");
    assert!(place.files() == before);
}

#[tokio::test]
async fn verify_fails_on_a_record_that_does_not_decode() {
    let place = Place::stocked().await;
    let sound = place.json("verify data").remove(0);
    assert_eq!([&sound["events"], &sound["erasures"], &sound["fault_count"]], [10, 2, 0]);
    let mut batch = Batch::default();
    batch.put(Table(4), &[0; 16], b"\xff");
    RocksStore::open(place.path("data"), Default::default()).unwrap().commit(&batch).unwrap();
    let (code, report, _) = place.run("verify data");
    assert!(code == 4 && report.contains("a receipt: a record is unreadable"), "{report}");
}

#[tokio::test]
async fn salvage_keeps_what_comes_before_a_damaged_commit_and_says_what_is_lost() {
    let place = Place::empty();
    let runtime = place.open("live").await;
    for key in ["first", "second", "third", "fourth", "fifth"] {
        runtime.entity::<Wallet>(key).send(Deposit { amount: 1 }).await.unwrap();
    }
    place.fails("salvage live saved", 5, "is in use");
    // A copy of an idle store is what a kill would leave, with its commits in the WAL.
    for (path, bytes) in place.files() {
        let copy = place.path("data").join(path.strip_prefix(place.path("live")).unwrap());
        bytes.map_or_else(|| fs::create_dir(&copy), |bytes| fs::write(&copy, bytes)).unwrap();
    }
    let wal = database_files(&place.path("data"), "log").into_iter().max().unwrap();
    let mut bytes = fs::read(&wal).unwrap();
    let at = bytes.windows(5).position(|it| it == b"third").unwrap();
    bytes[at] ^= 1;
    fs::write(&wal, &bytes).unwrap();

    for line in ["verify data", "info data", "backup data backups"] {
        place.fails(line, 4, "annalist salvage");
    }
    let report = place.json("salvage data saved").remove(0);
    assert_eq!([&report["entries"], &report["commits_lost"]], [2, 2]);
    assert_eq!(fs::read(&wal).unwrap(), bytes);
    assert_eq!(column(&place.json("export saved"), "key"), json!(["first", "second"]));
    place.text("verify saved");
    assert!(place.text("salvage data again").contains("at least 2, from the end"));
}

#[tokio::test]
async fn whichever_table_is_damaged_the_salvaged_entities_are_listed() {
    let place = Place::empty();
    let runtime = place.open("data").await;
    runtime.entity::<Wallet>("ann").send(Deposit { amount: 1 }).await.unwrap();
    runtime.shutdown().await.unwrap();
    let mut relisted = false;
    for (n, table) in database_files(&place.path("data"), "sst").iter().enumerate() {
        let sound = fs::read(table).unwrap();
        fs::write(table, [&[!sound[0]], &sound[1..]].concat()).unwrap();
        place.fails("verify data", 4, "damaged");
        let report = place.json(&format!("salvage data saved{n}")).remove(0);
        place.text(&format!("verify saved{n}"));
        assert_eq!(report["entries"], place.json(&format!("list saved{n}")).len());
        relisted |= report["records_lost"] == true && report["entries"] == 1;
        fs::write(table, sound).unwrap();
    }
    assert!(relisted);
}

#[tokio::test]
async fn salvage_repeats_an_erasure_whose_floor_is_lost() {
    let place = Place::empty();
    let runtime = place.open("data").await;
    let ann = runtime.entity::<Wallet>("ann");
    ann.send(Deposit { amount: 1 }).await.unwrap();
    runtime.shutdown().await.unwrap();
    // An erasure's entry without its truncation is what lost floors leave.
    let store = RocksStore::open(place.path("data"), Default::default()).unwrap();
    let stream = store.log(0, Limit { count: 1, bytes: 1 }).unwrap().runs[0].stream;
    let mut batch = Batch::default();
    batch.append(stream, 2, b"wallet/", &[1, 0]);
    store.commit(&batch).unwrap();
    drop(store);

    place.text("salvage data saved");
    assert_eq!(column(&place.json("export saved"), "erased"), json!([true]));
    place.text("verify saved");
    assert!(place.json("list saved").is_empty());
}
