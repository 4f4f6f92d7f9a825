//! How calls spread over keys. The draws are seeded, so these never flake.

use annalist::bench::{Keys, Load};

use crate::driving::calls_of;

const CALLS: u64 = 100_000;

/// Each key's count is within five standard deviations of its share of the weights.
async fn assert_shape(keys: Keys, weights: Vec<f64>) {
    let mut counts = vec![0.0; weights.len()];
    for key in calls_of(Load::closed(64).keys(keys).calls(CALLS), |call| call.key).await {
        counts[key as usize] += 1.0;
    }
    let total: f64 = weights.iter().sum();
    for (key, (count, weight)) in counts.iter().zip(weights).enumerate() {
        let expected = CALLS as f64 * weight / total;
        assert!((count - expected).abs() <= 5.0 * expected.sqrt(), "{keys}: {count} on key {key}");
    }
}

#[tokio::test]
async fn a_hot_key_gets_every_call() {
    assert_shape(Keys::Hot, vec![1.0]).await;
}

#[tokio::test]
async fn uniform_keys_get_equal_shares() {
    assert_shape(Keys::Uniform(100), vec![1.0; 100]).await;
}

#[tokio::test]
async fn zipf_keys_fall_off_by_their_rank() {
    for exponent in [0.0, 0.8, 1.0, 1.5] {
        let weights = (1..=100).map(|rank| f64::from(rank).powf(-exponent)).collect();
        assert_shape(Keys::Zipf { keys: 100, exponent }, weights).await;
    }
}
