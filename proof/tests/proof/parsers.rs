//! Positions and precondition headers. The other parsers have their property tests beside them.

use annalist::http::Call;
use annalist::{Position, Runtime};
use annalist_proof::stock::Stock;
use axum::extract::FromRequestParts;
use axum::http::{HeaderValue, Request};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Whether a command with this header runs on an entity at version 1. `None` if it is malformed.
fn runs(name: &'static str, value: &str) -> Option<bool> {
    let tokio =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    tokio.unwrap().block_on(async {
        let runtime =
            Runtime::builder().register::<Stock>().simulated(0).open_in_memory().await.unwrap();
        let stock = runtime.entity::<Stock>("bolts");
        stock.send(1).await.unwrap();
        let (mut parts, ()) = Request::new(()).into_parts();
        parts.headers.insert(name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        let call = Call::from_request_parts(&mut parts, &runtime).await.ok()?;
        Some(call.send(stock.send(1)).await.is_ok())
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn a_position_reads_back_from_its_text(incarnation: u64, index: u64) {
        let text = format!("{incarnation:x}-{index}");
        let position: Position = text.parse().unwrap();
        prop_assert_eq!((position.index(), position.to_string()), (index, text));
    }

    #[test]
    fn any_text_is_a_position_or_a_short_error(text in "[0-9a-fé+ ]{0,20}-?[0-9é+-]{0,300}") {
        match text.parse::<Position>() {
            Ok(position) => prop_assert_eq!(position.to_string().parse::<Position>().unwrap(), position),
            Err(error) => prop_assert!(error.to_string().len() < 1000),
        }
    }

    /// The store's incarnation is 1, so the entity's tag is "1-1".
    #[test]
    fn a_list_of_tags_matches_only_if_it_has_the_entitys(
        tags in prop::collection::vec(("(W/)?", "1-1|1-2|2-1|01-1|1-1,|[*,é-]{0,3}"), 1..4),
        between in "[ \t]?,[ ,]{0,2}",
    ) {
        let list = Vec::from_iter(tags.iter().map(|(weak, tag)| format!("{weak}\"{tag}\""))).join(&between);
        let has = |weak_too| tags.iter().any(|(weak, tag)| tag == "1-1" && (weak_too || weak.is_empty()));
        prop_assert_eq!(runs("if-match", &list), Some(has(false)));
        prop_assert_eq!(runs("if-none-match", &list), Some(!has(true)));
    }

    #[test]
    fn a_garbled_if_match_never_lets_a_command_through(value in r#"(W/|"|1-1|\*|,| |é){0,6}"#) {
        let asks_for_it = value.trim() == "*" || value.contains("\"1-1\"");
        prop_assert!(asks_for_it || runs("if-match", &value) != Some(true));
    }
}
