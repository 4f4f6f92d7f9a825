use std::collections::BTreeSet;

use annalist_entities::kit::counter::{NoSuchShard, SHARDS, Shard};
use annalist_entities::testing::Scenario;

#[test]
fn no_add_overflows() {
    let mut shard = Scenario::<Shard>::new(("hits", 0)).given([i64::MAX, i64::MAX]);
    shard.when(i64::MAX).then_events([i64::MAX]);
    shard.when(-1).then_reply(());
    assert_eq!(shard.state().sum(), 3 * i128::from(i64::MAX) - 1);
}

#[test]
fn an_add_that_no_total_would_count_is_refused() {
    Scenario::<Shard>::new(("hits", SHARDS)).when(1).then_rejected(NoSuchShard);
}

#[test]
fn sources_use_every_shard_and_each_keeps_its_own() {
    let shards: BTreeSet<_> = (0..200).map(|n| Shard::key("hits", &n.to_string()).1).collect();
    assert_eq!(shards, (0..SHARDS).collect());
    // Stored receipts depend on it. The FNV-1a hash of "a" is e40c292c.
    assert_eq!(Shard::key("hits", "a").1, 0xc ^ 0xc);
    // That of "foobar" is bf9cf968.
    assert_eq!(Shard::key("hits", "foobar").1, 0xc ^ 0x8);
}
