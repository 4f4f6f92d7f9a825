//! A mistake gets a clear error and its exit code, and changes nothing.

use crate::support::Place;

#[tokio::test]
async fn a_mistyped_folder_is_not_made() {
    let place = Place::stocked().await;
    let before = place.files();
    let alone = ["info", "list", "tail", "export", "consumers", "timers", "verify", "backups"];
    let others = ["history dta wallet ann", "backup dta to", "restore to dta", "salvage dta to"];
    for line in alone.map(|it| format!("{it} dta")).into_iter().chain(others.map(String::from)) {
        place.fails(&line, 3, "nothing from Annalist is stored in dta");
    }
    place.fails("info data/db", 3, "check the path");
    assert!(place.files() == before);
}

#[tokio::test]
async fn a_mistyped_kind_key_or_position_is_named() {
    let place = Place::stocked().await;
    for line in ["list data walet", "history data walet ann", "export data --kind walet"] {
        place.fails(line, 3, "no entity of kind \"walet\": its kinds are gauge, wallet");
    }
    place.fails("history data wallet anne", 3, "no wallet with the key \"anne\"");
    place.fails("history data wallet -5", 3, "no wallet with the key \"-5\"");
    place.fails("export data --after abc-3", 3, "not in this store's history");
    place.fails("export data --after 3", 2, "is not a position");
    place.fails("history data wallet", 2, "<KEY>");
    place.fails("backup data to --keep 0", 2, "--keep");
}
