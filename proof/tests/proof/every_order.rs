//! Every order of a few calls. `./dev simulate --orders 4` goes further.

use annalist_proof::orders::{ONE, TWO, explore};

#[test]
fn every_order_of_three_calls_on_one_entity_keeps_the_promises() {
    assert!(explore(ONE, 3).unwrap() > 6 * 6 * 6);
}

#[test]
fn every_order_of_three_calls_on_two_entities_keeps_the_promises() {
    assert!(explore(TWO, 3).unwrap() > 5 * 5 * 5);
}

#[test]
fn the_orders_of_one_deposit_are_all_found() {
    // No call at all, and the three ends of its write.
    assert_eq!(explore(&ONE[..1], 1), Ok(4));
}
