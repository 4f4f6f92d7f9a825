//! Real kills, power losses and failing syncs, beneath real RocksDB.
#![cfg(target_os = "linux")]

#[test]
fn nothing_answered_is_lost_to_a_kill_a_power_loss_or_a_failed_sync() {
    let tallies =
        annalist_proof::torture::run(env!("CARGO_BIN_EXE_torture").as_ref(), 12, 1).unwrap();
    for what in ["answers", "failed syncs", "backups restored"] {
        assert!(tallies.get(what) > Some(&0), "there were no {what}: {tallies:?}");
    }
}
