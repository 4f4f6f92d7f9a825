use std::collections::BTreeSet;

use annalist::Consumer;
use annalist_examples::account::{Account, Command};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::client::eventually;
use crate::service::builder;

const ALERTS: &str = include_str!("../../../docs/alerts.yml");
const MANUAL: &str = include_str!("../../../docs/observing.md");
const DEPOSIT: Command = Command::Deposit { amount: 1 };

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|char: char| !char.is_ascii_alphanumeric() && char != '_');
    words.filter(|word| word.starts_with("annalist_") && *word != "annalist_examples").collect()
}

#[tokio::test]
async fn the_alerts_and_the_manual_name_what_is_exported_and_no_label_holds_a_key() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let runtime = builder().open_in_memory().await.unwrap();
    let picky = Consumer::new("mail").attempts(1).on::<Account, _>(async |_| Err("no".into()));
    let _consumer = runtime.consume(picky).await.unwrap();
    runtime.entity::<Account>("a-private-key").send(DEPOSIT).await.unwrap();

    let is_parked = |line: &str| line.starts_with("annalist_reader_parked") && line.ends_with(" 1");
    eventually(async || recorder.handle().render().lines().any(is_parked)).await;
    let scrape = recorder.handle().render();
    assert!(!scrape.contains("a-private-key"));

    let declared = scrape.lines().filter(|line| line.starts_with("# TYPE"));
    assert_eq!(metrics_in(MANUAL), declared.flat_map(metrics_in).collect());
    assert!(metrics_in(ALERTS).len() > 5);
    assert_eq!(metrics_in(ALERTS).difference(&metrics_in(&scrape)).next(), None);
    // Each selector, such as `name{outcome="unknown"}`, finds a series.
    for (at, _) in ALERTS.match_indices("\"}") {
        let selector = ALERTS[..=at].rsplit([' ', '(']).next().unwrap();
        let (name, label) = selector.split_once('{').unwrap();
        let selected = |line: &str| line.starts_with(name) && line.contains(label);
        assert!(scrape.lines().any(selected), "{selector}");
    }
}

#[tokio::test(start_paused = true)]
async fn stats_count_each_outcome_and_find_the_hot_keys_in_a_crowd() {
    let runtime = builder().simulated(1).open_in_memory().await.unwrap();
    let account = |key: &str| runtime.entity::<Account>(key);
    for cold in 0..2000 {
        account(&cold.to_string()).send(DEPOSIT).await.unwrap();
        if cold % 10 == 0 {
            account("busy").send(DEPOSIT).await.unwrap();
        }
        if cold % 100 == 0 {
            account("contended").send(DEPOSIT).expect_version(9).await.unwrap_err();
        }
    }
    for _ in 0..4 {
        account("a").send(DEPOSIT).idempotency_key("k").await.unwrap();
    }
    account("a").send(Command::Withdraw { amount: 9 }).await.unwrap_err();
    account("a").read(|_| ()).await.unwrap();
    account("a").read(|_| ()).await.unwrap();

    let stats = runtime.stats();
    let it = stats.kinds.iter().find(|it| it.kind == "account").unwrap();
    let counts = [it.committed, it.conflicts, it.replayed, it.rejected, it.reads, it.failed];
    assert_eq!(counts, [2201, 20, 3, 1, 2, 0]);
    assert_eq!((stats.healthy, stats.queue_depth, stats.position.index()), (true, 0, 2201));
    assert!(stats.hot_keys.len() <= 30);
    assert_eq!(stats.hot_keys[0].key, "busy");
    let conflicted = stats.hot_keys.iter().filter(|it| it.conflict_rate > 0.0);
    assert_eq!(Vec::from_iter(conflicted.map(|it| &*it.key)), ["contended"]);

    tokio::time::sleep(std::time::Duration::from_secs(7)).await;
    assert_eq!((runtime.stats().hot_keys.len(), runtime.stats().latency.count), (0, 0));
}
