//! What each command that only reads shows.

use serde_json::json;

use crate::support::{Place, column};

#[tokio::test]
async fn info_and_list_count_what_is_there() {
    let place = Place::stocked().await;
    let mut info = place.json("info data").remove(0);
    assert!(info["position"].take().as_str().unwrap().ends_with("-18"));
    let expected = json!({
        "position": null, "entries": 18, "incarnations": 1, "kinds": { "gauge": 1, "wallet": 2 },
        "trimmed": 1, "timers": 1, "messages": 1, "parked_commands": 1, "consumers": 1,
        "parked_keys": 1, "views": 1, "unpurged_erasures": 1, "needs_purge": true,
    });
    assert_eq!(info, expected);
    assert!(place.text("info data").ends_with("\n\nKIND    ENTITIES\ngauge   1\nwallet  2\n"));

    assert_eq!(place.text("list data gauge"), "KIND   KEY        VERSION\ngauge  hall~:a:7  6\n");
    let mut all = place.json("list data");
    all.sort_by_key(|entity| entity["key"].to_string());
    assert_eq!(column(&all, "key"), json!(["ann", "bob", "hall~:a:7"]));
    assert_eq!(column(&all, "version"), json!([6, 2, 6]));
    assert_eq!(column(&all, "trimmed"), json!([0, 0, 4]));
}

#[tokio::test]
async fn history_shows_events_and_says_what_is_trimmed_or_erased() {
    let place = Place::stocked().await;
    let ann = place.json("history data wallet ann");
    let (position, entity) = (&ann[0]["position"], &ann[0]["entity"]);
    let first = json!({
        "position": position, "kind": "wallet", "key": "ann", "entity": entity, "version": 1,
        "time": "2026-01-01T00:00:00.000000Z", "commit": position, "schema": 1,
        "metadata": { "user": "u-1" }, "event": { "Deposited": { "amount": 100 } },
    });
    assert_eq!((ann.len(), &ann[0]), (6, &first));
    assert_eq!(place.json("history data wallet ann -n 2"), ann[4..]);
    assert_eq!(place.json("history data wallet ann --after 1"), ann[1..]);
    let table = place.text("history data wallet ann");
    assert!(
        table.contains("  {\"Deposited\":{\"amount\":100}}  {\"user\":\"u-1\"}\n2 "),
        "{table}"
    );

    let (code, table, remark) = place.run("history data gauge hall~:a:7");
    assert_eq!((code, table.lines().count()), (0, 3));
    assert_eq!(remark, "The events up to version 4 are trimmed.\n");
    for key in ["gone", "going"] {
        let erased = place.json(&format!("history data wallet {key}"));
        assert_eq!(column(&erased, "erased"), json!([true]));
    }
}

#[tokio::test]
async fn export_and_tail_show_the_log_without_what_is_erased() {
    let place = Place::stocked().await;
    let log = place.json("export data");
    assert_eq!(column(&log, "version"), json!([1, 2, 3, 4, 1, 5, 6, 5, 1, 2, 1, 6]));
    let text = place.text("export data");
    assert!(text.lines().count() == 12 && !text.contains("gone") && !text.contains("going"));
    assert_eq!(place.json("export data --kind gauge"), log[5..7]);
    let after = log[6]["position"].as_str().unwrap();
    assert_eq!(place.json(&format!("export data --after {after}")), log[7..]);
    assert_eq!(place.json(&format!("tail data --after {after}")), log[7..]);
    assert_eq!(place.json("tail data"), log[2..]);
    assert_eq!(place.text("tail data -n 3").lines().count(), 4);
}

#[tokio::test]
async fn consumers_and_timers_show_what_waits_and_what_is_parked() {
    let place = Place::stocked().await;
    let readers = place.json("consumers data");
    assert_eq!(column(&readers, "name"), json!(["activity", "mailer"]));
    assert_eq!(column(&readers, "type"), json!(["view", "consumer"]));
    assert_eq!(
        (column(&readers, "lag"), column(&readers, "parked")),
        (json!([0, 1]), json!([0, 1]))
    );
    let parked = &readers[1]["parked_keys"][0];
    assert_eq!((&parked["key"], &parked["version"]), (&json!("bob"), &json!(2)));
    assert!(place.text("consumers data").contains("no such address"));
    place.fails("consumers data --max-parked 0", 0, "More keys are parked");

    let waiting = place.json("timers data");
    assert_eq!(column(&waiting, "type"), json!(["message", "timer"]));
    assert_eq!(column(&waiting, "command"), json!([15, { "Deposit": { "amount": 7 } }]));
    assert_eq!(waiting[0]["on_success"], json!({ "Withdraw": { "amount": 15 } }));
    assert_eq!(waiting[1]["due"], "2026-01-01T01:00:00.000000Z");
    assert_eq!(place.json("timers data --parked"), waiting[..1]);
    assert!(place.text("timers data").contains("\"till\" is not registered"));
}

#[tokio::test]
async fn reading_changes_no_file() {
    let place = Place::stocked().await;
    let before = place.files();
    for command in ["info", "list", "tail", "export", "consumers", "timers", "verify"] {
        place.text(&format!("{command} data"));
    }
    assert!(place.files() == before);
}

#[tokio::test]
async fn an_empty_store_says_so() {
    let place = Place::empty();
    drop(place.open("data").await);
    for command in ["list", "tail", "consumers", "timers"] {
        place.fails(&format!("{command} data"), 0, "No ");
        assert!(place.json(&format!("{command} data")).is_empty());
    }
}
