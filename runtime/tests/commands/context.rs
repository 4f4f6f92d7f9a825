//! What a handler sees besides its command.

use crate::puppet::*;
use crate::support::*;

#[tokio::test]
async fn metadata_and_the_time_reach_the_handler_and_stay_with_the_events() {
    let clock = clock();
    let (rig, puppet) = puppet(builder().clock(clock.clone())).await;
    let described = puppet.send(Do::Describe).metadata("user", "ada").await;
    assert_eq!(described.unwrap().reply, "p 0 20000 ada silence");
    clock.advance(DAY);
    assert_eq!(puppet.send(Do::Describe).await.unwrap().reply, "p 1 20001 nobody silence");

    let rig = rig.restart(with_puppet()).await;
    let history = rig.runtime.entity::<Puppet>("p").history(..);
    let events: Vec<_> = history.try_collect().await.unwrap();
    let stored =
        Vec::from_iter(events.iter().map(|event| (event.metadata.get("user"), event.time)));
    assert_eq!(stored, [(Some("ada"), clock.now() - DAY), (None, clock.now())]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_swapped_configuration_holds_for_the_next_command() {
    let (rig, puppet) = puppet(builder().config(Greeting("hello"))).await;
    assert_says(&puppet.send(Do::Describe).await.unwrap().reply, &["hello"]);
    for greeting in ["hej", "ciao"].repeat(100) {
        rig.runtime.set_config(Greeting(greeting));
        rig.runtime.set_config("a value of another type");
        assert_says(&puppet.send(Do::Describe).await.unwrap().reply, &[greeting]);
    }
}
