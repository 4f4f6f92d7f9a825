//! Output is safe for a terminal, and ends well when its reader goes.

use std::time::SystemTime;

use annalist::{Consumer, Recorded};

use crate::kinds::{Command, Event, Wallet};
use crate::support::Place;

const CODES: &str = "\x1b]0;title\x07\r\n\x7f\u{85}\u{9b}2J\u{202e}\u{2066}\u{2028}";

#[tokio::test]
async fn stored_text_sends_no_control_codes_and_its_json_reads_back() {
    let (place, key) = (Place::empty(), format!("é{CODES}"));
    let runtime = place.open("data").await;
    let wallet = runtime.entity::<Wallet>(&key);
    wallet.send(Command::DepositInAnHour { amount: 1 }).metadata(&key, &key).await.unwrap();
    wallet.send(Command::Deposit { amount: 1 }).metadata(&key, &key).await.unwrap();
    let failing =
        Consumer::new(&key).attempts(1).on(|_: Recorded<Wallet>| async { Err(CODES.into()) });
    let consumer = runtime.consume(failing).await.unwrap();
    consumer.wait_for(runtime.position()).await.unwrap();
    runtime.shutdown().await.unwrap();

    let history = format!("history data wallet {key}");
    for line in ["list data", "tail data", "export data", "timers data", "consumers data", &history]
    {
        for text in [place.text(line), place.text(&format!("{line} --json"))] {
            let sent = text
                .chars()
                .find(|it| *it != '\n' && !it.is_ascii_graphic() && !" é".contains(*it));
            assert_eq!(sent, None, "{line}");
            assert!(text.contains("\\u009b2J\\u202e"), "{line}: {text}");
        }
    }
    assert_eq!(place.text("list data").lines().count(), 2);
    let event = place.json("export data").remove(0);
    assert_eq!([&event["key"], &event["metadata"][&key]], [&key; 2].map(String::as_str));
    let (_, _, error) = place.run(&format!("info {key}"));
    assert!(!error.trim_end().contains(char::is_control), "{error:?}");
}

#[tokio::test]
async fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let place = Place::empty();
    let events = (0..5000).map(|amount| (SystemTime::UNIX_EPOCH, Event::Deposited { amount }));
    place.open("data").await.entity::<Wallet>("ann").import(events).await.unwrap();
    for line in ["export data", "history data wallet ann", "info data", "tail data --follow"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = place.command(line).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{line}");

        if cfg!(target_os = "linux") {
            let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
            let output = place.command(line).stdout(full).output().unwrap();
            assert_eq!(output.status.code(), Some(1), "{line}");
        }
    }
}
